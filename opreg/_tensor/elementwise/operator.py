"""The declaration of `_Elementwise`, and its inference."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from opreg import DTypeError, Input, Param, ParamError, ShapeError, TensorSpec
from opreg._builtin.operator import BuiltinOperator
from opreg._problem import dtype_name
from opreg._tensor.elementwise.cases import ElementwiseGuide
from opreg._tensor.elementwise.functions import FUNCTIONS
from opreg._tensor.elementwise.program import INPUTS, parse
from opreg._tensor.elementwise.reference import elementwise

FLOATS = ("float16", "bfloat16", "float32", "float64")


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


def _output_dtype(inputs: Mapping[str, TensorSpec]) -> np.dtype[Any] | None:
    dtypes = {spec.dtype for spec in inputs.values() if spec.dtype is not None}
    if len(dtypes) > 1 or any(dtype_name(dtype) not in FLOATS for dtype in dtypes):
        raise DTypeError(f"the inputs must share one of {', '.join(FLOATS)}; got {_listed(inputs)}")
    return dtypes.pop() if dtypes else None


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    if params["program"] is None:
        raise ParamError("needs a program, such as 'v0 = add(x0, x1)'")
    program = params["program"] = parse(params["program"])
    if "x0" not in inputs:  # as when the others are being bound
        return TensorSpec(None, _output_dtype(inputs))
    if missing := program.inputs.union(INPUTS[: len(inputs)]) - inputs.keys():
        raise ParamError(f"the input {min(missing)} is missing")
    return TensorSpec(_output_shape(inputs), _output_dtype(inputs))


ELEMENTWISE = BuiltinOperator(
    "_Elementwise",
    f"""Runs a short program on each element of arrays that broadcast together, as in NumPy.

For example, "v0 = mul(x0, 0.5); v1 = add(v0, x1)" gives x0 / 2 + x1. The steps are named in order,
and the last is the result. A comparison gives 0 or 1, `where` tests for nonzero, `max` and `min`
keep a NaN, and `round` takes a tie to the even side. float16 and bfloat16 are computed in float32.

The functions are {", ".join(FUNCTIONS)}.""",
    [Input(name, f"What the program calls {name}.", optional=name != "x0") for name in INPUTS],
    [Param("program", str, "The steps, with a semicolon between them.")],
    _infer,
    reference=elementwise,
    case_guide=lambda _: ElementwiseGuide(),
)
