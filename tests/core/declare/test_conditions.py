"""Conditions decide, print themselves, and say what they found."""

import numpy as np
import pytest

import opreg
from opreg import when

DATA, WEIGHT, BIAS = (2, 4, 8, 8), (6, 4, 3, 3), (6,)

NNPACK = [
    when.rank(2),
    when.dilate(1),
    when.dtype("float32"),
    when.num_group(1),
    when.no_bias(False),
    when.batch(1) | when.stride(1),
]


@pytest.fixture
def judge(plug):
    """Return how a kernel with these requirements stands with a Convolution."""

    def candidate(requires, *inputs, **params):
        plug(opreg.Kernel("mine.direct", "Convolution", print, priority=200, requires=requires))
        explanation = opreg.explain("Convolution", *(inputs or (DATA, WEIGHT)), **params)
        return explanation.chosen == "mine.direct", explanation.candidates[0].reason

    return candidate


@pytest.mark.parametrize(
    ("inputs", "params", "objection"),
    [
        ((DATA, WEIGHT, BIAS), {}, None),
        (((1, 4, 8, 8), WEIGHT, BIAS), {"stride": 2}, None),
        (
            (DATA, WEIGHT, BIAS),
            {"stride": (1, 2)},
            "needs batch 1 or stride 1, got batch 2, stride (1, 2)",
        ),
        ((DATA, WEIGHT, BIAS), {"dilate": 2}, "needs dilate (1, 1), got (2, 2)"),
        ((DATA, WEIGHT), {}, "needs no_bias False, got True"),
        ((DATA, (6, 2, 3, 3), BIAS), {"groups": 2}, "needs num_group 1, got 2"),
        (((2, 4, 8), (6, 4, 3), BIAS), {}, "needs rank 2, got 1"),
        ((np.ones(DATA), WEIGHT, BIAS), {}, "needs dtype float32, got float64"),
    ],
)
def test_mxnets_nnpack_rule(judge, inputs, params, objection):
    is_chosen, reason = judge(NNPACK, *inputs, **params)
    assert is_chosen == (objection is None)
    assert is_chosen or reason.partition("; can run by")[0] == objection


@pytest.mark.parametrize(
    ("condition", "params", "holds"),
    [
        (when.stride(max=2), {"stride": (1, 2)}, True),
        (when.stride(max=2), {"stride": (1, 3)}, False),
        (when.stride(min=2), {"stride": 2}, True),
        (when.stride(min=2), {"stride": (1, 2)}, False),
        (when.stride(1, 2), {"stride": (2, 1)}, True),
        (when.stride((1, 2)), {"stride": (2, 1)}, False),
        (when.kernel("(3, 3)"), {}, True),
        (when.pad(1), {"pad": "same"}, True),
        (when.pad(1), {"pad": ((1, 1), (1, 0))}, False),
        (when.dilation(2), {"dilate": 2}, True),
        (when.dtype(np.float32), {}, True),
        (~when.stride(1), {}, False),
        (~when.stride(1), {"stride": (1, 2)}, True),
        (when.stride(1) & when.dilate(1), {"dilate": 2}, False),
    ],
    ids=str,
)
def test_a_condition_holds_on_one_side_of_its_boundary(judge, condition, params, holds):
    assert judge([condition], **params)[0] == holds


def test_a_function_is_a_condition(judge):
    odd = when.that("an odd width", lambda p: p.output.shape[-1] % 2, lambda p: p.output.shape[-1])
    assert judge([odd]) == (False, "needs an odd width, got 6")


def test_a_condition_that_raises_names_its_kernel(judge):
    with pytest.raises(opreg.PluginError, match=r"'luck' of kernel mine\.direct raised Zero"):
        judge([when.that("luck", lambda problem: 1 / 0)])


def test_conditions_print_themselves():
    condition = (when.batch(1) | when.stride(min=1, max=2)) & ~when.dtype(np.float16)
    assert str(condition) == "(batch 1 or stride from 1 to 2) and not (dtype float16)"


def test_pythons_own_or_is_refused():
    with pytest.raises(TypeError, match="combine conditions with &"):
        _ = when.batch(1) or when.stride(1)


def test_a_misspelt_condition_is_refused_at_registration(judge):
    with pytest.raises(opreg.PluginError, match=r"mine\.direct.*did you mean 'stride'"):
        judge([when.strides(1)])


@pytest.mark.parametrize("opts_in", [False, True])
@pytest.mark.parametrize(
    ("name", "value"),
    [("layout", "NHWC"), ("pad_mode", "reflect"), ("data_dilate", 2)],
)
def test_opt_in_parameters_are_hidden_unless_named(judge, name, value, opts_in):
    requires = [getattr(when, name)()] if opts_in else []
    is_chosen, reason = judge(requires, (1, 3, 3, 3), (2, 3, 3, 3), pad=1, **{name: value})
    assert is_chosen == opts_in
    assert opts_in or f"needs {name}" in reason


@pytest.mark.parametrize(
    ("pad", "holds"), [("same", True), (((1, 2),), True), ("same_lower", False), (0, False)]
)
def test_a_word_holds_for_the_numbers_that_it_stands_for(plug, pad, holds):
    plug(opreg.Kernel("mine.k", "Convolution", print, priority=200, requires=[when.pad("same")]))
    assert (opreg.explain("Convolution", (1, 1, 8), (1, 1, 4), pad=pad).chosen == "mine.k") == holds
