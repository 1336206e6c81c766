"""Plain NumPy, which shares neither the parser nor the formulas with the kernels."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opreg._operators.common.reference import activation, normal_cdf, sigmoid

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floor_div": np.floor_divide,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "pow": np.power,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "elu": lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


def _apply(function: str, *arguments: Any) -> Any:
    if compute := _FUNCTIONS.get(function) or getattr(np, function, None):
        return compute(*arguments)
    return activation(arguments[0], act_type=function, slope=arguments[-1])


def elementwise(*inputs: NDArray[Any], program: str, to: str | None = None) -> NDArray[Any]:
    arrays = np.broadcast_arrays(*inputs)
    kind: Any = np.int64 if any(array.dtype == np.int64 for array in arrays) else np.float64
    values = {f"x{index}": array.astype(kind) for index, array in enumerate(arrays)}
    for statement in program.split(";"):
        name, function, *words = re.findall(r"[^\s=(),]+", statement)
        arguments = [values[word] if word in values else kind(float(word)) for word in words]
        values[name] = np.full(arrays[0].shape, _apply(function, *arguments), kind)
    if to in (None, "int32"):
        return np.asarray(values[name], to)
    if to == "bool":
        return np.asarray(values[name] != 0)
    limits = np.iinfo(to)
    bounded = np.clip(np.nan_to_num(values[name], nan=limits.min), limits.min, limits.max)
    return np.asarray(np.round(bounded), to)


def cast(data: NDArray[Any], *, to: str) -> NDArray[Any]:
    if to == "bool":
        return np.asarray(data != 0)
    is_cut = "int" in to and data.dtype.kind not in "biu"
    return np.asarray(np.trunc(data) if is_cut else data).astype(to)


@np.errstate(all="ignore")
def special_function(data: NDArray[Any], *, function: str) -> NDArray[Any]:
    functions: dict[str, Callable[[NDArray[Any]], Any]] = {
        "sigmoid": sigmoid,
        "normal_cdf": normal_cdf,
        "normal_pdf": lambda x: np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi),
    }
    return np.asarray(functions[function](data))
