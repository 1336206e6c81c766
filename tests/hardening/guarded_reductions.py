"""Runs the compiled operators on lines with their arrays and scratch against unreadable pages."""

import numpy as np
from axis_cases import calls
from guarded_calls import guarded_bytes, guarded_copy

import opreg
from opreg_numba._runtime import scratch

for center in (False, True):
    for operator, inputs, params in calls("max", False, center, "float32"):
        expected = opreg.invoke(operator, *inputs, backend="numpy", **params)
        for at_end in (False, True):
            print(operator, inputs[0].shape, params, flush=True)
            scratch.release()
            scratch.aligned_bytes = lambda count, at_end=at_end: guarded_bytes(count, at_end)
            out = guarded_copy(np.full_like(expected, 77), at_end)
            guarded = [guarded_copy(each, at_end) for each in inputs]
            opreg.invoke(operator, *guarded, out=out, backend="numba", **params)
            np.testing.assert_allclose(out, expected, atol=1e-5)
