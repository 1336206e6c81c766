import numpy as np
import pytest

import opreg
from opreg.extend import as_dtype

DATA = np.array([10.0, 20.0, 40.0])


@pytest.mark.parametrize("backend", ["numpy", None])
def test_an_index_outside_the_axis_means_its_nearest_end(backend):
    indices = np.array([[-(2**63)], [-4], [-3], [-1], [1], [3], [2**63 - 1]])
    for weights in (None, np.ones(indices.shape)):
        result = opreg.invoke("Resample", DATA, indices, weights, backend=backend)
        assert result.ravel().tolist() == [10, 10, 10, 40, 20, 40, 40]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [1, [], [[2, -3], [0, 0]]])
def test_without_weights_it_is_take(backend, axis, indices):
    data, indices = np.arange(60, dtype="f").reshape(3, 4, 5), np.array(indices, int)
    result = opreg.nd.Resample(data, indices, axis=axis, backend=backend)
    np.testing.assert_array_equal(result, data.take(indices, axis), strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((DATA[0], [0]), "axis 0 is out of range"),
        ((DATA[:0], [0]), "nothing to pick from"),
        ((DATA, 0, 1.0), "a last axis to sum"),
        ((DATA, [0], [1j]), "weights need complex data"),
        ((DATA, [[0, 1]], [[1.0]]), "weights must have the shape of indices"),
        ((DATA.astype(int), [[0]], [[0.5]]), "weights need real or complex data"),
        ((DATA, [1.5]), "indices must be integers"),
    ],
)
def test_a_bad_call_is_refused(inputs, message):
    with pytest.raises(opreg.OpregError, match=message):
        opreg.invoke("Resample", *inputs)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_blended_in_float32(dtype):
    ones = np.ones((1, 4096), as_dtype(dtype))
    result = opreg.nd.Resample(ones[0], np.zeros(ones.shape, int), ones)
    np.testing.assert_array_equal(result, np.array([4096], ones.dtype), strict=True)
