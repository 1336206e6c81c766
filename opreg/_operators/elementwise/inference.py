"""Infers the shapes and dtypes of the operators that work element by element."""

from collections.abc import Sequence

from opreg import DTypeError, ParamError, ShapeError, TensorSpec
from opreg._operators.common.activation_table import ACT_TYPES
from opreg._operators.common.activations import SPECIAL_FUNCTIONS, settle_activation
from opreg._operators.common.dtypes import FLOATS, INTEGERS, require_dtype
from opreg._operators.common.inference import Inputs, Params, broadcast
from opreg._operators.elementwise.functions import ON_FLOATS, ON_INTEGERS
from opreg._operators.elementwise.program import EXACT_NUMBERS, INPUTS, Program, parse
from opreg.extend import dtype_name

BYTES = ("int8", "uint8")
READ_AS_FLOAT = (*BYTES, "int32")  # an input of one of these counts as float32
CAST_DTYPES = ("bool", *INTEGERS, *FLOATS)
SPECIAL_DTYPES = ("float32", "float64")


def infer_activation(inputs: Inputs, params: Params) -> TensorSpec:
    data = inputs["data"]
    if params["act_type"] is None:
        raise ParamError(f"act_type is missing; it is one of {', '.join(ACT_TYPES)}")
    settle_activation(params["act_type"], params, data.dtype)
    require_dtype(data, (*FLOATS, *INTEGERS))
    return data


def _listed(inputs: Inputs) -> str:
    return ", ".join(f"{name} {spec}" for name, spec in inputs.items())


def _check_calls(program: Program, allowed: Sequence[str], kind: str) -> None:
    for function, _ in program.formula.steps:
        if function not in allowed:
            raise ParamError(f"program calls {function}, which does not take {kind}")


def _integer_dtype(inputs: Inputs, given: set[str], program: Program, to: str | None) -> str:
    if not given.issubset(("bool", "int64", *READ_AS_FLOAT)) or to in BYTES:
        raise DTypeError(
            "with int64, the inputs are bool, int8, uint8, int32 or int64, and the result is "
            f"bool, int32 or int64; got {_listed(inputs)}"
        )
    _check_calls(program, ON_INTEGERS, "integers")
    for number in program.constants:
        if not (abs(number) < EXACT_NUMBERS and number.is_integer()):
            raise ParamError(f"a program on integers takes whole numbers under 2**53, got {number}")
    return to or "int64"


def _output_dtype(inputs: Inputs, program: Program, to: str | None) -> str | None:
    given = {dtype_name(spec.dtype) for spec in inputs.values() if spec.dtype is not None}
    if "int64" in given:
        return _integer_dtype(inputs, given, program, to)
    if all(spec.dtype is not None for spec in inputs.values()):
        _check_calls(program, ON_FLOATS, "floats")
        if to == "int32":
            raise DTypeError(f"a result of int32 is computed from int64; got {_listed(inputs)}")
    names = {"float32" if name in READ_AS_FLOAT else name for name in given - {"bool"}}
    if len(names) > 1 or not names.issubset(FLOATS):
        raise DTypeError(f"the inputs must share one of {', '.join(FLOATS)}; got {_listed(inputs)}")
    if to in BYTES and names - {"float32"}:
        raise DTypeError(f"a result of {to} is computed from float32; got {_listed(inputs)}")
    return to or next(iter(names), "float32" if given else None)


def infer_elementwise(inputs: Inputs, params: Params) -> TensorSpec:
    if params["program"] is None:
        raise ParamError("needs a program, such as 'v0 = add(x0, x1)'")
    program = params["program"] = parse(params["program"])
    for name in INPUTS[: INPUTS.index(max({"x0", *inputs, *program.inputs})) + 1]:
        inputs.setdefault(name, TensorSpec(None))  # a call must have it, but `bind` need not
    dtype = _output_dtype(inputs, program, params["to"])
    if None in (shapes := [spec.shape for spec in inputs.values()]):
        return TensorSpec(None, dtype)
    if (shape := broadcast(*shapes)) is None:
        raise ShapeError(f"the inputs do not broadcast together: {_listed(inputs)}")
    return TensorSpec(shape, dtype)


def infer_cast(inputs: Inputs, params: Params) -> TensorSpec:
    data = inputs["data"]
    if params["to"] is None:
        raise ParamError(f"to is missing; it is one of {', '.join(CAST_DTYPES)}")
    require_dtype(data, CAST_DTYPES)
    return TensorSpec(data.shape, params["to"])


def infer_special(inputs: Inputs, params: Params) -> TensorSpec:
    data = inputs["data"]
    if params["function"] is None:
        raise ParamError(f"function is missing; it is one of {', '.join(SPECIAL_FUNCTIONS)}")
    require_dtype(data, SPECIAL_DTYPES)
    return data
