"""The cost model, on layers where one kind of kernel is far ahead."""

import dataclasses
import itertools
import random

import pytest

import opreg
from opreg.sizes import typical
from opreg_numba._conv.algorithms import ALGORITHMS
from opreg_numba._select.planner import Planner

BOUND = {"constants": ("weight",)}


@pytest.fixture(autouse=True)
def on_every_row(cpu):
    with opreg.config(backend="row", num_threads=2):
        yield


@pytest.mark.parametrize(
    ("data", "weight", "params", "kind"),
    [
        ((2, 96, 40, 40), (96, 96, 3, 3), BOUND, "row.winograd"),
        ((2, 16, 40, 40), (96, 16, 1, 1), BOUND, "row.pointwise"),
        ((1, 48, 64, 64), (48, 1, 3, 3), {"num_group": 48}, "row.rows"),
        ((1, 64, 64, 48), (48, 3, 3, 1), {"groups": 0, "pad": 1, "layout": "NHWC"}, "row.strips"),
        ((1, 1, 300, 400), (1, 1, 7, 7), {}, "row.rows"),
        ((1, 1, 100_000), (1, 1, 16), {}, "row.rows"),
        ((1, 2, 6, 6), (2, 2, 3, 3), {}, ("row.direct", "row.rows")),
    ],
)
def test_the_default(data, weight, params, kind):
    assert opreg.explain("Convolution", data, weight, **params).chosen.startswith(kind)


@pytest.mark.parametrize(
    ("weight", "sums_in_floats"),
    [((32, 3, 3, 3), False), ((16, 1, 3, 3), False), ((3, 64, 3, 3), False), ((1, 1, 5, 5), True)],
)
def test_bytes_become_floats_only_for_short_sums_of_few_filters(weight, sums_in_floats):
    data = opreg.TensorSpec((1, weight[1], 112, 112), "uint8")
    found = opreg.explain("IntegerConvolution", data, opreg.TensorSpec(weight, "int8"), **BOUND)
    assert ("sum in floats" in found.rewrites) == sums_in_floats


@pytest.mark.parametrize(("channels", "kernel"), [(1, "row.direct"), (64, "row.strips")])
def test_the_default_for_an_unbound_depthwise_layer_of_bytes(channels, kernel):
    data = opreg.TensorSpec((1, 14, 14, channels), "uint8")
    weight = opreg.TensorSpec((channels, 3, 3, 1), "int8")
    scaling = opreg.TensorSpec((), "float32"), opreg.TensorSpec((), "uint8")
    inputs = data, *scaling, weight, scaling[0], opreg.TensorSpec((), "int8"), *scaling
    found = opreg.explain("QuantizedConvolution", *inputs, num_group=channels, layout="NHWC")
    assert found.chosen == kernel


def test_transforming_the_weights_counts_only_when_they_are_not_bound():
    shapes = (1, 128, 6, 6), (128, 128, 3, 3)
    tiles = [opreg.explain("Convolution", *shapes, **params).chosen for params in ({}, BOUND)]
    assert "winograd" in tiles[1]
    assert tiles[0] != tiles[1]


@pytest.mark.parametrize("length", [100, 800, 20_000])
def test_the_tile_that_rounds_most_is_not_taken_for_a_small_gain(length):
    explanation = opreg.explain("Convolution", (1, 192, length), (768, 192, 3), **BOUND)
    assert explanation.chosen in ("row.winograd4", "row.winograd5", "row.winograd6")


def test_no_lower_bound_is_above_its_estimate(cpu):
    """Dispatch would bid the bound, or pass over the fastest kernel."""
    pick = random.Random(0).choice
    for _ in range(60):
        operator, groups = pick(["Convolution", "Deconvolution"]), pick([1, 1, 12])
        channels, filters = groups * pick([1, 3, 64]), groups * pick([1, 8, 40])
        layout, sizes = pick(["NCHW", "NHWC"]), (pick([5, 56]), pick([9, 100]))
        shape = (1, channels, *sizes) if layout == "NCHW" else (1, *sizes, channels)
        params = {"kernel": pick([1, 1, 3]), "stride": pick([1, 2]), "num_filter": filters}
        data = opreg.TensorSpec(shape, "float32")
        problem = opreg.infer(operator, data, num_group=groups, layout=layout, **params)
        planner = Planner(dataclasses.replace(problem, constants=pick([(), ("weight",)])), cpu)
        for name in itertools.filterfalse(planner.why_unsupported, ALGORITHMS[operator]):
            assert planner.least_cycles(name) <= planner.cycles(name), (name, problem)


def test_strict_accuracy_takes_the_best_of_the_rest():
    with opreg.config(accuracy="strict"):
        explanation = opreg.explain("Convolution", (2, 96, 40, 40), (96, 96, 3, 3))
    assert explanation.chosen == "row.direct"
    assert not any(row.eligible for row in explanation.candidates if "winograd" in row.kernel)


def test_a_kernel_that_is_passed_over_names_the_faster_one():
    explanation = opreg.explain("Convolution", (1, 1, 300, 400), (1, 1, 7, 7))
    [direct] = [row for row in explanation.candidates if row.kernel == "row.direct"]
    assert direct.eligible
    assert "times that of row.rows" in direct.reason


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("operator", ["Convolution", "Deconvolution", "ConvolutionBackwardWeight"])
def test_no_kernel_that_was_ruled_out_unplanned_is_cheaper(operator, layout):
    def shape(outer, channels, sizes):
        return (outer, *sizes, channels) if layout == "channels_last" else (outer, channels, *sizes)

    draw = random.Random(0).choice
    for _ in range(10):
        rank, channels, filters = draw([1, 2]), draw([3, 8, 64]), draw([3, 32, 64])
        kernel, sizes = [draw([2, 3, 5, 7])] * rank, [draw([20, 90, 500])] * rank
        params = {"stride": draw([1, 1, 2]), "layout": layout, "workspace": 10**6}
        data, weight = shape(2, channels, sizes), shape(filters, channels, kernel)
        result = opreg.infer("Convolution", data, weight, **params).output.shape
        inputs = {
            "Convolution": {"data": data, "weight": weight},
            "Deconvolution": {"data": result, "weight": weight},
            "ConvolutionBackwardWeight": {"grad": result, "data": data, "kernel": kernel},
        }
        found = opreg.explain(operator, **inputs[operator], **params)
        own = [kernel for kernel in opreg.kernels(operator) if kernel.backend == "row"]
        able = {row.kernel for row in found.candidates if row.eligible and not row.rewrites}
        usual = typical(found.problem)
        bids = {each.name: each.estimate(usual) for each in own if each.name in able}
        assert bids[found.chosen] == min(bids.values()), found.problem
