"""Runs the compiled kernels that move data with their arrays against unreadable pages."""

import itertools
import math

import numpy as np
from guarded_calls import guarded_bytes, guarded_copy

import opreg
from opreg_numba._runtime import scratch


def check(operator, inputs, **params):
    want = opreg.invoke(operator, *inputs, backend="numpy", **params)
    for at_end in (False, True):
        scratch.release()
        scratch.aligned_bytes = lambda count, at_end=at_end: guarded_bytes(count, at_end)
        out, *arrays = (guarded_copy(each, at_end) for each in (np.zeros_like(want), *inputs))
        opreg.invoke(operator, *arrays, out=out, backend="numba", **params)
        assert (out == want).all()


def numbers(*shape):
    return (np.arange(math.prod(shape)) % 97).reshape(shape).astype("float32")


SIZES = (1, 2, 3, 4, 9, 17, 67)

# Each source is just long enough for its view.
for rows, columns in itertools.product(SIZES, SIZES):
    for strides in [(1, rows), *((5 * columns, step) for step in range(-1, 6))]:
        spans = [(rows - 1) * strides[0], (columns - 1) * strides[1]]
        piece = (0, (rows, columns), -min(spans[1], 0), strides, 0, (columns, 1))
        source = numbers(sum(map(abs, spans)) + 1)
        check("Assemble", [source], shape=(rows, columns), pieces=[piece])

for outer, inner, taps in itertools.product((1, 5, 37), SIZES, (None, 2, 3)):
    indices = np.arange(-9, 9).reshape(-1, taps or 1)  # some lie outside the axis
    weights = [numbers(*indices.shape)] if taps else []
    check("Resample", [numbers(outer, 5, inner), indices, *weights], axis=1)
