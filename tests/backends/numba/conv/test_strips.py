"""The strip kernel, at sizes below, at and above its tile's."""

import itertools

import numpy as np
import pytest
from tile_cases import small_integers

import opreg
from opreg.testing import reference


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (9, 1)])
def test_the_strip_tile_around_its_height_and_a_vector(cpu, dtype, taps, stride):
    lanes = cpu.vector_bytes // dtype.itemsize
    params = {"num_group": 0, "stride": stride, "pad": "same_upper", "layout": "channels_last"}
    for width, channels in itertools.product((3, 8, 9, 24), (lanes, lanes + 1, 3 * lanes - 1)):
        shapes = (2, 4, width * stride, channels), (channels, 3, taps, 1), (channels,)
        arrays = small_integers(*shapes, dtype=dtype)
        result = opreg.invoke("Convolution", *arrays, backend="row.strips", **params)
        np.testing.assert_array_equal(result, reference.convolution(*arrays, **params))
