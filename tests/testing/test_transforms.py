"""A transform that breaks a rule for accuracy fails if it is built in, and else gets a warning."""

import json
import textwrap

import numpy as np
import pytest
from typer.testing import CliRunner

import opreg
from opreg import when
from opreg._cli import app
from opreg.extend import registry
from opreg.testing import check, check_case


def spreading(operator, where=lambda problem: True, *requires):
    """Make a kernel that errs as a transform does: in proportion to the largest input."""

    def create_op(problem):
        def compute(data, *others):
            result = opreg.invoke(operator, data, *others, backend="numpy", **problem.params)
            data = others[0] if operator == "ConvolutionBackwardWeight" else data
            largest = np.abs(data[np.isfinite(data)]).max(initial=0)
            return result + np.finfo(data.dtype).eps * largest if where(problem) else result

        return compute

    needs = [when.dtype("float32", "float64"), when.layout(), *requires]
    return opreg.Kernel("mine.fft", operator, create_op, requires=needs, transform=True)


@pytest.mark.parametrize(
    "operator",
    ["Convolution", "Deconvolution", "ConvolutionBackwardData", "ConvolutionBackwardWeight"],
)
def test_a_plugin_passes_with_a_warning_that_its_snippet_repeats(plug, operator):
    plug(spreading(operator))
    with pytest.warns(UserWarning, match="warning: local error") as caught:
        check("mine", cases=1)
    first_warning = str(caught[0].message).split("warning: ")[1]
    with pytest.warns(UserWarning, match="has spread|are rounded|has moved") as again:
        exec(textwrap.dedent(first_warning.partition("to reproduce:\n")[2]), {})
    assert "has spread" in str(again[0].message)


@pytest.mark.parametrize(
    "where",
    [
        lambda p: p.constants and p.params.layout == "channels_last" and p.output.dtype == "f8",
        lambda p: (
            not p.constants and p.params.layout == "channels_first" and p.output.dtype == "f4"
        ),
    ],
)
def test_the_report_warns_of_a_fault_in_one_corner(plug, where):
    plug(spreading("Convolution", where, when.kernel((3, 3))))
    result = CliRunner().invoke(app, ["check", "mine", "--cases", "1", "--json"])
    assert result.exit_code == 0
    (outcome,) = json.loads(result.stdout)["kernels"]
    assert [warning["check"] for warning in outcome["warnings"]] == [
        "local error",
        "exact sums",
        "masks",
    ]


@pytest.mark.filterwarnings("error")
def test_local_error_gets_no_warning(plug):
    plug(spreading("Convolution", lambda problem: False))
    check("mine", cases=2)


def test_a_built_in_kernel_fails(plug, monkeypatch):
    plug(spreading("Convolution"))
    monkeypatch.setattr(type(registry()), "is_builtin", lambda *_: True)
    with pytest.raises(AssertionError, match="local error\nwith a fill value of 1e20"):
        check_case("mine.fft", "Convolution", {"data": (1, 2, 30), "weight": (2, 2, 3)})


def nudge_whole_sums(data, weight, result):
    return np.nextafter(result, 0) if np.array_equal(weight, weight.round()) else result


def nudge_beside_a_huge_value(data, weight, result):
    return np.nextafter(result, 0) if 1e19 < abs(data).max() < np.inf else result


@pytest.mark.parametrize(
    ("nudge", "complaint"),
    [
        (nudge_whole_sums, "exact sums\nwith whole numbers"),
        (nudge_beside_a_huge_value, "masks\nwith"),
    ],
)
def test_one_wrong_bit_is_noticed(plug, monkeypatch, nudge, complaint):
    def create_op(problem):
        return lambda *arrays: nudge(*arrays, opreg.invoke("Convolution", *arrays, backend="numpy"))

    plug(opreg.Kernel("mine.fft", "Convolution", create_op, transform=True))
    monkeypatch.setattr(type(registry()), "is_builtin", lambda *_: True)
    with pytest.raises(AssertionError, match=complaint):
        check_case("mine.fft", "Convolution", {"data": (1, 2, 30), "weight": (2, 2, 3)})


def test_the_transforms_that_come_with_opreg_count_as_built_in(plug):
    plug(spreading("Convolution"))
    transforms = [kernel for kernel in opreg.kernels("Convolution") if kernel.transform]
    foreign = [k.name for k in transforms if not registry().is_builtin(k)]
    assert foreign == ["mine.fft"]
