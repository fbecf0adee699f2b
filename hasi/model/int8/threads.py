"""Spreads one pass over a large layer's weights across the cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from hasi.model.integer import blocks

THREAD_VALUES = 2**21  # a piece that is worth handing to a thread, and fills a huge page
MAX_THREADS = 4  # the work is bound by memory


def in_threads(work: Callable[[slice], None], rows: int, row_values: int) -> None:
    """Calls `work` for slices that cover the rows. It gains only if `work` releases the interpreter."""
    parts = blocks(rows, row_values, THREAD_VALUES)
    if len(parts) == 1:
        work(parts[0])
        return
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as threads:
        list(threads.map(work, parts))
