"""What each elementwise node of ONNX computes, in the functions of `Elementwise`.

A formula gets a `Chain`, a term for each input, and the node's attributes by keyword.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg.extend import as_dtype
from opreg.interop.onnx._lowering.elementwise import quantizing
from opreg.interop.onnx._lowering.elementwise.expressions import FLOATS, HALVES, Chain, Term
from opreg.interop.onnx._lowering.tensor import Tensor

Formula = Callable[..., Term]

CASTABLE = FLOATS.union(map(as_dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")))
_CAST_DTYPES = {int(ir.DataType.from_numpy(dtype)): dtype for dtype in CASTABLE}
_BOOL, _SINGLE, _DOUBLE = map(np.dtype, (bool, np.float32, np.float64))
# An attribute is a float32, whatever the dtype of the data.
_FIFTH, _SIXTH, _HUNDREDTH = (float(np.float32(1 / part)) for part in (5, 6, 100))
EPSILON = float(np.float32(1e-5))
_COMPARISONS = {
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
}
GIVE_BOOL = frozenset({*_COMPARISONS, "And", "Or", "Xor", "Not", "IsNaN"})
# The nodes whose result jumps at some value of an input.
JUMPS = frozenset(
    {*_COMPARISONS, "Cast", "Ceil", "Floor", "Round", "Shrink", "Sign", "ThresholdedRelu"}
)
# These attributes bear only on forms that no formula takes: training, blocks and 8-bit floats.
_IGNORED = {"is_test", "momentum", "spatial", "training_mode"}
_IGNORED |= {"block_size", "precision", "round_mode", "saturate"}
_SAME_NAME = (
    *("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "HardSwish", "Log", "Mish", "Neg", "Reciprocal"),
    *("Relu", "Round", "Sigmoid", "Sign", "Sin", "Softsign", "Sqrt", "Tanh"),
)


def _unary(function: str) -> Formula:
    return lambda f, x: f(function, x)


def _binary(compute: Formula) -> Formula:
    """Add the attributes by which a second input was broadcast before opset 7."""

    def formula(f: Chain, a: Term, b: Term, *, broadcast: int = 0, axis: int | None = None) -> Term:
        if broadcast and axis is not None and a.shape:
            b = f.aligned(b, axis % len(a.shape), len(a.shape))
        return compute(f, a, b)

    return formula


def _plain_binary(function: str) -> Formula:
    return _binary(lambda f, a, b: f(function, a, b))


def _variadic(function: str) -> Formula:
    return lambda f, first, *others: functools.reduce(functools.partial(f, function), others, first)


def _sum(f: Chain, *terms: Term, count: int = 1) -> Term:
    """Partial sums may be recorded on the way, so those of 16-bit floats are float32."""
    dtype = terms[0].dtype
    is_widened = dtype in HALVES and len(terms) > 2
    total = _variadic("add")(f, *(f.cast(x, _SINGLE) if is_widened else x for x in terms))
    return f.cast(total if count == 1 else f("div", total, count), dtype)


def _power(f: Chain, x: Term, exponent: Term) -> Term:
    """Spell out the usual exponents, which is many times quicker than the C library's `pow`."""

    def positive(power: float) -> Term:
        if power == 0.5:  # unlike a root, it makes 0 of -0, and inf of -inf
            return f("abs", f("where", f("equal", x, -np.inf), x, f("sqrt", x)))
        result = x  # by a loop: a function that calls itself is a cycle, which holds the model
        for _ in range(int(power) - 1):
            result = f("mul", result, x)
        return result

    power = exponent.number if len(exponent.shape) <= len(x.shape) else None
    if power in (0.5, 1, 2, 3, 4):
        return positive(power)
    if power in (-0.5, -1):
        return f("reciprocal", positive(-power))
    if exponent.dtype == x.dtype:
        return f("pow", x, exponent)
    return f.cast(f("pow", f.cast(x, _DOUBLE), f.cast(exponent, _DOUBLE)), x.dtype)


def _clip(f: Chain, x: Term, *bounds: Term | None, min: Any = None, max: Any = None) -> Term:
    """A bound that is left out is the largest finite number, so an infinity is still clipped."""
    low, high, *_ = (*bounds, None, None) if bounds else (min, max)
    numbers = tuple(each.number if isinstance(each, Term) else each for each in (low, high))
    if numbers == (0, 6):
        return f("relu6", x)
    most = float(ir.DataType.from_numpy(_SINGLE if f.opset < 11 else x.dtype).max)
    x = f("relu", x) if numbers[0] == 0 else f("max", x, -most if low is None else low)
    return f("min", x, most if high is None else high)


def _selu(f: Chain, x: Term, *, alpha: float | None = None, gamma: float | None = None) -> Term:
    defaults = np.array([1.6732, 1.0507] if f.opset < 6 else [1.67326319, 1.05070102], "float32")
    scaled = f("elu", x, defaults[0] if alpha is None else alpha)
    return f("mul", scaled, defaults[1] if gamma is None else gamma)


def _celu(f: Chain, x: Term, *, alpha: float = 1.0) -> Term:
    below = f("mul", f("expm1", f("div", x, alpha)), alpha)
    return f("where", f("less", x, 0), below, x)


def _prelu(f: Chain, x: Term, slope: Term) -> Term:
    if f.opset < 7 and len(slope.shape) == 1:  # one slope for each channel
        slope = f.aligned(slope, 1, len(x.shape))
    return f("leaky_relu", x, slope)


