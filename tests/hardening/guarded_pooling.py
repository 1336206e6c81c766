"""Runs the compiled Pooling with its arrays and its scratch against unreadable pages."""

import numpy as np
from guarded_calls import guarded_bytes, guarded_copy
from pool_cases import drawn_calls, noise

import opreg
from opreg_numba._runtime import scratch

CALLS = [
    *drawn_calls(100, 3, (1, 3, 8, 17, 64, 67), 70, pool_type="avg"),
    *drawn_calls(30, 4, (1, 3), 200, pool_type="avg", stride=11),
]

for shape, params in CALLS:
    data = noise(shape, "float32")
    expected = opreg.nd.Pooling(data, backend="numpy", **params)
    for at_end in (False, True):
        print(shape, params, flush=True)
        scratch.release()
        scratch.aligned_bytes = lambda count, at_end=at_end: guarded_bytes(count, at_end)
        out = guarded_copy(np.full_like(expected, 77), at_end)
        opreg.nd.Pooling(guarded_copy(data, at_end), out=out, backend="numba", **params)
        np.testing.assert_allclose(out, expected, atol=1e-6)
        for pool_type in ("avg", "max"):
            window, grad = params | {"pool_type": pool_type}, np.ones_like(expected)
            arrays = [guarded_copy(array, at_end) for array in (grad, data, data)]
            opreg.invoke("PoolingBackward", *arrays[:2], out=arrays[2], backend="numba", **window)
