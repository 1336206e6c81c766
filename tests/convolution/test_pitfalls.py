"""Faults that other libraries have shipped, each held against every kernel."""

import gc
import tracemalloc

import numpy as np
import pytest
from conv_cases import (
    assert_all_give,
    assert_close,
    check_every_kernel,
    eligible_kernels,
    on_every_kernel,
    random_arrays,
    temporary_bytes,
)

import opreg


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


def test_a_kernel_larger_than_the_input_is_not_hidden_by_the_stride():
    with pytest.raises(opreg.ShapeError, match=r"spans 5.*input's 4"):
        opreg.invoke("Convolution", *random_arrays((1, 1, 4, 4), (1, 1, 3, 3)), dilate=2, stride=2)


@pytest.mark.parametrize("name", ["stride", "dilate", "data_dilate"])
def test_a_zero_step_is_refused(name):
    with pytest.raises(opreg.ParamError, match=f"{name} must be at least 1, got 0"):
        opreg.invoke("Convolution", *random_arrays((1, 1, 4), (1, 1, 3)), **{name: 0})


def test_a_pointwise_kernel_honours_pad_and_stride():
    x, w, b = random_arrays((1, 2, 4, 4), (3, 2, 1, 1), (3,))
    expected = np.broadcast_to(b[:, None, None], (1, 3, 6, 6)).copy()
    expected[..., 1:-1, 1:-1] += np.einsum("nchw,fc->nfhw", x, w[..., 0, 0])
    assert_all_give(expected, x, w, b, pad=1)
    assert_all_give(expected[..., ::2, ::2], x, w, b, pad=1, stride=2)
    assert_all_give(expected[..., 1:-1:2, 1:-1:2], x, w, b, stride=2)


@pytest.mark.parametrize("groups", [2, 0])
def test_depthwise_takes_many_filters_per_channel(groups):
    x = np.ones((1, 2, 5, 5)) * [[[1.0]], [[10.0]]]
    expected = np.ones((1, 32, 3, 3)) * np.repeat([9, 90], 16)[:, None, None]
    assert_all_give(expected, x, np.ones((32, 1, 3, 3)), num_group=groups)


def test_the_pad_may_exceed_the_kernel():
    check_every_kernel(*random_arrays((5, 2, 11, 14), (3, 2, 3, 3)), pad=4)


def test_an_empty_batch_gives_an_empty_result():
    assert_all_give(np.empty((0, 4, 3, 3)), *random_arrays((0, 3, 5, 5), (4, 3, 3, 3)))


def test_odd_strides_on_unit_axes_are_not_followed():
    memory, w = random_arrays((200,), (2, 1, 5))
    x = np.lib.stride_tricks.as_strided(memory[63:], (1, 1, 63), (504, -252, 4))
    assert x.flags.c_contiguous
    check_every_kernel(x, w)


def test_sizes_given_as_int32_do_not_overflow():
    shape = tuple(np.array([1, 32, 512, 512, 256], np.int32))
    output = opreg.infer("Convolution", shape, kernel=3, num_filter=np.int32(64), pad=1).output
    assert output.shape == (1, 64, 512, 512, 256)
    assert all(type(size) is int for size in output.shape)


def test_a_large_kernel_in_three_axes_stays_within_the_workspace():
    x, w = np.ones((1, 1, 48, 48, 48), np.float32), np.ones((1, 1, 17, 17, 17), np.float32)
    # SciPy's direct loop takes seconds here; test_workspace.py holds it to the cap.
    for kernel in sorted(set(eligible_kernels(x, w)) - {"scipy.direct"}):
        result, held = temporary_bytes(x, w, backend=kernel)
        assert_close(result, np.full((1, 1, 32, 32, 32), 17.0**3), kernel)
        assert held <= 64 * 2**20, kernel


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_in_float32(dtype):
    ones = np.ones((1, 4096, 1), opreg.TensorSpec((), dtype).dtype)
    assert_all_give([[[4096.0]]], ones, ones)


def test_one_nan_reaches_as_many_outputs_as_there_are_taps():
    x, w = random_arrays((1, 1, 1000), (1, 1, 200))
    x[0, 0, 500] = np.nan
    for kernel, result in on_every_kernel(x, w):
        assert np.flatnonzero(np.isnan(result)).tolist() == list(range(301, 501)), kernel


def test_the_dtype_does_not_depend_on_the_kernel():
    results = on_every_kernel(np.ones((1, 1, 9), bool), np.ones((1, 1, 3)))
    assert {result.dtype.name for _, result in results} == {"float64"}


def test_nothing_is_conjugated():
    assert_all_give([[[-2 + 0j]]], [[[1j]]], [[[2j]]])


def test_invoke_reads_weights_that_changed_in_place():
    x, w = random_arrays((1, 4, 8, 8), (4, 4, 3, 3))
    check_every_kernel(x, w)
    w += 1
    check_every_kernel(x, w)


def test_strict_accuracy_is_not_served_by_a_cached_transform():
    x, w = np.ones((1, 1, 20_000)), np.ones((1, 1, 4096))
    x[0, 0, 0] = 1e30  # a transform's rounding error from this swamps its neighbours
    with opreg.config(num_threads=1):
        assert opreg.invoke("Convolution", x, w)[0, 0, 1:].tolist() != [4096] * 15_904
        with opreg.config(accuracy="strict"):
            assert opreg.invoke("Convolution", x, w)[0, 0, 1:].tolist() == [4096] * 15_904


def test_memory_levels_off_as_new_sizes_arrive(monkeypatch):
    # A smaller cache fills sooner, and hides less of a leak. The core tests its true size.
    monkeypatch.setattr("opreg._util.plan_cache.MAX_PLANS", 16)
    w = np.ones((4, 4, 3, 3), np.float32)

    def held_after(widths):
        for width in widths:
            opreg.invoke("Convolution", np.ones((1, 4, 8, width), np.float32), w)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(range(8, 2000, 22))  # compiles the code that these sizes share
    tracemalloc.start()
    try:
        early, late = held_after(range(9, 2000, 66)), held_after(range(10, 2000, 22))
    finally:
        tracemalloc.stop()
    assert late < 1.25 * early


def test_a_circular_pad_wraps_the_axis_that_it_names():
    x, w = random_arrays((1, 6, 20, 10), (2, 6, 3, 3))
    expected = opreg.invoke("Convolution", np.concatenate([x[..., -1:], x, x[..., :1]], -1), w)
    assert expected.shape == (1, 2, 18, 10)
    assert_all_give(expected, x, w, pad=(0, 1), pad_mode="circular")


def test_a_missing_batch_axis_is_named():
    with pytest.raises(opreg.ShapeError, match=r"rank 3.*rank 4.*x\[None\]"):
        opreg.invoke("Convolution", *random_arrays((3, 24, 24), (6, 3, 3, 3)))
