"""Run a CNN safely on an FPGA: adversarial-input detection and trojan scanning.

Each job and loader is imported when it is first used, so `import hasi` is instant and needs no other package.
"""

import ast
import logging
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.2.0.dev0"

logging.getLogger(__name__).addHandler(logging.NullHandler())  # the library itself prints nothing


@cache
def _homes() -> dict[str, tuple[str, str]]:
    """Returns each public name's module and its name there, as the stub beside this file imports them."""
    stub = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
    imports = (line for line in stub.body if isinstance(line, ast.ImportFrom))
    return {
        each.asname or each.name: (line.module or "", each.name) for line in imports for each in line.names
    }


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return list(_homes())
    if name not in _homes():
        raise AttributeError(f"module 'hasi' has no attribute {name!r}")
    import_module("hasi.shadowing").check_packages()
    module, original = _homes()[name]
    return getattr(import_module(module), original)


def __dir__() -> list[str]:
    return sorted([*_homes(), "__version__"])
