"""The nodes that pick elements, or put them in place."""

from typing import Any

import numpy as np
import onnx_ir as ir

from opreg import ShapeError
from opreg.extend import Array
from opreg.interop.onnx._engine.host.table import check_alike, computes


@computes("GatherElements")
def _gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    if indices.ndim != x.ndim:
        raise ShapeError(f"data and indices need one rank, got {x.shape} and {indices.shape}")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return x[tuple(index)]


@computes("GatherND")
def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batch: Any = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batch, *np.moveaxis(indices, -1, 0), ...)]


def _replaces(node: ir.Node) -> bool:
    return node.attributes.get_string("reduction", "none") == "none"


@computes("ScatterND", when=_replaces)
def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if updates.shape != (shape := indices.shape[:-1] + x.shape[indices.shape[-1] :]):
        raise ShapeError(f"updates need the shape {shape}, got {updates.shape}")
    check_alike(x, updates)
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


@computes("NonZero")
def _non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64, "C")


@computes("Tile", when=lambda node: len(node.inputs) == 3)
def _tile_one_axis(x: Array, tiles: Array, axis: Array) -> Array:
    """The form of opset 1, which no other engine has."""
    repeats = [1] * x.ndim
    repeats[int(axis.item())] = int(tiles.item())
    return np.tile(x, repeats)
