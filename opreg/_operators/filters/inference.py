"""Checks a call of `Filter` or `Polyphase`, and leaves kernels one spelling of each parameter."""

import math
from typing import Any

import numpy as np

from opreg import DTypeError, ParamError, ShapeError, TensorSpec
from opreg._operators.common.dtypes import INTEGERS, real_dtype, require_dtype
from opreg._operators.common.inference import Inputs, Params
from opreg.extend import dtype_name
from opreg.sizes import largest

INEXACT = ("float32", "float64", "complex64", "complex128")
DTYPES = (*INEXACT, *INTEGERS)
MODES = ("constant", "replicate", "reflect", "symmetric", "circular")
_NUMBERS = (*DTYPES, "float16", "bfloat16", "bool")


def _is_complex(inputs: Inputs, name: str) -> bool:
    return name in inputs and inputs[name].dtype is not None and inputs[name].dtype.kind == "c"


def _complete_axes(shape: tuple[Any, ...], weights: Any, params: Params) -> None:
    rank = len(shape)
    is_shaped = weights is not None and len(weights) == rank and params["passes"] is None
    defaults = {"kernel": weights if is_shaped else 1, "start": 0, "modes": MODES[0]}
    for name, default in (defaults | {"shape": shape}).items():
        value = default if params[name] is None else params[name]
        params[name] = value if isinstance(value, tuple) else (value,) * rank
        if len(params[name]) != rank:
            raise ParamError(f"{name} needs one value for each of {rank} axes, got {params[name]}")
    if not rank or 0 in params["kernel"]:
        raise ShapeError(f"data and weights need an axis and a tap, got {shape} and {weights}")
    if 0 in shape and 0 not in params["shape"]:
        raise ShapeError(f"data of shape {shape} is empty, so the result must be too")


def _count_weights(kernel: tuple[int, ...], passes: tuple[int, ...] | None) -> int:
    if passes is None:
        return math.prod(kernel)
    needed = {axis for axis, taps in enumerate(kernel) if taps > 1}
    if max(passes) >= len(kernel) or len(set(passes)) < len(passes) or needed.difference(passes):
        raise ParamError(f"passes must name each axis of the kernel {kernel} once, got {passes}")
    return sum(kernel[axis] for axis in passes)


def _complete_folds(params: Params, has_complex_weights: bool) -> None:
    lengths = [params["kernel"][axis] for axis in params["passes"] or ()]
    if has_complex_weights and len(lengths) > 1:
        raise ParamError(f"complex weights take at most one pass, got {params['passes']}")
    lengths *= 1 + has_complex_weights
    folds = params["folds"] or (0,) * len(lengths)
    if len(folds) != len(lengths) or any(
        abs(fold) > taps % 2 for fold, taps in zip(folds, lengths, strict=True)
    ):
        raise ParamError(f"folds needs 0 for each pass, or 1 or -1 for an odd one, got {folds}")
    params["folds"] = folds or None


def _check_mean(shape: tuple[Any, ...], params: Params) -> None:
    if len(params["passes"] or ()) != 1 or params["sums"] != "float64":
        raise ParamError("a mean, which has no weights, needs one pass and sums in float64")
    starts = [first for axis, first in enumerate(params["start"]) if axis != params["passes"][0]]
    if any(starts) or params["shape"] != shape:
        raise ParamError("a mean keeps the data's shape, and starts at 0 on the other axes")


def _complete_dtypes(inputs: Inputs, params: Params) -> None:
    data, sums = inputs["data"], params["sums"]
    for name, spec in inputs.items():
        require_dtype(spec, DTYPES if name == "data" else _NUMBERS, name)
    if data.dtype is not None:
        is_complex = any(_is_complex(inputs, name) for name in inputs)
        own = np.promote_types(data.dtype, np.complex64) if is_complex else data.dtype
        params["to"] = params["to"] or dtype_name(own)
        if params["to"].startswith("complex") != is_complex:
            raise DTypeError(f"to must be complex just if an input is, got {params['to']}")
        if _is_complex(inputs, "fill"):
            inputs["data"] = TensorSpec(data.shape, own)
    for name in inputs.keys() - {"data"}:
        has_parts = _is_complex(inputs, "data" if name == "fill" else name)
        dtype = np.promote_types(sums, np.complex64) if has_parts else sums
        inputs[name] = TensorSpec(inputs[name].shape, dtype)


def infer_filter(inputs: Inputs, params: Params) -> TensorSpec:
    _complete_dtypes(inputs, params)
    shape, weights = inputs["data"].shape, inputs["weights"].shape if "weights" in inputs else None
    if shape is None or None in (weights or ()):
        return TensorSpec(None, params["to"])
    params |= {name: (params[name],) for name in ("passes", "folds") if type(params[name]) is int}
    _complete_axes(shape, weights, params)
    flat = (_count_weights(params["kernel"], params["passes"]),)
    _complete_folds(params, _is_complex(inputs, "weights"))
    if "weights" not in inputs:
        _check_mean(shape, params)
    shapes = {"weights": [flat, flat if params["passes"] else params["kernel"]], "fill": [(1,), ()]}
    for name in shapes.keys() & inputs.keys():
        if inputs[name].shape not in (*shapes[name], None):
            wanted = " or ".join(map(str, dict.fromkeys(shapes[name])))
            raise ShapeError(f"{name} must have the shape {wanted}, got {inputs[name].shape}")
    return TensorSpec(params["shape"], params["to"])


def _count_outputs(params: Params, length: int, up: int, taps: int) -> Any:
    first, down, count = params["first"], params["down"], params["count"]
    most = largest(-((first - (length - taps + 1) * up) // down), 0)
    if count is not None and count > most:
        needed = (first + (count - 1) * down) // up + taps
        raise ShapeError(f"{count} outputs read {needed} samples, but data has {length}")
    return most if count is None else count


def infer_polyphase(inputs: Inputs, params: Params) -> TensorSpec:
    data, phases = inputs["data"], inputs["phases"]
    require_dtype(data, INEXACT)
    require_dtype(phases, _NUMBERS, "phases")
    if (dtype := data.dtype) is not None:
        own = np.promote_types(dtype, "F") if _is_complex(inputs, "phases") else real_dtype(dtype)
        inputs["phases"], dtype = TensorSpec(phases.shape, own), np.promote_types(dtype, own)
    if data.shape is None or phases.shape is None:
        return TensorSpec(None, dtype)
    pair, may_pair = phases.shape[2:], dtype is None or dtype.kind != "c"
    if len(phases.shape) < 2 or 0 in phases.shape or pair not in ((), (2,) * may_pair):
        raise ShapeError(f"phases must be (up, taps), or real pairs, and not empty, got {phases}")
    at = len(data.shape) - len(pair) - 1
    if at < 0 or data.shape[at + 1 :] != pair:
        raise ShapeError(f"data must end in the axes (samples{', 2' * len(pair)}), got {data}")
    sizes = data.shape[at], *phases.shape[:2]
    count = params["count"] if None in sizes else _count_outputs(params, *sizes)
    return TensorSpec((*data.shape[:at], count), dtype)
