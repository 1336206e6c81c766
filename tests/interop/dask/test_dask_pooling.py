import dask.array as da
import numpy as np
import pytest
from lazy_arrays import chunked, computed, lazily
from numpy.testing import assert_allclose
from pool_cases import assert_pooled, drawn_calls, noise

import opreg


def test_any_chunks_give_the_result_and_the_gradient_of_the_whole():
    for seed, (shape, params) in enumerate(drawn_calls(80, longest=14)):
        data = np.round(noise(shape))  # with ties, which must fall as they do in the whole
        found = computed(lazily(opreg.nd.Pooling, *chunked([data], seed), **params))
        assert_pooled(found, data, params)
        arrays = [noise(found.shape), data]
        lazy = lazily(opreg.backward, "Pooling", *chunked(arrays, seed), **params)["data"]
        expected = opreg.backward("Pooling", *arrays, **params)["data"]
        assert_allclose(computed(lazy), expected, atol=1e-12, err_msg=f"{shape} {params}")


@pytest.mark.parametrize("stride", [2, 1])
@pytest.mark.parametrize("operator", ["PoolingBackward", "PoolingTangent"])
def test_data_that_is_finer_than_the_gradient_keeps_its_maxima(operator, stride):
    data, params = 1 + np.arange(16).reshape(1, 1, 16) * 1e-12, {"kernel": 2, "stride": stride}
    shape = data.shape if operator == "PoolingTangent" else (1, 1, 14 // stride + 1)
    change = noise(shape, "float32")
    lazy = opreg.invoke(operator, change, da.from_array(data, 5), **params)
    assert_allclose(computed(lazy), opreg.invoke(operator, change, data, **params), rtol=1e-6)


@pytest.mark.parametrize(
    "params", [{"kernel": 3, "stride": 2, "pad": 1}, {"global_pool": True, "pool_type": "avg"}]
)
def test_no_call_reads_more_than_a_chunk_and_its_halo(params):
    data = da.from_array(noise((2, 4, 60, 60), "float16"), (1, 4, 20, 20))
    with opreg.trace() as calls:
        result = opreg.nd.Pooling(data, **params)
        gradient = opreg.backward("Pooling", result, data, **params)["data"]
        assert computed(gradient).dtype == np.float16
    assert gradient.chunks == data.chunks
    assert max(max(call.problem.inputs["data"].shape) for call in calls) <= 23
