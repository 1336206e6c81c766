"""Signals of similar lengths, which share one search and one set of tables."""

import random

import numpy as np
import pytest
from conv_cases import assert_close, random_arrays
from tile_cases import LAYOUTS, operands_for

import opreg
from opreg import when
from opreg.testing import reference
from opreg_numba._select import lengths
from opreg_numba._select.planner import Planner

REFERENCES = {"Convolution": reference.convolution, "Deconvolution": reference.deconvolution}


@pytest.fixture
def searches(monkeypatch):
    """List the output of each problem that an Op is built for from nothing."""
    built, make = [], Planner.op
    monkeypatch.setattr(
        Planner, "op", lambda self, name: built.append(self._problem.output) or make(self, name)
    )
    lengths._classes.clear()
    return built


def drawn_layer(draw, operator, kernel):
    groups, channels, filters = draw([1, 1, 2]), draw([1, 1, 3, 16]), draw([1, 2, 16])
    if kernel == "depthwise":
        groups, channels, filters = draw([5, 16]), 1, 1
    taps = draw([3, 4, 7] if "winograd" in kernel else [1, 1, 3, 4, 31])
    stride = 1 if (operator, kernel) == ("Deconvolution", "rows") else draw([1, 1, 2])
    params = {
        "num_group": groups,
        "stride": stride,
        "dilate": draw([1, 1, 3]) if stride == 1 and taps < 31 else 1,
        "pad": (draw([(0, 0), (0, 0), (0, 1), (2, 3), (0, -1)]),),
        "layout": draw(LAYOUTS),
    }
    is_forward = operator == "Convolution"
    weight = (groups * filters, channels) if is_forward else (groups * channels, filters)
    return groups * channels, (*weight, taps), params


@pytest.mark.parametrize("kernel", ["direct", "depthwise", "rows", "winograd2"])
@pytest.mark.parametrize("operator", REFERENCES)
def test_a_shortened_job_gives_the_reference_result(operator, kernel):
    draw = random.Random(0).choice
    for _ in range(25):
        channels, weight, params = drawn_layer(draw, operator, kernel)
        batch, longest = draw([1, 1, 3]), draw([96, 256, 2048])
        for length in (longest, draw(range(longest * 3 // 4, longest)), longest * 3 // 4 + 1):
            shapes = (batch, channels, length), weight
            arrays = operands_for(kernel, *shapes, dtype="float32", layout=params["layout"])
            normal = opreg.infer(operator, *arrays, **params).params
            expected = REFERENCES[operator](*arrays, **normal)
            residual = draw([None, np.flip(expected).astype(np.float32)])
            with opreg.config(backend=f"numba.{kernel}", num_threads=draw([1, 2])):
                layer = opreg.bind(operator, weight=arrays[1], **params)
                unbound = opreg.invoke(operator, *arrays, residual=residual, **params)
            result = layer(arrays[0], residual=residual)
            assert_close(unbound, result, f"{length} by {weight}, {params}")
            expected = expected if residual is None else expected + residual
            assert_close(result, expected, f"{batch, channels, length} by {weight}, {params}")


@pytest.mark.parametrize("odd_samples", [[70], range(0, 200, 7)], ids=["one", "many"])
def test_a_shortened_transform_redoes_its_doubtful_outputs(odd_samples):
    data, weight = random_arrays((2, 16, 203), (16, 16, 3))
    data[1, 3, odd_samples] = np.nan
    result = opreg.invoke("Convolution", data, weight, pad=1, backend="numba.winograd2")
    np.testing.assert_allclose(result, reference.convolution(data, weight, pad=1), atol=1e-3)


def test_new_lengths_build_no_new_tables(searches):
    with opreg.bind("Convolution", weight=np.ones((1, 1, 31), np.float32), pad=15) as smooth:
        for length in range(4500, 5500, 50):
            assert smooth(np.ones((1, 1, length), np.float32))[0, 0, 20:-20].min() == 31
    assert [spec.shape for spec in searches] == [(1, 1, 8192)]


def test_a_result_does_not_depend_on_the_calls_before(searches):
    rng = np.random.default_rng(0)
    data, weight = rng.standard_normal((1, 32, 380), "f"), rng.standard_normal((32, 32, 5), "f")

    def last_result(*sizes):
        lengths._classes.clear()
        with opreg.bind("Convolution", weight=weight) as layer, opreg.trace() as calls:
            return [layer(data[..., :size]) for size in sizes][-1], calls[-1].kernel

    alone, after_others = last_result(301), last_result(380, 260, 40, 301)
    np.testing.assert_array_equal(alone[0], after_others[0])
    told = opreg.explain("Convolution", (1, 32, 301), weight, constants=["weight"]).chosen
    assert alone[1] == after_others[1] == told


def test_a_plugins_condition_is_asked_at_each_length(plug):
    is_odd = when.that("an odd length", lambda problem: problem.output.shape[2] % 2)
    kernel = opreg.Kernel(
        "guest.odd",
        "Convolution",
        lambda problem: lambda *_: np.zeros(problem.output.shape, np.float32),
        priority=100,
        requires=[when.dtype("float32"), is_odd & when.stride(1), when.batch(1)],
    )
    plug(kernel)
    for batch, length in [(1, 101), (1, 102), (1, 104), (1, 105), (2, 105), (1, 107)]:
        chosen = opreg.explain("Convolution", (batch, 1, length), (1, 1, 3)).chosen
        assert (chosen == "guest.odd") == (batch == 1 and length % 2 == 1)
