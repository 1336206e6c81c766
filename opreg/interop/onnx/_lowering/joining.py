"""Concat, Tile, DepthToSpace and SpaceToDepth. Each is one call of `Assemble`."""

import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from opreg import DTypeError, ParamError, ShapeError
from opreg.extend import brief
from opreg.interop.onnx._lowering.arguments import axis_in, integers
from opreg.interop.onnx._lowering.arranging import new_like, repeated, with_size
from opreg.interop.onnx._lowering.recorder import MAX_PIECES, MAX_SOURCES, Decline, Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor


def _say_in_order(part: Tensor) -> tuple[int, bool, int]:
    """Rank a part by how much its order in memory should count. A broadcast axis has none."""
    moving = sum(
        size > 1 and step != 0 for size, step in zip(part.shape, part.strides, strict=True)
    )
    return moving, part.buffer.known is None, part.size


def _joined(recorder: Recorder, parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if len({part.buffer for part in parts}) > MAX_SOURCES or len(parts) > MAX_PIECES:
        batches = (
            parts[first : first + MAX_SOURCES] for first in range(0, len(parts), MAX_SOURCES)
        )
        return _joined(recorder, [_joined(recorder, batch, axis) for batch in batches], axis)
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    result = new_like(max(parts, key=_say_in_order), with_size(parts[0].shape, axis, edges[-1]))
    targets = (result.slice(axis, range(*ends)) for ends in itertools.pairwise(edges))
    recorder.assemble(list(zip(parts, targets, strict=True)))
    return result


# It joins known parts itself, since exporters build every shape with it.
@lowers("Concat", makes_views=True)
def _concat(recorder: Recorder, node: ir.Node, first: Tensor, *others: Tensor) -> Tensor:
    axis = axis_in(node.attributes.get_int("axis", 1), first.ndim)
    return concatenated(recorder, (first, *others), axis)


def concatenated(recorder: Recorder, parts: Sequence[Tensor], axis: int) -> Tensor:
    first, *others = parts
    for part in others:
        if part.dtype != first.dtype:
            raise DTypeError(f"cannot join {first.dtype} and {part.dtype}")
        if part.ndim != first.ndim or with_size(part.shape, axis) != with_size(first.shape, axis):
            raise ShapeError(f"cannot join shapes {first.shape} and {part.shape} on axis {axis}")
    if all(part.buffer.known is not None for part in parts):
        return Tensor.of(np.concatenate([recorder.need(part) for part in parts], axis))
    return _joined(recorder, [part for part in parts if part.shape[axis]] or [first], axis)


@lowers("Tile")
def _tile(recorder: Recorder, node: ir.Node, x: Tensor, repeats: Tensor, *axis: Tensor) -> Tensor:
    if axis:
        raise Decline("the inputs of opset 1")
    counts = integers(recorder, "repeats", repeats) or []
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ParamError(f"repeats {brief(counts)} do not fit an input of shape {x.shape}")
    return repeated(recorder, x, counts, whole=True)


def _block_size(node: ir.Node, x: Tensor) -> int:
    block = node.attributes.get_int("blocksize", 0)
    if block < 1:
        raise ParamError(f"blocksize must be at least 1, got {block}")
    if x.ndim != 4:
        raise ShapeError(f"the input must have 4 axes, got shape {x.shape}")
    return block


def _paired_views(
    recorder: Recorder, node: ir.Node, deep: Tensor, wide: Tensor, block: int
) -> tuple[Tensor, Tensor]:
    """View the deep and the wide form of an image as (batch, channel, y, block y, x, block x)."""
    mode, channels = node.attributes.get_string("mode", "DCR"), wide.shape[1]
    batch, _, height, width = deep.shape
    if mode == "DCR":
        split, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    elif mode == "CRD":
        split, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    else:
        raise ParamError(f"mode must be DCR or CRD, got {brief(mode)}")
    return (
        recorder.reshape(deep, (batch, *split, height, width)).transpose(order),
        recorder.reshape(wide, (batch, channels, height, block, width, block)),
    )


@lowers("DepthToSpace")
def _depth_to_space(recorder: Recorder, node: ir.Node, x: Tensor) -> Tensor:
    block = _block_size(node, x)
    batch, channels, height, width = x.shape
    if channels % block**2:
        raise ShapeError(f"{channels} channels do not fill blocks of {block} x {block}")
    result = new_like(x, (batch, channels // block**2, height * block, width * block))
    recorder.assemble([_paired_views(recorder, node, x, result, block)])
    return result


@lowers("SpaceToDepth")
def _space_to_depth(recorder: Recorder, node: ir.Node, x: Tensor) -> Tensor:
    block = _block_size(node, x)
    batch, channels, height, width = x.shape
    if height % block or width % block:
        raise ShapeError(f"an image of {height} x {width} has no whole blocks of {block} x {block}")
    result = new_like(x, (batch, channels * block**2, height // block, width // block))
    target, source = _paired_views(recorder, node, result, x, block)
    recorder.assemble([(source, target)])
    return result
