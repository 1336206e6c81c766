"""The row kernel, at sizes below, at and above its tile's."""

import itertools
import random

import numpy as np
import pytest
from tile_cases import around, check_convolution, small_integers

import opreg
from opreg.testing import reference


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (9, 1)])
def test_the_row_tile_around_its_height_and_a_vector(cpu, dtype, taps, stride):
    lanes = cpu.vector_bytes // dtype.itemsize
    for rows, columns in itertools.product((3, 8, 9), around(lanes, 2 * lanes)):
        data = (1, 2, rows * stride, columns * stride)
        check_convolution(
            "row.rows", dtype, data, (4, 1, taps, 2), num_group=2, stride=stride, pad="same_upper"
        )


def test_a_signal_around_the_length_that_folds_into_rows(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for length in around(lanes, 8 * lanes, 19 * lanes):
        check_convolution("row.rows", dtype, (2, 2, length + 4), (2, 2, 5), activation="relu")


@pytest.mark.parametrize("stride", [2, 3, 4])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_stride_s_phases_at_every_width_and_pad(stride, layout):
    order = (0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1)
    for width, left in itertools.product([1, 2, 5, 8, 15, 33, 70], range(-1, 4)):
        params = {"num_group": 2, "stride": stride, "pad": [(1, 1), (left, 5)]}
        arrays = small_integers((2, 2, 4, width), (2, 1, 3, 5))
        turned = (array.transpose(order) for array in arrays)
        result = opreg.invoke("Convolution", *turned, layout=layout, backend="numba.rows", **params)
        expected = reference.convolution(*arrays, **params).transpose(order)
        np.testing.assert_array_equal(result, expected, str(params))


def test_the_largest_depthwise_kernel():
    for stride in (1, 2):
        shapes = (1, 2, 40, 45), (2, 1, 31, 31)
        check_convolution("numba.rows", "float32", *shapes, num_group=2, pad=15, stride=stride)


@pytest.mark.parametrize("stride", [1, 2])
def test_padding_on_each_side_of_an_image_that_is_read_in_place(cpu, stride):
    draw = random.Random(0).choice
    for _ in range(40):
        pad = [(draw([-1, 0, 1, 20]), draw([-1, 0, 2, 20])) for _ in range(2)]
        params = {"num_group": 2, "stride": stride, "pad": pad, "dilate": (1, draw([1, 3]))}
        data, weight = small_integers((2, 4, 11, draw([9, 16, 33])), (6, 2, 3, 3))
        expected = reference.convolution(data, weight, **params)
        result = opreg.invoke(
            "Convolution", data, weight, residual=expected, backend="row.rows", **params
        )
        np.testing.assert_array_equal(result, 2 * expected, str(params))
