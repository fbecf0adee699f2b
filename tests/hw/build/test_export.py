import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import hw
from hasi.errors import InputError
from hw.build import verilog
from hw.build.export import export
from hw.cosim import tools
from scheduler.hardware import PRESETS

TINY = PRESETS["tiny"]
EXPORT = "from hasi.cli.main import main; main(['verilog', '--hardware', 'tiny', '-o', 'second'])"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_two_elaborations_give_the_same_files_and_no_local_path(tmp_path):
    names = export(TINY, tmp_path / "new" / "first")
    afresh = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", EXPORT], cwd=tmp_path, env=afresh, check=True)
    assert list((tmp_path / "hasi").iterdir())  # so it did not reuse the first one's Verilog
    files = contents(tmp_path / "new" / "first")
    assert files == contents(tmp_path / "second")
    assert sorted(files) == sorted(names)
    for local in (tmp_path, Path(hw.__file__).parent, Path(sys.prefix, "lib"), "site-packages", ".py:"):
        assert not [name for name, content in files.items() if os.fsencode(local) in content]


def test_an_earlier_export_is_replaced_and_other_files_are_kept(tmp_path):
    export(TINY, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    export(replace(TINY, name="renamed"), tmp_path)
    assert '"renamed"' in (tmp_path / "dyscnn.h").read_text()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("exported", [False, True])
def test_a_users_file_stops_the_export_before_elaboration(tmp_path, monkeypatch, exported):
    if exported:
        export(TINY, tmp_path)
    (tmp_path / "dyscnn.xdc").write_text("# my pins")
    before = contents(tmp_path)
    monkeypatch.delattr(verilog, "accelerator")
    with pytest.raises(InputError, match=r"dyscnn\.xdc was edited, or is not from an export"):
        export(replace(TINY, name="renamed"), tmp_path)
    assert contents(tmp_path) == before


def test_every_memory_states_its_style():
    memories = re.findall(r"(.*)\n *reg \[\d+:0\] \S+ +\[(\d+):0\];", verilog.accelerator(TINY))
    assert len(memories) > 20
    assert all("ram_style" in attribute for attribute, _ in memories)


@pytest.mark.parametrize(
    ("defines", "primitives"),
    [([], False), (["-DSYNTHESIS"], True), (["-DSYNTHESIS", "-DDYSCNN_PORTABLE"], False)],
)
def test_only_synthesis_gets_the_primitives(tmp_path, defines, primitives):
    source = verilog.accelerator(TINY)
    (tmp_path / "design.v").write_text(source)
    command = [tools.find("iverilog"), "-E", "-o", "chosen.v", *defines, "design.v"]
    subprocess.run(command, cwd=tmp_path, check=True)
    chosen = verilog.modules((tmp_path / "chosen.v").read_text())["dyscnn_element_pair"]
    assert ("DSP48E2" in chosen) == primitives
    assert "DSP48E2" in verilog.modules(source)["dyscnn_element_pair"]  # what `hasi synth` counts
