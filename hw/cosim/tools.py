"""Finds the programs that simulate RTL."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from hasi.errors import InputError

# `make test` installs conda-forge's builds here. That prefix brings its own Python, so it goes last in PATH.
PREFIX = Path(sys.prefix) / "rtl" / "bin"
_PACKAGES = {"verilator": "verilator g++ make", "iverilog": "iverilog"}


def search_path() -> str:
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(PREFIX)])


def environment() -> dict[str, str]:
    return os.environ | {"PATH": search_path()}


def find(program: str) -> str:
    found = shutil.which(program, path=search_path())
    if found is None:
        raise InputError(
            f"{program} is not installed. Run `sudo apt-get install {_PACKAGES[program]}`, "
            f"or `micromamba create -p {PREFIX.parent} -c conda-forge verilator iverilog`"
        )
    return found


@cache
def version(program: str) -> str:
    return subprocess.run(
        [find(program), "--version"], env=environment(), capture_output=True, text=True
    ).stdout
