"""`Resample`: picks or blends the rows of one axis."""

from typing import Any

import numpy as np

from opreg import DTypeError, Input, Operator, Param, ShapeError, TensorSpec
from opreg._operators.common.axes.inference import FROM_THE_END, settle_axis
from opreg._operators.resample.cases import ResampleGuide
from opreg._operators.resample.reference import resample

_DOC = """Pick positions along an axis, or take weighted sums of them.

Without weights this is `numpy.take`, as in a look-up of embeddings: the axes of `indices` take the
place of `axis`. With weights, each pick is multiplied by its weight, and the last axis of `indices`
is summed. That is one axis of a linear or cubic resize.

A negative index counts from the end. An index that is still outside the axis means the nearest
end of it, as in MXNet's `take`.

Examples
--------
>>> opreg.nd.Resample([10.0, 20.0, 40.0], [2, 0, -2])
array([40., 10., 20.])
>>> opreg.nd.Resample([10.0, 20.0, 40.0], [[0, 1], [1, 2]], [[0.5, 0.5], [0.75, 0.25]])
array([15., 25.])
"""


def _check_weights(data: TensorSpec, indices: TensorSpec, weights: TensorSpec) -> None:
    kinds = "c" if weights.dtype is not None and weights.dtype.kind == "c" else "fc"
    if data.dtype is not None and data.dtype.kind not in kinds:
        wanted = "complex" if kinds == "c" else "real or complex"
        raise DTypeError(f"these weights need {wanted} data, got {data.dtype}")
    if indices.shape is None:
        return
    if indices.shape[-1:] in ((), (0,)):
        raise ShapeError(f"weights need indices with a last axis to sum, got {indices}")
    own = indices.shape if weights.shape is None else weights.shape
    pairs = zip(own, indices.shape, strict=False)
    if len(own) != len(indices.shape) or any(len({*pair} - {None}) > 1 for pair in pairs):
        raise ShapeError(f"weights must have the shape of indices, {indices}, got {weights}")


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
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


RESAMPLE = Operator(
    "Resample",
    _DOC,
    [
        Input("data", "The array to pick from."),
        Input("indices", "Positions on the axis, in any shape.", keeps_dtype=True),
        Input("weights", "The factor for each index.", optional=True),
    ],
    [Param("axis", int, f"The axis to pick along. {FROM_THE_END}", default=0)],
    _infer,
    reference=resample,
    case_guide=lambda _: ResampleGuide(),
)
