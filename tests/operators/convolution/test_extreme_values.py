"""NaN, Inf and huge numbers spoil only the outputs that read them, on every kernel."""

import numpy as np
import pytest
from conv_cases import (
    check_every_kernel,
    on_every_kernel,
    random_arrays,
)

import opreg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_one_nan_reaches_as_many_outputs_as_there_are_taps():
    x, w = random_arrays((1, 1, 1000), (1, 1, 200))
    x[0, 0, 500] = np.nan
    for kernel, result in on_every_kernel(x, w):
        assert np.flatnonzero(np.isnan(result)).tolist() == list(range(301, 501)), kernel


@pytest.mark.parametrize(
    ("activation", "expected"),
    [("relu", [np.nan, 0, 0, 3, 9, np.inf]), ("relu6", [np.nan, 0, 0, 3, 6, 6])],
)
def test_an_activation_follows_the_bias_and_keeps_nan(activation, expected):
    x = np.array([[[np.nan, -np.inf, -2, 2, 8, np.inf]]])
    for kernel, result in on_every_kernel(x, [[[1.0]]], [1.0], activation=activation):
        np.testing.assert_array_equal(result, [[expected]], err_msg=kernel)


def test_a_zero_weight_is_still_a_tap_but_a_hole_is_not():
    x = np.ones((1, 1, 9))
    x[0, 0, 4] = np.inf
    for kernel, result in on_every_kernel(x, np.zeros((1, 1, 2)), dilate=3):
        assert np.flatnonzero(np.isnan(result)).tolist() == [1, 4], kernel


def test_a_non_finite_weight_reaches_only_its_own_filter():
    x, w = random_arrays((2, 3, 9, 9), (4, 3, 3, 3))
    w[1, 2, 0, 1], w[3, 0, 2, 2] = np.nan, np.inf
    check_every_kernel(x, w)


def test_a_float16_result_overflows_quietly():
    x = np.full((1, 1, 4), 300, np.float16)
    for kernel, result in on_every_kernel(x, x):
        assert result.tolist() == [[[np.inf]]], kernel


def test_data_near_the_largest_float_does_not_overflow():
    check_every_kernel(
        np.full((1, 1, 500), 1e38, np.float32), np.full((1, 1, 40), 1e-3, np.float32)
    )


def test_strict_accuracy_is_not_served_by_a_cached_transform():
    x, w = np.ones((1, 1, 20_000)), np.ones((1, 1, 4096))
    with opreg.config(num_threads=1), opreg.trace() as calls:
        opreg.invoke("Convolution", x, w)
        with opreg.config(accuracy="strict"):
            assert opreg.invoke("Convolution", x, w).ravel().tolist() == [4096] * 15_905
    assert [call.kernel for call in calls] == ["scipy.fft", "numba.rows"]
