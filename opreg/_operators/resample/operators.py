"""`Resample`: picks or blends the rows of one axis."""

from typing import Any

import numpy as np

from opreg import DTypeError, Input, Operator, ShapeError, TensorSpec
from opreg._operators.resample.cases import ResampleGuide
from opreg._operators.resample.reference import resample

_DOC = """Pick rows along the middle axis, or take weighted sums of them.

`result[o, j, i]` is the sum over t of `weights[j, t] * data[o, indices[j, t], i]`. That is one axis
of a linear or cubic resize. Without weights, each row is copied, as in a look-up of embeddings.

A negative index counts from the end. An index that is still outside the axis means the nearest
end of it, as in MXNet's `take`.
"""


def _sizes(name: str, spec: TensorSpec, axes: tuple[str, ...]) -> Any:
    if spec.shape is not None and len(spec.shape) != len(axes):
        raise ShapeError(f"{name} must have the axes ({', '.join(axes)}), got {spec}")
    return spec.shape or (None,) * len(axes)


def _infer(inputs: dict[str, TensorSpec], _: dict[str, Any]) -> TensorSpec:
    data, indices, weights = inputs["data"], inputs["indices"], inputs.get("weights")
    outer, length, inner = _sizes("data", data, ("outer", "length", "inner"))
    rows, taps = _sizes("indices", indices, ("rows", "taps"))
    if length == 0 and rows != 0:
        raise ShapeError(f"data has no rows to pick from: it is {data}")
    if taps == 0:
        raise ShapeError(f"each row needs at least one index, but indices is {indices}")
    if weights is None:
        if taps not in (1, None):
            raise ShapeError(f"without weights, each row takes one index, but indices is {indices}")
    else:
        pairs = zip(_sizes("weights", weights, ("rows", "taps")), (rows, taps), strict=True)
        if any(None not in pair and pair[0] != pair[1] for pair in pairs):
            raise ShapeError(f"weights must have the shape of indices, {indices}, got {weights}")
        if data.dtype is not None and data.dtype.kind not in "fc":
            raise DTypeError(f"weights need real or complex data, got {data.dtype}")
    # MXNet keeps indices in floats, so any real dtype is taken.
    if indices.dtype is not None and indices.dtype.kind not in "biuf":
        raise DTypeError(f"indices must be whole numbers, got {indices.dtype}")
    inputs["indices"] = TensorSpec(indices.shape, np.int64)
    return TensorSpec((outer, rows, inner), data.dtype)


RESAMPLE = Operator(
    "Resample",
    _DOC,
    [
        Input("data", "The array to pick from, as (outer, length, inner)."),
        Input("indices", "Positions on the middle axis, as (rows, taps).", keeps_dtype=True),
        Input("weights", "The factor for each index.", optional=True),
    ],
    [],
    _infer,
    reference=resample,
    case_guide=lambda _: ResampleGuide(),
)