def _hard_sigmoid(f: Chain, x: Term, *, alpha: float = _FIFTH, beta: float = 0.5) -> Term:
    if (alpha, beta) == (_SIXTH, 0.5) and x.dtype != np.float64:
        return f("hardsigmoid", x)
    return f("min", f("relu", f("add", f("mul", x, alpha), beta)), 1)


def _shrink(f: Chain, x: Term, *, bias: float = 0.0, lambd: float = 0.5) -> Term:
    above = f("where", f("greater", x, lambd), f("sub", x, bias), 0)
    return f("where", f("less", x, -lambd), f("add", x, bias), above)


def _swish(f: Chain, x: Term, *, alpha: float = 1.0) -> Term:
    return f("silu", x) if alpha == 1 else f("mul", x, f("sigmoid", f("mul", x, alpha)))


def _gelu(f: Chain, x: Term, *, approximate: str = "none") -> Term:
    return f("gelu_tanh" if approximate == "tanh" else "gelu", x)


def _batch_normalization(
    f: Chain, x: Term, scale: Term, shift: Term, mean: Term, var: Term, *, epsilon: float = EPSILON
) -> Term:
    gains, variances = (each.tensor.value if each.tensor else None for each in (scale, var))
    if gains is None or variances is None or gains.shape != variances.shape:
        slope = f("div", scale, f("sqrt", f("add", var, epsilon)))
    else:
        with np.errstate(all="ignore"):
            slopes = gains.astype(float) / np.sqrt(variances.astype(float) + epsilon)
            slope = Term.of(Tensor.of(np.asarray(slopes, x.dtype)))
    mean, slope, shift = (f.aligned(each, 1, len(x.shape)) for each in (mean, slope, shift))
    return f("add", f("mul", f("sub", x, mean), slope), shift)


FORMULAS: Mapping[str, Formula] = {
    **{name: _unary(name.lower()) for name in _SAME_NAME},
    **{name: _plain_binary(name.lower()) for name in ("Add", "Sub", "Mul", "Div")},
    **{name: _plain_binary(function) for name, function in _COMPARISONS.items()},
    "Pow": _binary(_power),
    "Max": _variadic("max"),
    "Min": _variadic("min"),
    "Sum": _sum,
    "Mean": lambda f, *terms: _sum(f, *terms, count=len(terms)),
    "And": _plain_binary("min"),
    "Or": _plain_binary("max"),
    "Xor": _binary(lambda f, a, b: f("abs", f("sub", a, b))),
    "Not": lambda f, x: f("sub", 1, x),
    "IsNaN": lambda f, x: f("sub", 1, f("equal", x, x)),
    "Where": lambda f, test, yes, no: f("where", test, yes, no),
    "BatchNormalization": _batch_normalization,
    "Cast": lambda f, x, *, to: f.cast(x, _CAST_DTYPES[to]),
    "Celu": _celu,
    "Clip": _clip,
    "DequantizeLinear": quantizing.dequantize,
    "QuantizeLinear": quantizing.quantize,
    "Elu": lambda f, x, *, alpha=1.0: f("elu", x, alpha),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda f, x, *, alpha=_HUNDREDTH: f("leaky_relu", x, alpha),
    "PRelu": _prelu,
    "Selu": _selu,
    "Shrink": _shrink,
    "Softplus": _unary("softrelu"),
    "Swish": _swish,
    "ThresholdedRelu": lambda f, x, *, alpha=1.0: f("where", f("greater", x, alpha), x, 0),
}


def keywords_of(node: ir.Node) -> dict[str, Any]:
    """Return the attributes that a node's formula gets."""
    return {name: each.value for name, each in node.attributes.items() if name not in _IGNORED}


@functools.lru_cache(maxsize=256)
def _takes(op_type: str, inputs: int, attributes: tuple[str, ...]) -> bool:
    try:
        inspect.signature(FORMULAS[op_type]).bind(*range(1 + inputs), **dict.fromkeys(attributes))
    except TypeError:
        return False
    return True


def _takes_dtypes(node: ir.Node, dtypes: Sequence[np.dtype[Any] | None]) -> bool:
    first, *others = dtypes
    match node.op_type:
        case "Cast":
            return first in CASTABLE and node.attributes["to"].value in _CAST_DTYPES
        case "And" | "Or" | "Xor" | "Not":
            return set(dtypes) == {_BOOL}
        case "Equal" if first == _BOOL:
            return set(dtypes) == {_BOOL}
        case "Where":
            return first == _BOOL and len(set(others)) == 1 and others[0] in FLOATS
        case "QuantizeLinear" | "DequantizeLinear":
            return quantizing.takes(node, *dtypes)
        case "Pow":
            return first in FLOATS and others[0] in CASTABLE
        case "Clip":
            return first in FLOATS and set(others) <= {first, None}
    return first in FLOATS and len(set(dtypes)) == 1


def why_unsupported(node: ir.Node, dtypes: Sequence[np.dtype[Any] | None]) -> str | None:
    """Say what a node has that its formula does not take. None is an input that is left out."""
    if len(node.outputs) != 1 or not _takes(node.op_type, len(dtypes), tuple(keywords_of(node))):
        return "inputs, outputs or attributes that its type does not have"
    if node.attributes.get_int("training_mode"):
        return "training_mode = 1"
    if node.attributes.get_int("block_size"):
        return "a scale for each block"
    if not _takes_dtypes(node, dtypes):
        given = " and ".join(dict.fromkeys(str(each) for each in dtypes if each is not None))
        return "a rare type" if node.op_type == "Cast" else f"inputs of {given}"
    return None
