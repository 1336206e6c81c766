"""The pointwise kernel, at sizes below, at and above its tile's."""

import itertools

import numpy as np
from tile_cases import around, small_integers

import opreg
from opreg.testing import reference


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
