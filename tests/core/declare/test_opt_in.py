"""Inputs, parameters and values that an operator gains later reach only kernels that name them."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opreg
from opreg import Input, Kernel, Param, when

DATA, BIAS, RESIDUAL = np.array([-2.0, 3.0]), np.array([10.0, 20.0]), np.array([100.0, 200.0])
CURVES = {None: lambda x: x, "abs": np.abs, "square": np.square}


def total(data, bias=None, residual=None, *, curve, gain=1):
    return gain * CURVES[curve](data + sum(each for each in (bias, residual) if each is not None))


def first_release(data, bias=0, *, curve):
    return {None: lambda x: x, "abs": np.abs}[curve](data + bias)


CURVE = Param("curve", str, "Applied last.", choices=("abs",), aliases=("shape",), opt_in=True)
FIRST = opreg.Operator(
    "Total",
    "Add up the inputs.",
    [Input("data", "Values."), Input("bias", "More.", optional=True)],
    [CURVE],
    lambda inputs, params: inputs["data"],
    gradient=lambda context: dict.fromkeys(context.wrt, context.grad),
    reference=first_release,
)
SECOND = replace(
    FIRST,
    inputs=[*FIRST.inputs, Input("residual", "Yet more.", optional=True, opt_in=True)],
    params=[
        replace(CURVE, choices=("abs", "square"), opt_in_values=("square",)),
        Param("gain", int, "Scales the result.", default=1, added_later=True),
    ],
    reference=total,
)


def kernel(name, function, *requires, priority=0):
    def create_op(problem):
        return lambda *inputs: function(*inputs, **problem.params)

    return Kernel(name, "Total", create_op, requires=requires, priority=priority)


OLD = kernel("old.total", first_release, when.curve(), priority=9)
NEW = kernel("new.total", total, when.curve() | when.shape("SQUARE"), when.residual(), when.gain())


@pytest.mark.parametrize(
    ("arguments", "objection"),
    [
        ({"residual": RESIDUAL}, "takes no residual"),
        ({"curve": "square"}, "does not name curve square"),
        ({"gain": 2}, "needs gain 1, got 2"),
    ],
)
def test_an_older_kernel_never_gets_an_addition(plug, arguments, objection):
    plug(SECOND, OLD, NEW)
    assert_array_equal(
        opreg.invoke("Total", DATA, **arguments), total(DATA, **{"curve": None} | arguments)
    )
    with pytest.raises(opreg.NoKernelError, match=f"old.total {objection}"):
        opreg.invoke("Total", DATA, backend="old", **arguments)


def test_an_older_kernel_still_gets_what_it_got(plug):
    plug(SECOND, OLD, NEW)
    with opreg.trace() as calls:
        result = opreg.invoke("Total", DATA, BIAS, None, curve="abs", gain=1)
    assert_array_equal(result, [8, 23])
    assert calls[0].kernel == "old.total"
    assert (calls[0].problem.params.gain, calls[0].problem.params["gain"]) == (1, 1)


def test_ruling_out_one_value_does_not_opt_in_to_another(plug):
    plug(SECOND, kernel("old.total", first_release, ~when.curve("abs")))
    assert opreg.explain("Total", DATA, curve="square").chosen is None


@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize("bias", [BIAS, None])
def test_a_condition_tests_whether_an_input_is_there(plug, wanted, bias):
    plug(SECOND, kernel("new.total", total, when.bias(wanted)))
    assert bool(opreg.explain("Total", DATA, bias).chosen) == (wanted == (bias is not None))


def test_an_absent_input_before_a_present_one_is_none(plug):
    plug(SECOND, OLD, NEW)
    by_call, by_constant = opreg.bind("Total"), opreg.bind("Total", residual=RESIDUAL)
    for _ in range(2):  # the second round finds the cached plans
        assert_array_equal(by_call(DATA, BIAS), DATA + BIAS)
        assert_array_equal(by_constant(DATA, BIAS), DATA + BIAS + RESIDUAL)
        results = [
            opreg.invoke("Total", DATA, None, RESIDUAL),
            opreg.nd.Total(DATA, residual=RESIDUAL),
            by_call(DATA, residual=RESIDUAL),
            by_constant(DATA),
        ]
        assert_array_equal(results, [DATA + RESIDUAL] * 4)
    assert list(opreg.backward("Total", BIAS, DATA, residual=RESIDUAL)) == ["data", "residual"]
    rows = opreg.compare("Total", (2,), residual=(2,), constants="residual")
    assert [(row.kernel, row.ok) for row in rows] == [("new.total", True)]


def test_what_was_stored_before_the_additions_still_applies(plug, store):
    spare = kernel("spare.total", first_release, when.curve(), priority=-1)
    first = type("First", (), {"opreg_operators": opreg.hookimpl(lambda: [FIRST])})
    only = type("Only", (), {"opreg_kernels": opreg.hookimpl(lambda: [spare])})
    opreg.register(first), opreg.register(only)
    try:
        opreg.tune("Total", DATA, curve="abs")
        stored = pickle.dumps((opreg.infer("Total", DATA), opreg.bind("Total", bias=BIAS)))
    finally:
        opreg.unregister(only), opreg.unregister(first)
    plug(replace(SECOND, reference=first_release), OLD, spare)
    problem, bound = pickle.loads(stored)
    assert {problem} == {opreg.infer("Total", DATA)} != {opreg.infer("Total", DATA, gain=2)}
    assert problem.params.gain == pickle.loads(pickle.dumps(problem.params)).gain == 1
    assert_array_equal(bound(DATA), DATA + BIAS)
    assert opreg.explain("Total", DATA, curve="abs").chosen == "spare.total"
    assert [row.ok for row in opreg.compare("Total", DATA)] == [True, True]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Input("extra", "More.", opt_in=True), "must be optional"),
        (lambda: replace(CURVE, opt_in_values=("cube",)), "'cube' must be one of its choices"),
        (lambda: replace(CURVE, default="abs", opt_in_values=("abs",)), "not its default"),
    ],
)
def test_a_faulty_opt_in_is_refused(declare, message):
    with pytest.raises(opreg.PluginError, match=message):
        declare()


def test_an_input_is_tested_by_true_or_false(plug):
    with pytest.raises(opreg.PluginError, match="takes True or False"):
        plug(SECOND, kernel("new.total", total, when.bias("float32")))
