"""Registers the Numba kernels for any row of the CPU table, as the backend "row"."""

from contextlib import contextmanager

import numpy as np

import opreg
from opreg_numba._planning.cpu import CPUS
from opreg_numba._support import kernels_for

ROWS = {cpu.name: cpu for cpu in CPUS}


@contextmanager
def registered(cpu):
    class Plugin:
        @opreg.hookimpl
        def opreg_kernels(self):
            return kernels_for(cpu, "row")

    plugin = Plugin()
    opreg.register(plugin)
    try:
        yield cpu
    finally:
        opreg.unregister(plugin)


def small_integers(*shapes, dtype="float32", layout="channels_first"):
    """Operands whose direct sums are exact, so that one wrong term shows."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]
    if layout == "channels_last":
        return [np.moveaxis(a, 1, -1).copy() if a.ndim > 1 else a for a in arrays]
    return arrays
