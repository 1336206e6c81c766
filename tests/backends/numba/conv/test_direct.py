"""The direct and depthwise kernels, at sizes below, at and above their tiles'."""

import itertools

import numpy as np
import pytest
from tile_cases import LAYOUTS, around, check_convolution, check_operator, small_integers

import opreg


def test_the_gather_tile_at_every_height_and_width(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for height, vectors in cpu.gather_tiles:
        for pixels in range(1, 2 * height + 2):
            check_convolution("row.direct", dtype, (1, 3, pixels + 2), (vectors * lanes, 3, 3))
        for filters in around(vectors * lanes, 2 * vectors * lanes):
            check_convolution(
                "row.direct", dtype, (1, 3, height + 3), (filters, 3, 3), activation="relu6"
            )


def test_a_ragged_panel_leaves_its_neighbours_alone(cpu, dtype):
    filters, params = cpu.vector_bytes // dtype.itemsize + 3, {"layout": "channels_last"}
    shapes = (1, 3, 9), (3 * filters, 1, 2), (1, 3 * filters, 8)
    data, weight, residual = small_integers(*shapes, dtype=dtype, **params)
    params |= {"residual": residual, "num_group": 3}
    fenced = np.full((1, 10, 3 * filters), 7, dtype)
    opreg.nd.Convolution(data, weight, out=fenced[:, 1:-1], backend="row.direct", **params)
    expected = opreg.nd.Convolution(data, weight, backend="numpy", **params)
    np.testing.assert_array_equal(
        fenced, np.pad(expected, [(0, 0), (1, 1), (0, 0)], constant_values=7)
    )


@pytest.mark.parametrize("kernel", ["numba.direct", "numba.depthwise"])
@pytest.mark.parametrize("window", [{}, {"stride": 2, "pad": 1}, {"stride": (7, 1), "adj": (3, 0)}])
def test_a_transposed_layer_on_one_row_of_pixels(kernel, window):
    for image in ((1, 1), (1, 6)):
        shapes = (2, 3, *image), (3, 1, 5, 4)
        check_operator("Deconvolution", kernel, "float32", *shapes, num_group=3, **window)


def test_sums_around_the_unrolling_and_longer_than_a_block(cpu, dtype):
    for channels in (*range(1, 10), 1153, 4700):
        check_convolution(
            "row.direct", dtype, (1, channels, 7), (5, channels, 1), activation="relu"
        )


def test_staging_around_the_width_of_a_transpose(cpu, dtype):
    for width, channels in itertools.product((1, 3, 4, 7, 8, 9, 17), (31, 32, 33)):
        check_convolution("row.direct", dtype, (2, channels, 2, width), (9, channels, 2, 2), pad=1)


def test_depthwise_channels_around_a_panel(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for channels, multiplier in itertools.product(around(lanes, 2 * lanes, 4 * lanes), (1, 3)):
        shapes = (1, channels, 5, 4), (channels * multiplier, 1, 3, 3)
        check_convolution("row.depthwise", dtype, *shapes, num_group=channels, pad=channels % 2)


def test_adder_around_its_tile(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for pixels, filters in itertools.product(range(1, 10), around(2 * lanes)):
        check_operator(
            "Adder", "row.direct", dtype, (1, 3, pixels), (filters, 3, 3), (filters,), pad=1
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("stride", "pad", "groups"), [(1, 1, 1), (2, 0, 2), (3, 2, 1)])
def test_adders_gradient_counts_signs_and_ties(dtype, layout, stride, pad, groups):
    params = {"stride": stride, "pad": pad, "num_group": groups, "layout": layout}
    shapes = (2, 19 * groups, 20, 17), (17 * groups, 19, 3, 2)
    data, weight = small_integers(*shapes, dtype=dtype, layout=layout)
    [grad] = small_integers(opreg.infer("Adder", data, weight, **params).output.shape, dtype=dtype)
    with opreg.config(num_threads=3):
        for helper in ("AdderBackwardData", "AdderBackwardWeight"):
            assert opreg.explain(helper, grad, data, weight, **params).chosen == "numba.direct"
        found = opreg.backward("Adder", grad, data, weight, **params)
    expected = opreg.backward("Adder", grad, data, weight, backend="numpy", **params)
    for name in ("data", "weight"):
        np.testing.assert_array_equal(found[name], expected[name])
