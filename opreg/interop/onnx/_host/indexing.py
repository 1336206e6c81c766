"""The nodes that pick elements, or put them in place."""

from typing import Any

import numpy as np
import onnx_ir as ir

from opreg._errors import ShapeError
from opreg._problem import Array
from opreg.interop.onnx._host.table import check_alike, computes

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@computes("Concat")
def _concat(*parts: Array, axis: int = 1) -> Array:
    check_alike(*parts)
    return np.concatenate(parts, axis)


@computes("Gather")
def _gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return np.asarray(x.take(indices, axis), x.dtype)


def _along(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """Return the index of each element: its own position, but for one axis."""
    if indices.ndim != x.ndim:
        raise ShapeError(f"data and indices need one rank, got {x.shape} and {indices.shape}")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


@computes("GatherElements")
def _gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_along(x, indices, axis)]


@computes("GatherND")
def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batch: Any = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batch, *np.moveaxis(indices, -1, 0), ...)]


def _has_plain_reduction(node: ir.Node) -> bool:
    return node.attributes.get_string("reduction", "none") in ("none", *_REDUCTIONS)


def _scattered(x: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    check_alike(x, updates)
    result = x.copy()
    if reduction == "none":
        result[index] = updates
    else:
        _REDUCTIONS[reduction].at(result, index, updates)
    return result


@computes("ScatterElements", "Scatter", when=_has_plain_reduction)
def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    if updates.shape != indices.shape:
        raise ShapeError(f"updates need the shape {indices.shape}, got {updates.shape}")
    return _scattered(x, _along(x, indices, axis), updates, reduction)


@computes("ScatterND", when=_has_plain_reduction)
def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if updates.shape != (shape := indices.shape[:-1] + x.shape[indices.shape[-1] :]):
        raise ShapeError(f"updates need the shape {shape}, got {updates.shape}")
    return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@computes("NonZero")
def _non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64, "C")


@computes("Tile", when=lambda node: len(node.inputs) == 3)
def _tile_one_axis(x: Array, tiles: Array, axis: Array) -> Array:
    """The form of opset 1."""
    repeats = [1] * x.ndim
    repeats[int(axis.item())] = int(tiles.item())
    return np.tile(x, repeats)


@computes("NonMaxSuppression")
def _suppress_overlaps(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    max_overlap: Array | None = None,
    min_score: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas, kept = (high - low).prod(-1), []
    for batch, kind in np.ndindex(scores.shape[:2]):
        own = scores[batch, kind]
        left: Any = np.arange(len(own)) if min_score is None else np.flatnonzero(own > min_score)
        left = left[np.argsort(-own[left], kind="stable")]
        for _ in range(0 if most is None else most.item()):
            if not len(left):
                break
            best, left = left[0], left[1:]
            kept.append((batch, kind, best))
            tops = np.minimum(high[batch, best], high[batch, left])
            shared = (tops - np.maximum(low[batch, best], low[batch, left])).clip(0).prod(-1)
            overlap = shared / (areas[batch, best] + areas[batch, left] - shared)
            left = left[~(overlap > (0 if max_overlap is None else max_overlap))]
    return np.array(kept, np.int64).reshape(-1, 3)
