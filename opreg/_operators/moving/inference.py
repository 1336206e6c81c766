"""Checks a call of `Assemble` or `Resample`, and finds its output."""

import math

import numpy as np

from opreg import DTypeError, ParamError, ShapeError, TensorSpec
from opreg._operators.common.dtypes import FLOATS
from opreg._operators.common.inference import Inputs, Params, same_shape, settle_axis
from opreg._operators.moving.pieces import MAX_INPUTS, check_filled, check_inside
from opreg.extend import dtype_name
from opreg.sizes import present, replaced


def infer_assemble(inputs: Inputs, params: Params) -> TensorSpec:
    dtypes = {spec.dtype for spec in inputs.values() if spec.dtype is not None}
    if len(dtypes) > 1:
        raise DTypeError(f"the inputs need one dtype, got {', '.join(sorted(map(str, dtypes)))}")
    if isinstance(params["shape"], int):
        params["shape"] = (params["shape"],)
    total = math.prod(params["shape"])
    for place, piece in enumerate(params["pieces"]):
        number, sizes, source_offset, source_strides, target_offset, target_strides = piece
        if not 0 <= number < MAX_INPUTS:
            raise ParamError(
                f"piece {place} reads input {number}, but the last is {MAX_INPUTS - 1}"
            )
        source = inputs.get(f"x{number}") or inputs.setdefault(f"x{number}", TensorSpec(None))
        if source.shape is not None and None not in source.shape:
            length = math.prod(source.shape)
            check_inside(place, f"x{number}", length, sizes, source_offset, source_strides)
        check_inside(place, "the output", total, sizes, target_offset, target_strides)
    # Only a door gives open sizes. The sums would overflow a tape, so just the present ones count.
    check_filled(*replaced((params["pieces"], total), present))
    return TensorSpec(params["shape"], dtypes.pop() if dtypes else None)


def _check_weights(data: TensorSpec, indices: TensorSpec, weights: TensorSpec) -> None:
    are_complex = weights.dtype is not None and weights.dtype.kind == "c"
    kinds, wanted = ("c", "complex") if are_complex else ("fc", "real or complex")
    if data.dtype is not None:
        kind = "f" if dtype_name(data.dtype) in FLOATS else data.dtype.kind  # bfloat16's is "V"
        if kind not in kinds:
            raise DTypeError(f"these weights need {wanted} data, got {data.dtype}")
    if indices.shape is None:
        return
    if indices.shape[-1:] in ((), (0,)):
        raise ShapeError(f"weights need indices with a last axis to sum, got {indices}")
    refusal = f"weights must have the shape of indices, {indices}, got {weights}"
    same_shape(indices.shape, weights.shape, refusal)


def infer_resample(inputs: Inputs, params: Params) -> TensorSpec:
    data, indices = inputs["data"], inputs["indices"]
    settle_axis(data, params)
    if indices.dtype is not None and not np.can_cast(indices.dtype, np.int64):
        raise DTypeError(f"indices must be integers that fit an int64, got {indices.dtype}")
    inputs["indices"] = TensorSpec(indices.shape, np.int64)
    if "weights" in inputs:
        _check_weights(data, indices, inputs["weights"])
    if data.shape is None or indices.shape is None:
        return TensorSpec(None, data.dtype)
    at = len(data.shape) + params["axis"]
    picks = indices.shape[:-1] if "weights" in inputs else indices.shape
    if data.shape[at] == 0 and 0 not in picks:
        raise ShapeError(f"data has nothing to pick from on axis {at}: it is {data}")
    return TensorSpec((*data.shape[:at], *picks, *data.shape[at + 1 :]), data.dtype)
