"""A plugin's own operator has no guide. Its faults are still caught, and its quirks are not."""

import textwrap

import numpy as np
import pytest

import opreg
from opreg import Input, Param, TensorSpec, when
from opreg.testing import check


def infer_dense(inputs, params):
    data, weight = inputs["data"].shape, inputs["weight"].shape
    if len(data) != 2 or len(weight) != 2 or data[1] != weight[1]:
        raise opreg.ShapeError("needs (samples, features) and (units, features)")
    return TensorSpec((data[0], weight[0]), inputs["data"].dtype)


def dense(data, weight, *, gain):
    return gain * (data @ weight.T)


def dense_rule(**changes):
    def rule(context):
        g, gain = context.grad, context.problem.params.gain
        x, w = context.inputs.values()
        found = {"data": gain * g @ w, "weight": gain * g.T @ x}
        return found | {name: change(g, x, w, gain) for name, change in changes.items()}

    return rule


@pytest.fixture
def check_dense(plug):
    def run(compute=dense, **changes):
        inputs = [Input("data", "The samples."), Input("weight", "The units.")]
        params = [Param("gain", float, "Scales the result.", default=1.0)]
        rule = dense_rule(**changes)
        kernel = opreg.Kernel(
            "mine.dense",
            "Dense",
            lambda problem: lambda *arrays: compute(*arrays, **problem.params),
            requires=[when.dtype("float32")],
        )
        declared = opreg.Operator("Dense", "Mix.", inputs, params, infer_dense, rule, dense)
        plug(kernel, declared)
        check("mine", cases=4)

    return run


@pytest.fixture
def check_map(plug):
    """Check an operator of one input, whose rule is `rule(grad, data)`."""

    def run(function, rule, dtype="float64", **options):
        declared = opreg.Operator(
            "Map",
            "Apply a function.",
            [Input("data", "The values.")],
            [],
            lambda inputs, params: inputs["data"],
            lambda context: {"data": rule(context.grad, context.inputs["data"])},
            function,
            **options,
        )
        kernel = opreg.Kernel(
            "mine.map",
            "Map",
            lambda _: lambda x: function(x.astype(np.result_type(x, float))).astype(dtype),
            requires=[when.dtype(dtype)],
        )
        plug(kernel, declared)
        check("mine", cases=4)

    return run


def first(array, count, axis):
    """Zero all but the first `count` items along an axis."""
    return array * (np.indices(array.shape)[axis] < count).astype(array.dtype)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True, initial=0))
    return powers / powers.sum(-1, keepdims=True)


def test_a_right_operator_passes(check_dense):
    check_dense()


SPOILT_KERNELS = {
    "32 samples": lambda x, w, gain: dense(first(x, 32, 0), w, gain=gain),
    "256 samples": lambda x, w, gain: dense(first(x, 256, 0), w, gain=gain),
    "256 features": lambda x, w, gain: dense(first(x, 256, 1), w, gain=gain),
    "256 units": lambda x, w, gain: dense(x, first(w, 256, 0), gain=gain),
}


@pytest.mark.parametrize("limit", SPOILT_KERNELS)
def test_a_kernel_is_caught_that_stops_after(check_dense, limit):
    with pytest.raises(AssertionError, match=r"FAIL  mine\.dense on Dense: values"):
        check_dense(SPOILT_KERNELS[limit])


SPOILT_RULES = {
    "forgets a parameter": ("data", lambda g, x, w, gain: g @ w),
    "has the wrong sign": ("data", lambda g, x, w, gain: -gain * g @ w),
    "is a hundredth too large": ("data", lambda g, x, w, gain: 1.01 * gain * g @ w),
    "averages over the batch": ("weight", lambda g, x, w, gain: gain * g.T @ x / len(x)),
    "ignores grad": ("weight", lambda g, x, w, gain: gain * np.ones_like(g).T @ x),
    "calls a gradient zero": ("weight", lambda g, x, w, gain: None),
    "sums one block": ("weight", lambda g, x, w, gain: gain * g[:128].T @ x[:128]),
}


@pytest.mark.parametrize("fault", SPOILT_RULES)
def test_a_rule_is_caught_that(check_dense, fault):
    name, change = SPOILT_RULES[fault]
    with pytest.raises(AssertionError, match=r"FAIL  mine\.dense on Dense: gradient") as caught:
        check_dense(**{name: change})
    with pytest.raises(AssertionError, match=f"gradient of {name} is not"):
        exec(textwrap.dedent(str(caught.value).partition("to reproduce:\n")[2]), {})


SPOILT_MAPS = {
    "tanh's slope from its input": (np.tanh, lambda g, x: g * (1 - x**2)),
    "relu6 without its ceiling": (lambda x: np.clip(x, 0, 6), lambda g, x: g * (x > 0)),
    "softmax's diagonal alone": (softmax, lambda g, x: g * softmax(x) * (1 - softmax(x))),
    "a running sum not reversed": (lambda x: x.cumsum(-1), lambda g, x: g.cumsum(-1)),
    "a root without its half": (np.sqrt, lambda g, x: g / np.sqrt(x)),
    "a NaN from a masked branch": (lambda x: np.maximum(x, 0), lambda g, x: g * x / x.clip(0)),
}


@pytest.mark.parametrize("fault", SPOILT_MAPS)
def test_a_rule_is_caught_that_has(check_map, fault):
    with pytest.raises(AssertionError, match=r"FAIL  mine\.map on Map: gradient"):
        check_map(*SPOILT_MAPS[fault])


def test_a_conjugated_rule_is_caught(check_map):
    with pytest.raises(AssertionError, match="gradient of data is not"):
        check_map(np.square, lambda g, x: 2 * g * x.conj(), "complex128")


def test_a_rule_that_breaks_is_caught(check_map):
    with pytest.raises(AssertionError, match="its gradient rule raised IndexError"):
        check_map(np.negative, lambda g, x: -g[:, :])


RIGHT_MAPS = {
    "kinks": (np.abs, lambda g, x: g * np.sign(x)),
    "many kinks": (
        lambda x: np.abs(np.sin(99 * x)),
        lambda g, x: g * 99 * np.sign(np.sin(99 * x)) * np.cos(99 * x),
    ),
    "a tie everywhere": (lambda x: np.maximum(x, x), lambda g, x: g),
    "a pole": (lambda x: 1 / x, lambda g, x: -g / x**2),
    "half a domain": (np.sqrt, lambda g, x: g / (2 * np.sqrt(x))),
    "cancellation": (softmax, lambda g, x: softmax(x) * (g - (g * softmax(x)).sum(-1)[..., None])),
    "a straight-through rule": (np.round, lambda g, x: g),
    "a rounded reference": (lambda x: np.sin(x).astype(np.float32), lambda g, x: g * np.cos(x)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("quirk", RIGHT_MAPS)
def test_no_alarm_is_raised_by(check_map, quirk, dtype):
    check_map(*RIGHT_MAPS[quirk], dtype)


def test_a_complex_rule_passes(check_map):
    check_map(np.square, lambda g, x: 2 * g * x, "complex128")


def test_a_surrogate_rule_passes_if_it_is_declared(check_map):
    check_map(np.positive, lambda g, x: -g, surrogate_gradient=True)


def test_a_rule_that_declines_gets_a_warning(check_map):
    def rule(grad, data):
        if data.ndim > 1:
            raise NotImplementedError("only for vectors")
        return grad

    with pytest.warns(UserWarning, match="(?s)warning: gradient.*only for vectors"):
        check_map(np.positive, rule)
