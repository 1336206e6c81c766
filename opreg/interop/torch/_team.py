"""Finds PyTorch's OpenMP threads, so that the kernels can run on them.

Those threads spin for milliseconds after each of PyTorch's operations. Threads of opreg's own
would have to share the cores with them.
"""

import ctypes
import os

import torch


def _find() -> tuple[int, ...] | None:
    if not torch.backends.openmp.is_available():
        return None
    try:
        # A look-up in PyTorch's own library reaches the OpenMP runtime that it was linked with.
        library = ctypes.CDLL(torch._C.__file__)
        functions = library.GOMP_parallel, library.omp_get_thread_num
    except (AttributeError, OSError):
        return None
    return tuple(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)


entry_points = _find()


def _forget() -> None:
    """A forked child has none of its parent's OpenMP threads, and would wait for them forever."""
    global entry_points
    entry_points = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
