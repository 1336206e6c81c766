"""The compiled gradient of Pooling, beside NumPy's, which the reference checks elsewhere."""

import numpy as np
import pytest
from pool_cases import POOL_TYPES, drawn_calls, noise, with_non_finite

import opreg


@pytest.mark.parametrize("pool_type", POOL_TYPES)
def test_ties_and_non_finite_values_go_where_numpy_sends_them(pool_type):
    for shape, params in drawn_calls(60, 5, (1, 3, 4, 21, 37), 40, pool_type=pool_type):
        data = with_non_finite(noise(shape, "float32").round())
        data[data < -1] = -np.inf
        grad = with_non_finite(
            noise(opreg.infer("Pooling", data, **params).output.shape, "float32")
        )
        with opreg.config(num_threads=2), opreg.trace() as trace:
            found = opreg.backward("Pooling", grad, data, **params)["data"]
        assert trace[-1].kernel == "numba.pool"
        expected = opreg.backward("Pooling", grad, data, backend="numpy", **params)["data"]
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=f"{shape} {params}")


@pytest.mark.parametrize("shape", [(0, 3, 8), (2, 0, 8)])
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_an_empty_array_has_an_empty_gradient(shape, layout):
    data = np.ones(shape) if layout == "channels_first" else np.ones(shape).swapaxes(1, 2)
    grad = opreg.nd.Pooling(data, kernel=2, layout=layout)
    assert (
        opreg.backward("Pooling", grad, data, kernel=2, layout=layout)["data"].shape == data.shape
    )
