"""Every kernel pads as asked: "same", each pad mode, and pads that are huge or negative."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    GRADIENTS,
    PAD_MODES,
    assert_all_give,
    assert_close,
    assert_deconvolves_to,
    check_as,
    check_every_kernel,
    on_every_kernel,
    random_arrays,
)

import opreg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_same_allows_for_dilation():
    x, w = random_arrays((1, 16, 16, 16), (4, 16, 3, 3))
    expected = opreg.invoke("Convolution", x, w, dilate=2, pad=2)
    assert expected.shape == (1, 4, 16, 16)
    assert_all_give(expected, x, w, dilate=2, pad="same")


def test_same_never_crops_when_the_stride_exceeds_the_kernel():
    assert_all_give([[[1.0]]], [[[1.0, 2.0, 3.0]]], [[[1.0]]], stride=3, pad="same")


@pytest.mark.parametrize(
    ("word", "expected"), [("same_lower", [2100.0, 210.0]), ("same", [210.0, 21.0])]
)
def test_an_even_kernel_puts_the_odd_pad_on_the_named_side(word, expected):
    assert_all_give([[expected]], [[[1.0, 2.0]]], [[[1.0, 10.0, 100.0, 1000.0]]], pad=word)


def test_a_pointwise_kernel_honours_pad_and_stride():
    x, w, b = random_arrays((1, 2, 4, 4), (3, 2, 1, 1), (3,))
    expected = np.broadcast_to(b[:, None, None], (1, 3, 6, 6)).copy()
    expected[..., 1:-1, 1:-1] += np.einsum("nchw,fc->nfhw", x, w[..., 0, 0])
    assert_all_give(expected, x, w, b, pad=1)
    assert_all_give(expected[..., ::2, ::2], x, w, b, pad=1, stride=2)
    assert_all_give(expected[..., 1:-1:2, 1:-1:2], x, w, b, stride=2)


def test_the_pad_may_exceed_the_kernel():
    check_every_kernel(*random_arrays((5, 2, 11, 14), (3, 2, 3, 3)), pad=4)


def test_a_circular_pad_wraps_the_axis_that_it_names():
    x, w = random_arrays((1, 6, 20, 10), (2, 6, 3, 3))
    expected = opreg.invoke("Convolution", np.concatenate([x[..., -1:], x, x[..., :1]], -1), w)
    assert expected.shape == (1, 2, 18, 10)
    assert_all_give(expected, x, w, pad=(0, 1), pad_mode="circular")


@pytest.mark.parametrize("operator", GRADIENTS)
def test_a_gradients_pad_may_exceed_the_kernel(operator):
    check_as(operator, *random_arrays((5, 2, 11, 14), (3, 2, 3, 3)), pad=4)


@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize("pad", [(11, 9), (-5, 12), (12, -5), (-1, -1)])
def test_a_pad_may_wrap_many_times_or_crop_past_the_data(mode, pad):
    check_every_kernel(*random_arrays((1, 2, 4), (2, 2, 2)), pad=(pad,), pad_mode=mode)


@pytest.mark.parametrize("operator", [*GRADIENTS, "Adder"])
@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize("pad", [(11, 9), (-5, 12), (12, -5)])
def test_in_other_operators_a_pad_may_wrap_many_times_or_crop_past_the_data(pad, mode, operator):
    check_as(operator, *random_arrays((1, 2, 4), (2, 2, 2)), pad=(pad,), pad_mode=mode)


@pytest.mark.parametrize("mode", PAD_MODES)
def test_a_wide_border_around_a_dilated_image(mode):
    x, w = random_arrays((2, 3, 20, 30), (1, 3, 2, 2))
    check_every_kernel(x, w, pad=((50, 3), (-2, 70)), data_dilate=(2, 3), pad_mode=mode)


def test_taps_that_all_step_over_the_data_give_exact_zeros():
    check_every_kernel(*random_arrays((1, 1, 1), (1, 1, 2)), dilate=3, pad=((2, 1),))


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


@pytest.mark.parametrize("huge", [10**6, 2**61])
def test_a_huge_dilation_or_stride_needs_no_huge_copy_in_the_gradients(huge):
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
