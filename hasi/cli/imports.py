"""Shortens the imports, which take most of a short command's time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

_NUMBA_MATHS, _BLAS = "numba.np.arraymath", "scipy.linalg.cython_blas"


@contextmanager
def quick_imports() -> Iterator[None]:
    """Speeds up the block that first imports PyTorch and Numba.

    What they make never dies, so the collector need not walk it. And Numba imports all of SciPy's linear
    algebra to learn whether its `np.convolve` can use a BLAS, though no kernel here calls either.
    """
    if _NUMBA_MATHS in sys.modules or _BLAS in sys.modules:
        yield
        return
    gc.disable()
    sys.modules[_BLAS] = None  # type: ignore[assignment]
    try:
        try:
            import_module(_NUMBA_MATHS)
        finally:
            del sys.modules[_BLAS]
        yield
    finally:
        gc.freeze()
        gc.enable()
