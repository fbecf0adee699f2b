import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from hasi.cli.main import main

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as `main` does, but here PyTorch loads before it runs
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside the repository")
    return folder


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def hasi(capsys, monkeypatch):
    """Runs the `hasi` command in this process, on an 80-column screen."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def pattern_files(tmp_path, monkeypatch):
    from tests.patterns import write_all

    monkeypatch.chdir(tmp_path)
    write_all()
