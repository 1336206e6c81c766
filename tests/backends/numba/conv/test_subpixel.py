"""The subpixel kernels, with phases that have all their taps and phases that are one short."""

import itertools

import numpy as np
import pytest
from tile_cases import check_operator

import opreg
from opreg.testing import reference


@pytest.mark.parametrize(
    "kernel", ["numba.subpixel", "numba.subpixel_rows", "numba.subpixel_winograd"]
)
def test_phases_as_filters_with_whole_and_short_phases(kernel):
    for taps, pad in itertools.product((3, 4), (0, 1, 2, -1)):
        shapes = (2, 4, 5, 6), (4, 3, taps, taps), (6,)
        check_operator(
            "Deconvolution", kernel, "float32", *shapes, stride=2, pad=pad, adj=1, num_group=2
        )


def test_a_short_phase_does_not_spread_an_infinity():
    data, weight = np.ones((1, 1, 9), np.float32), np.ones((1, 1, 3), np.float32)
    data[0, 0, 4] = np.inf
    result = opreg.bind("Deconvolution", weight=weight, stride=2, backend="numba.subpixel")(data)
    np.testing.assert_array_equal(result, reference.deconvolution(data, weight, stride=2))


def test_a_signal_whose_length_shares_a_search():
    check_operator("Deconvolution", "numba.subpixel", "float32", (1, 1, 301), (1, 1, 21), stride=21)
