"""Sizes below, at and above each tile, for every row of the CPU table."""

import itertools

import numpy as np
import pytest
from conv_cases import assert_close
from tile_cases import LAYOUTS, around, small_integers

import opreg
from opreg.testing import reference


def check(kernel, dtype, data, weight, **params):
    for layout in LAYOUTS:
        arrays = small_integers(data, weight, weight[:1], dtype=dtype, layout=layout)
        result = opreg.invoke("Convolution", *arrays, layout=layout, backend=kernel, **params)
        expected = reference.convolution(*arrays, layout=layout, **params)
        label = f"{data} by {weight}, {layout}, {params}"
        if "winograd" in kernel:
            assert_close(result, expected, label)
        else:
            np.testing.assert_array_equal(result, expected, label)


def test_the_gather_tile_at_every_height_and_width(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for height, vectors in cpu.gather_tiles:
        for pixels in range(1, 2 * height + 2):
            check("row.direct", dtype, (1, 3, pixels + 2), (vectors * lanes, 3, 3))
        for filters in around(vectors * lanes, 2 * vectors * lanes):
            check("row.direct", dtype, (1, 3, height + 3), (filters, 3, 3), activation="relu6")


def test_sums_around_the_unrolling_and_longer_than_a_block(cpu, dtype):
    for channels in (*range(1, 10), 1153, 4700):
        check("row.direct", dtype, (1, channels, 7), (5, channels, 1), activation="relu")


def test_staging_around_the_width_of_a_transpose(cpu, dtype):
    for width, channels in itertools.product((1, 3, 4, 7, 8, 9, 17), (31, 32, 33)):
        check("row.direct", dtype, (2, channels, 2, width), (9, channels, 2, 2), pad=1)


def test_depthwise_channels_around_a_panel(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for channels, multiplier in itertools.product(around(lanes, 2 * lanes, 4 * lanes), (1, 3)):
        shapes = (1, channels, 5, 4), (channels * multiplier, 1, 3, 3)
        check("row.depthwise", dtype, *shapes, num_group=channels, pad=channels % 2)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (9, 1)])
def test_the_row_tile_around_its_height_and_a_vector(cpu, dtype, taps, stride):
    lanes = cpu.vector_bytes // dtype.itemsize
    for rows, columns in itertools.product((3, 8, 9), around(lanes, 2 * lanes)):
        data = (1, 2, rows * stride, columns * stride)
        check(
            "row.rows", dtype, data, (4, 1, taps, 2), num_group=2, stride=stride, pad="same_upper"
        )


def test_a_signal_around_the_length_that_folds_into_rows(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for length in around(lanes, 8 * lanes, 19 * lanes):
        check("row.rows", dtype, (2, 2, length + 4), (2, 2, 5), activation="relu")


def test_winograd_around_its_tile_and_a_vector_of_channels(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for size, channels in itertools.product(around(4, 8), around(lanes)):
        shapes = (2, channels, size, size + 1), (channels + lanes, channels, 3, 3)
        check("row.winograd4", dtype, *shapes, pad=1)


def test_the_largest_depthwise_kernel():
    for stride in (1, 2):
        shapes = (1, 2, 40, 45), (2, 1, 31, 31)
        check("numba.rows", "float32", *shapes, num_group=2, pad=15, stride=stride)


def test_the_pointwise_tile_around_its_height_and_width(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for pixels, filters in itertools.product(around(2 * lanes, 12 * lanes), range(1, 10)):
        arrays = small_integers((2, 10, pixels), (2 * filters, 5, 1), (2 * filters,), dtype=dtype)
        result = opreg.invoke("Convolution", *arrays, num_group=2, backend="row.pointwise")
        np.testing.assert_array_equal(result, reference.convolution(*arrays, num_group=2))


def test_a_pointwise_layer_that_reads_only_the_first_row():
    arrays = small_integers((2, 3, 2, 40), (4, 3, 1, 1))
    result = opreg.invoke("Convolution", *arrays, stride=(2, 1), backend="numba.pointwise")
    np.testing.assert_array_equal(result, reference.convolution(*arrays, stride=(2, 1)))


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (9, 1)])
def test_the_strip_tile_around_its_height_and_a_vector(cpu, dtype, taps, stride):
    lanes = cpu.vector_bytes // dtype.itemsize
    params = {"num_group": 0, "stride": stride, "pad": "same_upper", "layout": "channels_last"}
    for width, channels in itertools.product((3, 8, 9, 24), (lanes, lanes + 1, 3 * lanes - 1)):
        shapes = (2, 4, width * stride, channels), (channels, 3, taps, 1), (channels,)
        arrays = small_integers(*shapes, dtype=dtype)
        result = opreg.invoke("Convolution", *arrays, backend="row.strips", **params)
        np.testing.assert_array_equal(result, reference.convolution(*arrays, **params))
