"""The `hasi` command's entry point."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence

from hasi.cli.exits import exit_codes
from hasi.cli.interrupts import prompt_interrupts
from hasi.cli.streams import tolerant_streams
from hasi.shadowing import check_packages


def main(arguments: Sequence[str] | None = None) -> None:
    # Importing PyTorch and Numba makes a great many objects that never die. At its default pace, and again
    # at exit, the collector spends a large share of a short run walking them.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Read as PyTorch loads. Left to spin, its threads make a scan many times slower beside any other job.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    with tolerant_streams(), prompt_interrupts(arguments), exit_codes():
        logging.getLogger("hasi").handlers = [handler := logging.StreamHandler(sys.stderr)]
        handler.setFormatter(logging.Formatter("warning: %(message)s"))
        check_packages()
        from hasi.cli.app import app  # late, so that even a failed import does not exit with 1

        app(arguments, prog_name="hasi")
