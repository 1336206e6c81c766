"""Narrow kernels get cases, at their boundaries too, and right kernels pass."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opreg
from opreg import when
from opreg.testing import check, check_case


def recording(plug, *requires):
    """Install a right kernel, and return the list of the problems that reach it."""
    seen = []

    def create_op(problem):
        seen.append(problem)
        return lambda *xs: opreg.invoke("Convolution", *xs, backend="numpy", **problem.params)

    plug(opreg.Kernel("mine.narrow", "Convolution", create_op, requires=requires))
    return seen


def test_a_short_right_plugin_passes(plug):
    def create_op(problem):
        p, rank = problem.params, len(problem.params.kernel)

        def compute(data, weight, bias=None):
            data = np.pad(data, [(0, 0), (0, 0), *np.maximum(p.pad, 0)])
            data = data[..., *(slice(max(-a, 0), min(b, 0) or None) for a, b in p.pad)]
            windows = sliding_window_view(data, p.kernel, tuple(range(2, 2 + rank)))
            windows = windows[:, :, *(slice(None, None, step) for step in p.stride)]
            y = np.tensordot(windows, weight, ([1, *range(-rank, 0)], [1, *range(-rank, 0)]))
            return np.moveaxis(y if bias is None else y + bias, -1, 1)

        return compute

    requires = [when.dtype("float32"), when.dilate(1), when.num_group(1)]
    plug(opreg.Kernel("mine.direct", "Convolution", create_op, requires=requires))
    check("mine")


def test_a_narrow_kernel_is_run_on_its_boundary(plug):
    seen = recording(
        plug,
        when.kernel((5, 5)),
        when.stride(2),
        when.dtype("float64"),
        when.layout("channels_last"),
        when.group_channels(min=32),
        when.activation(),
    )
    check("mine.narrow", cases=8)
    channels = {problem.inputs["weight"].shape[-1] for problem in seen}
    assert min(channels) == 32 < max(channels)
    assert {problem.params.activation for problem in seen} == {None, "relu", "relu6"}


def test_both_arms_of_the_nnpack_rule_are_drawn(plug):
    seen = recording(
        plug,
        when.rank(2) & when.dilate(1) & when.dtype("float32") & when.num_group(1),
        when.no_bias(False),
        when.batch(1) | when.stride(1),
    )
    check("mine")
    assert any(p.output.shape[0] > 1 for p in seen)
    assert any(p.params.stride != (1, 1) for p in seen)


@pytest.mark.parametrize(
    "condition",
    [
        when.that("a width of 8 or 16", lambda p: p.inputs["data"].shape[-1] in (8, 16)),
        when.kernel((11, 11)) & when.group_channels(min=128),
        when.accuracy("strict") & ~when.pad(0),
    ],
    ids=str,
)
def test_cases_are_found_for(plug, condition):
    seen = recording(plug, condition)
    check("mine", cases=2)
    assert seen


def test_a_kernel_with_no_case_fails(plug):
    recording(plug, when.that("a blue moon", lambda _: False))
    with pytest.raises(AssertionError, match=r"no case could be drawn\n.*needs a blue moon"):
        check("mine")


@pytest.mark.parametrize(
    ("backend", "options"),
    [("numpy", {}), ("scipy", {"seed": 3}), ("numba.direct", {"operator": "Convolution"})],
)
def test_a_built_in_backend_passes(backend, options):
    check(backend, cases=2, **options)


def test_the_fft_passes_with_a_stride_past_its_window_and_channels_beyond_the_workspace():
    shapes = {"data": (1, 300, 1, 1, 3), "weight": (4, 150, 1, 1, 1), "bias": (4,)}
    params = {"stride": 2, "pad": (0, 1, 1), "num_group": 2, "workspace": 0.01}
    check_case("scipy.fft", "Convolution", shapes, params=params, dtype="complex128")


@pytest.mark.parametrize(
    ("backend", "options", "message"),
    [
        ("nunpy", {}, "did you mean 'numpy'"),
        ("scipy", {"operator": "Adder"}, "scipy has no kernel for Adder"),
        ("numpy", {"cases": 0}, "cases must be at least 1"),
    ],
)
def test_a_request_that_would_check_nothing_is_refused(backend, options, message):
    with pytest.raises(opreg.OpregError, match=message):
        check(backend, **options)


def test_a_case_that_the_kernel_refuses_does_not_pass():
    with pytest.raises(opreg.NoKernelError, match="cannot run"):
        check_case("scipy.fft", "Convolution", {"data": (1, 1, 4), "weight": (1, 1, 2)}, dtype=int)
