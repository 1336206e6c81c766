"""Runs the compiled elementwise kernel with its arrays against unreadable pages."""

import itertools

import numpy as np
from guarded_calls import guarded_bytes, guarded_copy

import opreg
from opreg.elementwise import spell
from opreg_numba._runtime import scratch

LONG = spell([("add", ["x0", 1])] * 12)  # it becomes a table
SHAPES = [(1, 1, 1), (2, 2, 3), (3, 5, 17), (2, 683, 3), (2, 2, 2049)]

for shape, at_end in itertools.product(SHAPES, (False, True)):
    scratch.aligned_bytes = lambda count, at_end=at_end: guarded_bytes(count, at_end)
    for part in itertools.product(*((1, size) for size in shape)):
        scratch.release()
        out, x0, x1 = (guarded_copy(np.ones(s, "float32"), at_end) for s in (shape, shape, part))
        opreg.invoke("Elementwise", x0, x1, program="v0 = add(x0, x1)", out=out, backend="numba")
        assert (out == 2).all()
        out, x0, x1 = (guarded_copy(np.ones(s, "uint8"), at_end) for s in (shape, shape, part))
        opreg.invoke(
            "Elementwise", x0, x1, program="v0 = add(x0, x1)", to="uint8", out=out, backend="numba"
        )
        assert (out == 2).all()
        opreg.invoke("Elementwise", x0, program=LONG, to="uint8", out=out, backend="numba")
        out, x0, x1 = (guarded_copy(np.ones(s, "float16"), at_end) for s in (shape, shape, part))
        opreg.invoke("Elementwise", x0, x1, program="v0 = add(x0, x1)", out=out, backend="numba")
        assert (out == 2).all()
