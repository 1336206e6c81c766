"""The weight's gradient, around the size of a panel and summed in parts."""

import itertools

import pytest
from tile_cases import around, check_operator

import opreg


@pytest.mark.parametrize("kernel", ["row.direct", "row.winograd4"])
def test_the_weight_gradient_around_a_panel(cpu, dtype, kernel):
    lanes = cpu.vector_bytes // dtype.itemsize
    for channels, filters in itertools.product((3, 7), around(2 * lanes)):
        shapes = (2, filters, 9, 7), (2, channels, 9, 7)
        check_operator("ConvolutionBackwardWeight", kernel, dtype, *shapes, kernel=3, pad=1)


def test_the_depthwise_weight_gradient_around_a_panel(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for channels, multiplier in itertools.product(around(2 * lanes), (1, 2)):
        shapes = (2, channels * multiplier, 4, 3), (2, channels, 8, 6)
        params = {"kernel": 3, "pad": 1, "stride": 2, "num_group": channels}
        check_operator("ConvolutionBackwardWeight", "row.depthwise", dtype, *shapes, **params)


@pytest.mark.parametrize("kernel", ["numba.direct", "numba.winograd4"])
@pytest.mark.parametrize("workspace", [64, 0])
def test_a_weight_gradient_that_is_summed_in_parts(kernel, workspace):
    shapes = (3, 8, 60, 60), (3, 4, 60, 60)
    with opreg.config(num_threads=3):
        params = {"kernel": 3, "pad": 1, "workspace": workspace}
        check_operator("ConvolutionBackwardWeight", kernel, "float32", *shapes, **params)
