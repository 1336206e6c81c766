"""Deconvolution on every kernel, against results that were worked out by hand."""

import numpy as np
import pytest
from conv_cases import (
    assert_deconvolves_to,
    on_every_kernel,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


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
