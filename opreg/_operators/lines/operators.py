"""The declarations, and their inference."""

from typing import Any

from opreg import DTypeError, Input, Operator, Param, ShapeError, TensorSpec
from opreg._operators.elementwise.operators import FLOATS
from opreg._operators.lines import cases, reference
from opreg.extend import dtype_name

_DATA = Input("data", "An array of (outer, length, inner). A line is `data[o, :, i]`.")


def _sizes(data: TensorSpec) -> Any:
    if data.shape is not None and len(data.shape) != 3:
        raise ShapeError(f"data must have the axes (outer, length, inner), got {data}")
    if data.shape is not None and data.shape[1] == 0:
        raise ShapeError(f"a line needs at least one element, but data is {data}")
    return data.shape or (None,) * 3


def _require_floats(data: TensorSpec) -> None:
    if data.dtype is not None and dtype_name(data.dtype) not in FLOATS:
        raise DTypeError(f"data has dtype {data.dtype}, but must be one of {', '.join(FLOATS)}")


def _infer_reduce(inputs: dict[str, TensorSpec], _: dict[str, Any]) -> TensorSpec:
    data = inputs["data"]
    outer, _, inner = _sizes(data)
    if data.dtype is not None and data.dtype.kind not in "iu":
        _require_floats(data)
    return TensorSpec((outer, 1, inner), data.dtype)


def _infer_softmax(inputs: dict[str, TensorSpec], _: dict[str, Any]) -> TensorSpec:
    data = inputs["data"]
    _require_floats(data)
    return TensorSpec(_sizes(data), data.dtype)


def _check_factor(name: str, factor: TensorSpec, data: TensorSpec) -> None:
    if factor.shape is None or data.shape is None or None in (*factor.shape, *data.shape):
        return
    (outer, length, inner), shape = data.shape, factor.shape
    is_per_line = shape[1:] == (1, inner) and (outer % shape[0] == 0 if shape[0] else not outer)
    if shape != (1, length, 1) and not is_per_line:
        raise ShapeError(
            f"{name} must be (1, {length}, 1), or (n, 1, {inner}) for an n that divides {outer}; "
            f"got {factor}"
        )


def _infer_normalize(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data, group = inputs["data"], params["group"]
    result = _infer_softmax(inputs, params)
    outer, _, inner = result.shape
    neighbours = outer if inner == 1 else inner
    if neighbours is not None and neighbours % group:
        raise ShapeError(f"{neighbours} lines do not make groups of {group}: data is {data}")
    factors = {name: inputs[name] for name in ("scale", "shift") if name in inputs}
    for name, factor in factors.items():
        _check_factor(name, factor, data)
    shapes = {each.shape for each in factors.values() if each.shape and None not in each.shape}
    if len(shapes) > 1:
        raise ShapeError(f"scale is {inputs['scale']}, but shift is {inputs['shift']}")
    return result


REDUCE = Operator(
    "Reduce",
    """Makes one number of each line, so the result is (outer, 1, inner).

    The error of a sum does not grow with the line. A NaN stays, in a maximum too. "norm" is the
    root of the sum of squares. A sum, a mean or a norm overflows only if its result does not fit.
    An integer result is cut toward zero, and saturates.
    """,
    [_DATA],
    [Param("kind", str, "What to compute.", default="sum", choices=tuple(reference.REDUCTIONS))],
    _infer_reduce,
    reference=reference.reduce,
    case_guide=lambda _: cases.ReduceGuide(),
)

SOFTMAX = Operator(
    "Softmax",
    """Computes exp(x) / sum(exp(x)) along each line, without overflow.

    An element of -inf gives 0. A line that holds NaN or +inf, or nothing but -inf, gives NaN.
    """,
    [_DATA],
    [Param("log", bool, "Return the logarithm, as `log_softmax` does.", default=False)],
    _infer_softmax,
    reference=reference.softmax,
    case_guide=lambda _: cases.SoftmaxGuide(),
)

NORMALIZE = Operator(
    "Normalize",
    """Computes (x - mean) / sqrt(variance + eps) * scale + shift along each line.

    That is layer, RMS, instance or group normalisation. Data with a large offset loses no digits,
    and no square overflows.

    `scale` and `shift` have one shape. With (1, length, 1) there is a value for each position in a
    line. With (n, 1, inner) there is one for each line, and they repeat along the outer axis.
    """,
    [
        _DATA,
        Input("scale", "Multiplies the normalised data.", optional=True),
        Input("shift", "Is added last.", optional=True),
    ],
    [
        Param("center", bool, "If false, the mean counts as 0, as in RMSNorm.", default=True),
        Param("eps", float, "Is added to the variance.", default=1e-5, minimum=0),
        Param(
            "group",
            int,
            "How many lines share their statistics. They are neighbours on the inner axis or, "
            "if that has size 1, on the outer.",
            default=1,
            minimum=1,
        ),
    ],
    _infer_normalize,
    reference=reference.normalize,
    case_guide=lambda _: cases.NormalizeGuide(),
)
