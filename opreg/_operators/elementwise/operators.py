"""The declaration of `Elementwise`, and its inference."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from opreg import DTypeError, Input, Operator, Param, ParamError, ShapeError, TensorSpec
from opreg._operators.dtypes import FLOATS, named_dtype
from opreg._operators.elementwise.cases import ElementwiseGuide
from opreg._operators.elementwise.functions import FUNCTIONS
from opreg._operators.elementwise.program import INPUTS, parse
from opreg._operators.elementwise.reference import elementwise
from opreg.extend import dtype_name

BYTES = ("int8", "uint8")
INTEGERS = (*BYTES, "int32")  # an input of one of these counts as float32
_RESULTS = (*BYTES, "bool")


def _listed(inputs: Mapping[str, TensorSpec]) -> str:
    return ", ".join(f"{name} {spec}" for name, spec in inputs.items())


def _output_shape(inputs: Mapping[str, TensorSpec]) -> list[int | None] | None:
    if any(spec.shape is None for spec in inputs.values()):
        return None
    shape: list[int | None] = []
    for sizes in zip_longest(*(spec.shape[::-1] for spec in inputs.values()), fillvalue=1):
        known = set(sizes) - {1, None}
        if len(known) > 1:
            raise ShapeError(f"the inputs do not broadcast together: {_listed(inputs)}")
        shape.append(known.pop() if known else None if None in sizes else 1)
    return shape[::-1]


def _output_dtype(inputs: Mapping[str, TensorSpec], to: str | None) -> str | None:
    given = {dtype_name(spec.dtype) for spec in inputs.values() if spec.dtype is not None}
    names = {"float32" if name in INTEGERS else name for name in given - {"bool"}}
    if len(names) > 1 or not names.issubset(FLOATS):
        raise DTypeError(f"the inputs must share one of {', '.join(FLOATS)}; got {_listed(inputs)}")
    if to in BYTES and names - {"float32"}:
        raise DTypeError(f"a result of {to} is computed from float32; got {_listed(inputs)}")
    return to or next(iter(names), "float32" if given else None)


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    if params["program"] is None:
        raise ParamError("needs a program, such as 'v0 = add(x0, x1)'")
    program = params["program"] = parse(params["program"])
    dtype = _output_dtype(inputs, params["to"])
    if "x0" not in inputs:  # as when the others are being bound
        return TensorSpec(None, dtype)
    if missing := program.inputs.union(INPUTS[: len(inputs)]) - inputs.keys():
        raise ParamError(f"the input {min(missing)} is missing")
    return TensorSpec(_output_shape(inputs), dtype)


ELEMENTWISE = Operator(
    "Elementwise",
    f"""Run a short program on each element of arrays that broadcast together, in one pass.

    A program is a list of steps, named v0, v1 and so on in order, and the last is the result. Each
    step calls one function on inputs (x0 to x7), earlier steps or numbers.

    The functions are {", ".join(FUNCTIONS)}.

    A comparison gives 0 or 1, `where` tests for nonzero, `max` and `min` keep a NaN, and `round`
    takes a tie to the even side. The second argument of `leaky_relu` and `elu` is their factor.

    The floats among the inputs must share a dtype. float16 and bfloat16 are computed in float32.
    An input of {", ".join(INTEGERS)} is read as float32, and one of bool as 0 or 1. For bytes, the
    result is rounded and saturated, and a NaN becomes the lowest value. So one pass can dequantise,
    compute and quantise.

    A kernel finds the program already parsed: see `opreg.elementwise.Program`.

    Examples
    --------
    >>> opreg.nd.Elementwise([6.0, -8.0], 1.0, program="v0 = mul(x0, 0.5); v1 = max(v0, x1)")
    array([3., 1.])
    """,
    [
        Input(name, f"What the program calls {name}.", optional=name != "x0", keeps_dtype=True)
        for name in INPUTS
    ],
    [
        Param("program", str, "The steps, with a semicolon between them."),
        Param("to", named_dtype, "The output's dtype, if no float.", choices=_RESULTS, opt_in=True),
    ],
    _infer,
    reference=elementwise,
    case_guide=lambda _: ElementwiseGuide(),
)
