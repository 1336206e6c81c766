"""An operator that declares a reference needs nothing else to be checked."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import opreg
from opreg import Input, Param
from opreg._cli import app
from opreg.testing import check


def infer(inputs, params):
    data = inputs["data"]
    if len(data.shape) != 3 or data.shape[2] < params["window"]:
        raise opreg.ShapeError("needs (batch, channels, length), with room for a window")
    if inputs["gain"].shape != data.shape[1:2]:
        raise opreg.ShapeError("needs a gain for each channel")
    return opreg.TensorSpec((*data.shape[:2], data.shape[2] - params["window"] + 1), data.dtype)


def reference(data, gain, *, window, mode):
    windows = np.lib.stride_tricks.sliding_window_view(data, window, axis=2)
    return getattr(windows, mode)(axis=-1) * gain[:, None]


ROLLING = opreg.Operator(
    "Rolling",
    "Reduce each window, and scale each channel.",
    [Input("data", "The signals."), Input("gain", "One factor for each channel.")],
    [
        Param("window", int, "Its length.", minimum=1, default=1),
        Param("mode", str, "The reduction.", choices=("max", "mean"), default="max"),
    ],
    infer,
    reference=reference,
)


def rolling(reductions):
    def create_op(problem):
        length, (window, mode) = problem.output.shape[2], problem.params.values()

        def compute(data, gain):
            taps = [data[..., tap : tap + length].astype(float) for tap in range(window)]
            return (reductions[mode](taps, axis=0) * gain[:, None]).astype(data.dtype)

        return compute

    return opreg.Kernel("mine.rolling", "Rolling", create_op)


def test_a_right_kernel_passes(plug):
    plug(rolling({"max": np.max, "mean": np.mean}), ROLLING)
    result = CliRunner().invoke(app, ["check", "mine"])
    assert result.exit_code == 0, result.output
    assert result.output.startswith("ok    mine.rolling on Rolling: ")
    assert result.output.endswith("1 passed, 0 failed (seed 0)\n")


def test_a_fault_in_one_mode_is_named(plug):
    plug(rolling({"max": np.max, "mean": np.sum}), ROLLING)
    result = CliRunner().invoke(app, ["check", "mine", "--json", "--seed", "3"])
    assert result.exit_code == 1
    failure = json.loads(result.stdout)["kernels"][0]["failure"]
    assert failure["matters"] == {"window": 2, "mode": "mean"}
    with pytest.raises(AssertionError, match="outputs are wrong"):
        exec(failure["snippet"], {})


def test_a_hidden_operator_with_a_reference_is_checked_too(plug):
    right, wrong = rolling({"max": np.max, "mean": np.mean}), rolling({})
    hidden = replace(ROLLING, name="_Rolling")
    plug(right, replace(wrong, operator="_Rolling"), ROLLING, hidden)
    with pytest.raises(AssertionError, match=r"FAIL  mine\.rolling on _Rolling"):
        check("mine", cases=2)


def test_an_operator_without_a_reference_cannot_pass(plug):
    plug(rolling({}), replace(ROLLING, reference=None))
    with pytest.raises(AssertionError, match="no reference"):
        check("mine")
