import autograd
import autograd.numpy as anp
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pool_cases import POOL_TYPES, drawn_calls, laid_out, noise

import opreg
from opreg.testing import reference


@pytest.fixture(autouse=True)
def _without_compiling():
    with opreg.config(backend="numpy"):
        yield


def distinct(shape):
    """Return whole numbers without ties, so that a step below a half changes no window's winner."""
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(float)


def test_the_gradient_is_the_transpose_of_the_references_change():
    for shape, params in drawn_calls(150):
        data, step = distinct(shape), noise(shape) / 100
        with np.errstate(invalid="ignore"):
            change = reference.pooling(data + step, **params) - reference.pooling(data, **params)
        grad = noise(change.shape, seed=1)
        found = opreg.backward("Pooling", grad, data, **params)["data"]
        # A window without data does not change, though its output may not be finite.
        assert_allclose(np.sum(found * step), np.nansum(grad * change), atol=1e-9, err_msg=params)


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float64"])
@pytest.mark.parametrize("params", [{"kernel": 5, "pad": 1}, {"global_pool": True}])
@pytest.mark.parametrize(
    ("row", "expected"),
    [([1, 2, 2], [0, 1, 0]), ([3, np.nan, np.nan], [0, 1, 0]), ([-np.inf] * 3, [1, 0, 0])],
)
def test_the_first_nan_or_maximum_takes_the_gradient(row, expected, params, dtype):
    found = opreg.backward("Pooling", [[[1.0]]], np.array([[row]], dtype), **params)["data"]
    assert_array_equal(found, np.array([[expected]], dtype), strict=True)


def test_integers_that_would_tie_as_floats_do_not():
    found = opreg.backward("Pooling", [[[0.5]]], [[[2**60, 2**60 + 1]]], kernel=2)
    assert found["data"].tolist() == [[[0, 0.5]]]


@pytest.mark.parametrize("pool_type", POOL_TYPES)
@pytest.mark.parametrize(
    "window",
    [
        {"kernel": 3, "stride": 2, "pad": 1, "count_include_pad": False, "layout": "channels_last"},
        {"global_pool": True, "layout": "channels_first"},
    ],
)
def test_autograd_takes_second_derivatives_in_both_modes(window, pool_type):
    def loss(data):
        return anp.sum(opreg.nd.Pooling(data, pool_type=pool_type, **window) ** 2)

    data = distinct(laid_out((2, 2, 4, 5), window["layout"]))
    step, gradient = noise(data.shape) / 100, autograd.grad(loss)
    expected = gradient(data + step) - gradient(data)  # exact, as the loss is quadratic
    assert np.any(expected)
    assert_allclose(autograd.hessian_vector_product(loss)(data, step), expected, atol=1e-9)
    assert_allclose(autograd.make_jvp(gradient)(data)(step)[1], expected, atol=1e-9)


def test_a_window_without_data_has_no_second_derivative():
    ones = np.ones((1, 1, 2))
    params = {"kernel": 1, "stride": 2, "pool_type": "avg", "pooling_convention": "full"}
    found = opreg.backward("PoolingBackward", 3 * ones, ones, ones, **params)
    assert found["grad"].tolist() == [[[3, 0]]]


@pytest.mark.parametrize(("stride", "dilate", "pad"), [(1, 1, 150), (3, 2, 20), (2, 1, 0)])
def test_long_sums_and_their_gradient_match_a_matrix(stride, dilate, pad):
    data, taps = np.random.default_rng(0).standard_normal((1, 2, 1300)), 301
    window = {"pool_type": "sum", "kernel": taps, "stride": stride, "dilate": dilate, "pad": pad}
    with opreg.config(backend="numpy"):
        pooled = opreg.invoke("Pooling", data, **window)
        gradient = opreg.backward("Pooling", pooled, data, **window)["data"]
    places = np.arange(1300)[:, None] + pad - stride * np.arange(pooled.shape[2])
    matrix = (places >= 0) & (places < taps * dilate) & (places % dilate == 0)
    np.testing.assert_allclose(pooled, data @ matrix, atol=1e-10)
    np.testing.assert_allclose(gradient, pooled @ matrix.T, atol=1e-8)
