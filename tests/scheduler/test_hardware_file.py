from dataclasses import replace

import pytest

from hasi.errors import InputError
from scheduler.hardware import MUX_PATTERNS, PRESETS, Hardware
from scheduler.hardware_file import configure, load_hardware, parse_value


def load(tmp_path, content):
    path = tmp_path / "mine.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_hardware(str(path))


def test_the_default_is_the_zcu104():
    hardware = load_hardware("zcu104")
    assert hardware == Hardware()
    assert (hardware.macs, hardware.clock_mhz, hardware.dram_bytes_per_cycle) == (2048, 281, 45)


def test_a_file_changes_only_what_it_names(tmp_path):
    hardware = load(tmp_path, 'base = "kv260"\ndram_bytes_per_cycle = 20\nmux = "none"\n')
    assert hardware == replace(
        PRESETS["kv260"], name="mine", dram_bytes_per_cycle=20, mux=MUX_PATTERNS["none"]
    )


def test_a_mux_can_be_listed(tmp_path):
    assert load(tmp_path, "mux = [[0, 0], [2, -1]]").depth == 3


def test_a_file_from_notepad_reads_the_same(tmp_path):
    assert load(tmp_path, "rows = 8\r\nlanes = 8\r\n".encode("utf-8-sig")) == load(
        tmp_path, "rows = 8\nlanes = 8"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("colums = 4", "did you mean 'columns'"),
        ("[hardware]\nrows = 4", "unknown key 'hardware'"),
        ("rows = 0", "rows must be a power of two"),
        ("rows = 12", "rows must be a power of two"),
        ('rows = "16"', "rows must be a power of two"),
        ("ports = true", "ports must be a power of two"),
        ("rows = 128", "rows must be from ports to"),
        ("ports = 1", "refill_words must not exceed ports"),
        ("dram_bytes_per_cycle = -1", "dram_bytes_per_cycle must be"),
        ("clock_mhz = nan", "clock_mhz must be"),
        ("input_buffer_bytes = 256", "input_buffer_bytes must hold"),
        ("queue_beats = 32", "queue_beats must be at least 128"),
        ('mux = "deep"', "mux must be a list"),
        ("mux = [[1, 0]]", r"mux must start with \[0, 0\]"),
        ("mux = [[0, 0], [0, 1]]", "must look 1 to 7 steps ahead"),
        ("mux = [0, 0]", "mux must be a list"),
        ('base = "zcu102"', "not a preset"),
        ("board = []", "board must be one of"),
        ("version = 2\nbanks = 4", "it has version 2, and this release reads up to 1"),
        ("version = true", "it has version True"),
        ("verison = 1", "did you mean 'version'"),
        ("\n", "is empty"),
        ("rows = ", "line 1|end of document"),
        ("rows = 8".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_impossible_file_names_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, content)


@pytest.mark.parametrize("name", ["zcu102", "x" * 300])
def test_an_unknown_name_lists_the_presets(name):
    with pytest.raises(InputError, match="kv260"):
        load_hardware(name)


def test_a_file_without_a_version_is_version_1(tmp_path):
    assert load(tmp_path, "version = 1\nrows = 8") == load(tmp_path, "rows = 8")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("rows", "8", 8),
        ("clock_mhz", "250.5", 250.5),
        ("board", "kv260", "kv260"),
        ("mux", "look-ahead", ((0, 0), (1, 0), (2, 0))),
        ("mux", "[[0, 0], [2, -1]]", ((0, 0), (2, -1))),
    ],
)
def test_a_setting_is_read_from_text(key, text, value):
    assert configure(Hardware(), {key: parse_value(text)}) == replace(Hardware(), **{key: value})
