"""Dtypes, special values and extreme sizes, on every kernel."""

import numpy as np
import pytest
from conv_cases import (
    PAD_MODES,
    assert_close,
    channels_last,
    check_every_kernel,
    on_every_kernel,
    random_arrays,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [
        (("float32", "float32", "float64"), "float64"),
        (("float16", "float32", "float16"), "float32"),
        (("uint8", "float16", "bool"), "float16"),
        (("int32", "float32", "float32"), "float64"),
        (("float64", "complex64", "float32"), "complex128"),
        (("uint64", "int8", "bool"), "int64"),
    ],
)
def test_mixed_inputs_give_their_common_dtype(dtypes, expected):
    arrays = map(np.ones, [(1, 2, 4), (1, 2, 3), (1,)], dtypes)
    for kernel, result in on_every_kernel(*arrays):
        assert result.dtype == expected, kernel
        assert_close(result, np.full((1, 1, 2), 7, np.result_type(result, np.int64)), kernel)


def test_integers_are_exact_and_then_wrap():
    x, w = [2**53 + 1, 2**62 + 3, -(2**63), 7], [3, 1]
    exact = [3 * x[i] + x[i + 1] + 5 for i in range(3)]
    wrapped = [(value + 2**63) % 2**64 - 2**63 for value in exact]
    for kernel, result in on_every_kernel([[x]], [[w]], [5]):
        assert result.tolist() == [[wrapped]], kernel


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


def test_taps_that_all_step_over_the_data_give_exact_zeros():
    check_every_kernel(*random_arrays((1, 1, 1), (1, 1, 2)), dilate=3, pad=((2, 1),))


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


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize(
    ("data", "weight"), [((2, 0, 5, 5), (3, 0, 3, 3)), ((2, 2, 0, 5), (3, 2, 1, 3))]
)
def test_with_no_data_to_sum_the_result_is_the_bias(data, weight, layout):
    arrays = random_arrays(data, weight, (3,))
    if layout == "channels_last":
        arrays = map(channels_last, arrays)
    check_every_kernel(*arrays, pad=1, layout=layout)


def test_no_filters_give_an_empty_result():
    check_every_kernel(*random_arrays((2, 3, 5), (0, 3, 2)))


@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize("pad", [(11, 9), (-5, 12), (12, -5), (-1, -1)])
def test_a_pad_may_wrap_many_times_or_crop_past_the_data(mode, pad):
    check_every_kernel(*random_arrays((1, 2, 4), (2, 2, 2)), pad=(pad,), pad_mode=mode)


@pytest.mark.parametrize("mode", PAD_MODES)
def test_a_wide_border_around_a_dilated_image(mode):
    x, w = random_arrays((2, 3, 20, 30), (1, 3, 2, 2))
    check_every_kernel(x, w, pad=((50, 3), (-2, 70)), data_dilate=(2, 3), pad_mode=mode)


@pytest.mark.parametrize("huge", [10**6, 2**61])
def test_a_huge_dilation_or_stride_needs_no_huge_padded_copy(huge):
    x, w = random_arrays((1, 2, 5, 5), (3, 2, 3, 3), dtype="float64")
    centre_tap = np.einsum("nchw,fc->nfhw", x, w[:, :, 1, 1])
    for kernel, result in on_every_kernel(x, w, dilate=huge, pad=huge):
        assert_close(result, centre_tap, kernel)
    expected = np.zeros((1, 3, 3, 3))
    expected[:, :, 1, 1] = np.einsum("nchw,fchw->nf", x[..., :3, :3], w)
    for kernel, result in on_every_kernel(x, w, stride=huge, pad=huge):
        assert_close(result, expected, kernel)
