"""The transposed kernels, the weight gradient and Adder, around their tiles, on every CPU row."""

import itertools

import numpy as np
import pytest
from conv_cases import assert_close
from tile_cases import LAYOUTS, around, small_integers

import opreg
from opreg.testing import reference

REFERENCES = {
    "Deconvolution": reference.deconvolution,
    "ConvolutionBackwardWeight": reference.convolution_backward_weight,
    "Adder": reference.adder,
}


def check(operator, kernel, dtype, /, *shapes, **params):
    for layout in LAYOUTS:
        arrays = small_integers(*shapes, dtype=dtype, layout=layout)
        normal = opreg.infer(operator, *arrays, layout=layout, **params).params
        result = opreg.invoke(operator, *arrays, backend=kernel, **normal)
        expected, label = REFERENCES[operator](*arrays, **normal), f"{shapes}, {normal}"
        if "winograd" in kernel:
            assert_close(result, expected, label)
        else:
            np.testing.assert_array_equal(result, expected, label)


@pytest.mark.parametrize("kernel", ["row.direct", "row.winograd4"])
def test_the_weight_gradient_around_a_panel(cpu, dtype, kernel):
    lanes = cpu.vector_bytes // dtype.itemsize
    for channels, filters in itertools.product((3, 7), around(2 * lanes)):
        shapes = (2, filters, 9, 7), (2, channels, 9, 7)
        check("ConvolutionBackwardWeight", kernel, dtype, *shapes, kernel=3, pad=1)


def test_the_depthwise_weight_gradient_around_a_panel(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for channels, multiplier in itertools.product(around(2 * lanes), (1, 2)):
        shapes = (2, channels * multiplier, 4, 3), (2, channels, 8, 6)
        params = {"kernel": 3, "pad": 1, "stride": 2, "num_group": channels}
        check("ConvolutionBackwardWeight", "row.depthwise", dtype, *shapes, **params)


def test_adder_around_its_tile(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for pixels, filters in itertools.product(range(1, 10), around(2 * lanes)):
        check("Adder", "row.direct", dtype, (1, 3, pixels), (filters, 3, 3), (filters,), pad=1)


@pytest.mark.parametrize("kernel", ["numba.direct", "numba.winograd4"])
@pytest.mark.parametrize("workspace", [64, 0])
def test_a_weight_gradient_that_is_summed_in_parts(kernel, workspace):
    shapes = (3, 8, 60, 60), (3, 4, 60, 60)
    with opreg.config(num_threads=3):
        params = {"kernel": 3, "pad": 1, "workspace": workspace}
        check("ConvolutionBackwardWeight", kernel, "float32", *shapes, **params)


@pytest.mark.parametrize("kernel", ["numba.subpixel", "numba.subpixel_winograd"])
def test_phases_as_filters_with_whole_and_short_phases(kernel):
    for taps, pad in itertools.product((3, 4), (0, 1, 2, -1)):
        shapes = (2, 4, 5, 6), (4, 3, taps, taps), (6,)
        check("Deconvolution", kernel, "float32", *shapes, stride=2, pad=pad, adj=1, num_group=2)


def test_a_short_phase_does_not_spread_an_infinity():
    data, weight = np.ones((1, 1, 9), np.float32), np.ones((1, 1, 3), np.float32)
    data[0, 0, 4] = np.inf
    result = opreg.bind("Deconvolution", weight=weight, stride=2, backend="numba.subpixel")(data)
    np.testing.assert_array_equal(result, reference.deconvolution(data, weight, stride=2))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("stride", "pad", "groups"), [(1, 1, 1), (2, 0, 2), (3, 2, 1)])
def test_adders_gradient_counts_signs_and_ties(dtype, layout, stride, pad, groups):
    params = {"stride": stride, "pad": pad, "num_group": groups, "layout": layout}
    shapes = (2, 19 * groups, 20, 17), (17 * groups, 19, 3, 2)
    data, weight = small_integers(*shapes, dtype=dtype, layout=layout)
    [grad] = small_integers(opreg.infer("Adder", data, weight, **params).output.shape, dtype=dtype)
    with opreg.config(num_threads=3):
        for helper in ("_AdderBackwardData", "_AdderBackwardWeight"):
            assert opreg.explain(helper, grad, data, weight, **params).chosen == "numba.direct"
        found = opreg.backward("Adder", grad, data, weight, **params)
    expected = opreg.backward("Adder", grad, data, weight, backend="numpy", **params)
    for name in ("data", "weight"):
        np.testing.assert_array_equal(found[name], expected[name])
