"""Faults that other libraries have shipped in transposed convolutions and gradients, and edges."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    PAD_MODES,
    Case,
    as_operator,
    assert_all_give,
    assert_case,
    assert_close,
    channels_last,
    check_every_kernel,
    on_every_kernel,
    random_arrays,
)

import opreg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

GRADIENTS = (BACKWARD_DATA, BACKWARD_WEIGHT)
OPERATORS = ("Deconvolution", *GRADIENTS, "Adder")


def assert_deconvolves_to(expected, *arrays, **params):
    assert_all_give(expected, *arrays, operator="Deconvolution", **params)


def check_as(operator, *arrays, **params):
    """Check an operator on the geometry of this Convolution."""
    case = as_operator(Case(list(arrays), params), operator)
    assert_case(case, case.results())


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, [1.0, 10, 102, 20, 203, 30, 300]),
        ({"target_shape": 6}, [10.0, 102, 20, 203, 30, 300]),
        ({"target_shape": 6, "pad": "same_upper"}, [1.0, 10, 102, 20, 203, 30]),
        ({"target_shape": 9}, [1.0, 10, 102, 20, 203, 30, 300, 0, 0]),
        ({"pad": "same"}, [1.0, 10, 102, 20, 203, 30]),
        ({"pad": "same_lower", "adj": 1}, [10.0, 102, 20, 203, 30, 300]),
        ({"pad": ((-1, 2),), "adj": 1}, [0.0, 1, 10, 102, 20, 203, 30]),
    ],
)
def test_a_deconvolution_is_cropped_on_the_named_side(params, expected):
    assert_deconvolves_to([[expected]], [[[1.0, 2, 3]]], [[[1.0, 10, 100]]], stride=2, **params)


def test_same_is_not_short_when_the_kernel_is_smaller_than_the_stride():
    expected = [[[3.5, 0.5, 0.5, 6.5, 0.5, 0.5]]]
    assert_deconvolves_to(expected, [[[1.0, 2.0]]], [[[3.0]]], [0.5], stride=3, pad="same")


def test_a_strided_and_dilated_deconvolution_leaves_the_odd_rows_and_columns_zero():
    expected = np.zeros((1, 1, 5, 5))
    expected[..., ::2, ::2] = np.outer([2, 3, 2], [2, 3, 2])
    ones = np.ones((1, 1, 3, 3))
    assert_deconvolves_to(expected, ones, ones, stride=2, dilate=2, pad=2)


def test_a_deconvolution_does_not_flip_its_kernel():
    assert_deconvolves_to([[[1.0, 2.0, 3.0]]], [[[1.0]]], [[[1.0, 2.0, 3.0]]])


def test_each_filter_of_a_grouped_deconvolution_has_its_own_bias():
    x = np.ones((1, 4, 3, 3)) * np.array([1, 2, 10, 20])[:, None, None]
    w = np.ones((4, 2, 2, 2)) * np.array([1, -1])[:, None, None]
    bias, overlaps = np.array([0.1, 0.2, 0.3, 0.4]), np.outer([1, 2, 2, 1], [1, 2, 2, 1])
    expected = np.multiply.outer([3, -3, 30, -30], overlaps) + bias[:, None, None]
    assert_deconvolves_to(expected[None], x, w, bias, num_group=2)


def test_a_deconvolution_multiplies_no_inserted_zero():
    x, w = np.ones((1, 1, 4)), np.array([[[np.inf, 1.0]]])
    for kernel, result in on_every_kernel(x, w, operator="Deconvolution", stride=3):
        assert result.tolist() == [[([np.inf, 1, 0] * 4)[:-1]]], kernel


@pytest.mark.parametrize("operator", GRADIENTS)
def test_the_pad_may_exceed_the_kernel(operator):
    check_as(operator, *random_arrays((5, 2, 11, 14), (3, 2, 3, 3)), pad=4)


def test_an_empty_batch_gives_zero_gradients():
    x, w, b, dy = random_arrays((0, 3, 5, 5), (4, 3, 3, 3), (4,), (0, 4, 3, 3))
    assert_all_give(np.zeros(w.shape), dy, x, operator=BACKWARD_WEIGHT, kernel=3)
    gradients = opreg.backward("Convolution", dy, x, w, b)
    for name, array in {"data": x, "weight": w, "bias": b}.items():
        np.testing.assert_array_equal(gradients[name], np.zeros_like(array), strict=True)


def test_a_transposed_float64_gradient_into_a_float32_layer_gives_float32():
    arrays = random_arrays((2, 3, 6, 7), (4, 3, 3, 3), (4,))
    dy = random_arrays((5, 4, 4, 2), dtype="float64")[0].T
    expected = opreg.backward("Convolution", dy.astype(np.float32, order="C"), *arrays)
    for name, gradient in opreg.backward("Convolution", dy, *arrays).items():
        assert gradient.dtype == np.float32, name
        assert_close(gradient, expected[name], name)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize(
    ("data", "weight"),
    [
        ((0, 2, 5, 5), (3, 2, 3, 3)),
        ((2, 0, 5, 5), (3, 0, 3, 3)),
        ((2, 2, 5, 5), (0, 2, 3, 3)),
    ],
)
def test_the_batch_the_channels_or_the_filters_may_be_empty(data, weight, layout, operator):
    arrays = random_arrays(data, weight, weight[:1])
    if layout == "channels_last":
        arrays = map(channels_last, arrays)
    check_as(operator, *arrays, pad=1, layout=layout)


@pytest.mark.parametrize("operator", [*GRADIENTS, "Adder"])
def test_an_image_may_be_all_padding(operator):
    check_as(operator, *random_arrays((2, 2, 0, 5), (3, 2, 1, 3)), pad=1)


@pytest.mark.parametrize("operator", [*GRADIENTS, "Adder"])
@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize("pad", [(11, 9), (-5, 12), (12, -5)])
def test_a_pad_may_wrap_many_times_or_crop_past_the_data(pad, mode, operator):
    check_as(operator, *random_arrays((1, 2, 4), (2, 2, 2)), pad=(pad,), pad_mode=mode)


@pytest.mark.parametrize("huge", [10**6, 2**61])
def test_a_huge_dilation_or_stride_needs_no_huge_copy(huge):
    x, w, dy = random_arrays((1, 2, 5), (3, 2, 3), (1, 3, 5), dtype="float64")
    dx, dw = np.einsum("nfp,fc->ncp", dy, w[..., 1]), np.zeros(w.shape)
    dw[..., 1] = np.einsum("nfp,ncp->fc", dy, x)
    assert_deconvolves_to(dx, dy, w, dilate=huge, pad=huge)
    assert_all_give(dw, dy, x, operator=BACKWARD_WEIGHT, kernel=3, dilate=huge, pad=huge)
    dy, params = dy[..., :3], {"stride": huge, "pad": huge}
    dx = np.pad(np.einsum("nf,fct->nct", dy[..., 1], w), ((0, 0), (0, 0), (0, 2)))
    dw = np.einsum("nf,nct->fct", dy[..., 1], x[..., :3])
    assert_all_give(dx, dy, w, operator=BACKWARD_DATA, data_shape=x.shape, **params)
    assert_all_give(dw, dy, x, operator=BACKWARD_WEIGHT, kernel=3, **params)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_in_float32(dtype):
    ones = np.ones((1, 4096, 1), opreg.TensorSpec((), dtype).dtype)
    column, row = ones.reshape(-1, 1, 1), ones.reshape(1, 1, -1)
    assert_deconvolves_to([[[4096.0]]], ones, column)
    assert_all_give([[[4096.0]]], column, column, operator=BACKWARD_WEIGHT, kernel=1, workspace=0)
    assert_all_give([[[4096.0]]], row, row, operator=BACKWARD_WEIGHT, kernel=1, workspace=0)
    assert_all_give([[[-4096.0]]], ones, np.zeros_like(ones), operator="Adder")


def test_no_operator_conjugates():
    assert_deconvolves_to([[[-2 + 0j]]], [[[1j]]], [[[2j]]])
    assert_all_give([[[-2 + 0j]]], [[[1j]]], [[[2j]]], operator=BACKWARD_DATA, data_shape=(1, 1, 1))
    assert_all_give([[[-2 + 0j]]], [[[1j]]], [[[2j]]], operator=BACKWARD_WEIGHT, kernel=1)


def test_a_padded_tap_of_adder_counts_as_zero():
    x, w = [[[1.0, 5.0]]], [[[2.0, -3.0]]]
    assert_all_give([[[4.0, 1.0, 4.0]]], x, w, [10.0], operator="Adder", pad=1)


def test_adder_takes_a_deep_sum_in_uneven_parts():
    check_every_kernel(*random_arrays((2, 37, 9, 9), (5, 37, 3, 3)), operator="Adder", pad=1)
