"""Silences another library's warnings without disturbing the caller's own filters."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def ignoring_warnings(
    modules: str = "", category: type[Warning] = Warning, message: str = ""
) -> Iterator[None]:
    """Ignores the warnings whose module and text start with those regular expressions.

    `warnings.catch_warnings` restores a snapshot, so two threads that overlap leave a filter behind for good.
    This adds one entry and removes that same entry.
    """
    filters: Any = warnings.filters
    entry = ("ignore", re.compile(message), category, re.compile(modules), 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        if entry in filters:
            filters.remove(entry)
