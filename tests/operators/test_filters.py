import numpy as np
import pytest
from scipy import ndimage

import opreg
from opreg.testing import check


def test_each_pass_is_cut_to_the_outputs_dtype():
    x, halves = np.uint8([[1, 2], [3, 6]]), np.array([0.5, 0.5, 2.0, 2.0])
    params = {"kernel": (2, 2), "shape": (1, 1), "passes": (1, 0)}
    assert opreg.invoke("Filter", x, halves, **params).item() == 2 * (1 + 4)
    assert opreg.invoke("Filter", x, halves, to="float32", **params).item() == 2 * (1.5 + 4.5)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"kernel": (2, 2, 2)}, "kernel needs one value for each of 2 axes"),
        ({"kernel": (2, 2), "passes": (0,)}, "passes must name each axis"),
        ({"kernel": (2, 3)}, r"weights must have the shape \(6,\) or \(2, 3\)"),
        ({"modes": ("zeros", "zeros")}, "each must be one of constant"),
    ],
)
def test_a_filter_that_does_not_fit_is_refused(params, words):
    with pytest.raises(opreg.OpregError, match=words):
        opreg.invoke("Filter", np.ones((4, 4)), np.ones(4), **params)


def test_outputs_beyond_the_signal_are_refused():
    with pytest.raises(opreg.ShapeError, match="5 outputs read 9 samples"):
        opreg.invoke("Polyphase", np.ones((1, 8)), np.ones((2, 3)), count=5, down=3)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("operator", ["Filter", "Polyphase"])
def test_the_kernels_conform(backend, operator):
    check(backend, operator=operator, cases=30)


def _whole(random, shape, dtype):
    real, imaginary = random.integers(-5, 6, (2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


_COMPLEX_PAIRS = [("complex64", "float32"), ("float64", "complex64"), ("complex128", "complex64")]


@pytest.mark.parametrize("dtypes", _COMPLEX_PAIRS)
@pytest.mark.parametrize("fill", [0, 2, 1 - 3j])
def test_a_complex_filter_is_the_sum_of_its_complex_products(dtypes, fill):
    random = np.random.default_rng(0)
    x, w = _whole(random, (9,), dtypes[0]), _whole(random, (3,), dtypes[1])
    w[2] = w[0].conj()  # its real part folds by sums, and its imaginary part by differences
    expected = np.convolve(np.concatenate([[fill], x, [fill]]), w[::-1], "valid")
    folded = {"passes": 0, "folds": (1, -1) if w.dtype.kind == "c" else 1}
    for form in ({}, folded):
        params = {"kernel": 3, "start": -1, "backend": "numpy", **form}
        result = opreg.invoke("Filter", x, w, [fill] if fill else None, **params)
        assert result.dtype == np.result_type(x, np.complex64)
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("dtypes", _COMPLEX_PAIRS)
def test_a_complex_change_of_rate_is_the_sum_of_its_complex_products(dtypes):
    random = np.random.default_rng(0)
    x, phases = _whole(random, (2, 9), dtypes[0]), _whole(random, (1, 3), dtypes[1])
    expected = [np.convolve(line, phases[0, ::-1], "valid")[::2] for line in x]
    run = opreg.bind("Polyphase", phases=phases, count=4, down=2, backend="numpy")
    np.testing.assert_array_equal(run(x), expected)


def test_a_complex_filter_needs_a_complex_output():
    with pytest.raises(opreg.DTypeError, match="to must be complex"):
        opreg.invoke("Filter", np.ones(4, complex), np.ones(1), to="float64")


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("unit", [1, 1j])
def test_the_short_spellings(backend, unit):
    data, weights = np.arange(12.0).reshape(3, 4) * unit, np.arange(9.0).reshape(3, 3)
    found = opreg.nd.Filter(data, weights, 2.0, start=-1, backend=backend)
    np.testing.assert_array_equal(found, ndimage.correlate(data, weights, mode="constant", cval=2))
    found = opreg.nd.Filter(data, weights, start=-1, modes="circular", backend=backend)
    np.testing.assert_array_equal(found, ndimage.correlate(data, weights, mode="wrap"))
    found = opreg.nd.Polyphase(data.reshape(1, 3, 4), [[1, unit]], down=2, backend=backend)
    np.testing.assert_array_equal(found, [data[:, ::2] + data[:, 1::2] * unit])
