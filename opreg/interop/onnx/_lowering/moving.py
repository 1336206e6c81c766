"""The nodes that copy data: Concat, Tile, DepthToSpace, SpaceToDepth, Pad and Gather."""

import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from opreg import DTypeError, ParamError, ShapeError
from opreg.convolution import padded_runs, source_positions
from opreg.extend import Array, brief
from opreg.interop.onnx._lowering.axes import new_like, picked, repeated, resampled, with_size
from opreg.interop.onnx._lowering.recorder import (
    MAX_PIECES,
    MAX_SOURCES,
    Decline,
    Recorder,
    axes_in,
    axis_in,
    integers,
)
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor

_MODES = {"constant": "zeros", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


def _claim_on_order(part: Tensor) -> tuple[int, bool, int]:
    """The result lies in memory as the part does that ranks highest here."""
    moving = sum(size > 1 for size in part.without_repeats().shape)
    return moving, part.buffer.known is None, part.size


def _joined(recorder: Recorder, parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if len({part.buffer for part in parts}) > MAX_SOURCES or len(parts) > MAX_PIECES:
        batches = (parts[at : at + MAX_SOURCES] for at in range(0, len(parts), MAX_SOURCES))
        return _joined(recorder, [_joined(recorder, batch, axis) for batch in batches], axis)
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    result = new_like(max(parts, key=_claim_on_order), with_size(parts[0].shape, axis, edges[-1]))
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


def surrounded(
    recorder: Recorder, x: Tensor, fill: Tensor, befores: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Put x at the position `befores` in a tensor of this shape, and a scalar everywhere else."""
    if x.shape == tuple(shape):
        return x
    if not x.size:
        return fill.broadcast_to(shape)
    result = inside = new_like(x, shape)
    borders = []
    for axis in result.order:  # the outermost first, so that its borders are single runs
        start, stop = befores[axis], befores[axis] + x.shape[axis]
        borders += [inside.slice(axis, each) for each in (range(start), range(stop, shape[axis]))]
        inside = inside.slice(axis, range(start, stop))
    recorder.assemble([(x, inside), *((fill.broadcast_to(each.shape), each) for each in borders)])
    return result


def _picked_from(
    recorder: Recorder, x: Tensor, mode: str, befores: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Pad one axis at a time, which takes borders of any number of pieces."""
    for axis, (size, before, total) in enumerate(zip(x.shape, befores, shape, strict=True)):
        positions = source_positions(size, range(-before, total - before), _MODES[mode])
        x = picked(recorder, x, axis, positions)
    return x


def _extended(
    recorder: Recorder, x: Tensor, mode: str, befores: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Fill the borders from x itself."""
    result = new_like(x, shape)
    if not result.size:
        return result
    if not x.size:
        raise ShapeError(f"the mode {mode} has nothing to repeat in shape {x.shape}")
    pieces = [(x, result)]
    for axis, (size, before, total) in enumerate(zip(x.shape, befores, shape, strict=True)):
        if size == total:
            continue
        runs = padded_runs(size, range(-before, total - before), _MODES[mode])
        stretches = list(itertools.islice(runs, MAX_PIECES + 1))
        if len(pieces) * len(stretches) > MAX_PIECES:
            return _picked_from(recorder, x, mode, befores, shape)
        pieces = [
            (source.slice(axis, read), target.slice(axis, written))
            for source, target in pieces
            for written, read in stretches
        ]
    recorder.assemble([(source.broadcast_to(target.shape), target) for source, target in pieces])
    return result


def _fill(recorder: Recorder, node: ir.Node, x: Tensor, value: Tensor | None) -> Tensor:
    if value is None or not value.size:
        return Tensor.of(np.array(node.attributes.get_float("value", 0.0)).astype(x.dtype))
    if value.size != 1:
        raise ShapeError(f"constant_value must be one number, got shape {value.shape}")
    if value.dtype != x.dtype:
        raise DTypeError(f"constant_value must be {x.dtype}, as the data is, got {value.dtype}")
    return recorder.reshape(value, ())


@lowers("Pad")
def _pad(
    recorder: Recorder,
    node: ir.Node,
    x: Tensor,
    pads: Tensor | None = None,
    value: Tensor | None = None,
    axes: Tensor | None = None,
) -> Tensor:
    """The input is one piece of an `Assemble`, and the borders are more."""
    mode = node.attributes.get_string("mode", "constant")
    if mode not in _MODES:
        raise ParamError(f"mode must be one of {', '.join(_MODES)}, got {brief(mode)}")
    widths = integers(recorder, "paddings" if "paddings" in node.attributes else "pads", pads) or []
    named = integers(recorder, "axes", axes)
    padded = axes_in(range(x.ndim) if named is None else named, x.ndim)
    if len(widths) != 2 * len(padded):
        raise ParamError(f"{len(padded)} axes take twice as many pads, got {brief(widths)}")
    shape, befores, kept = list(x.shape), [0] * x.ndim, x
    for axis, before, after in zip(padded, widths, widths[len(padded) :], strict=False):
        shape[axis] += before + after
        befores[axis] = max(before, 0)
        kept = kept.slice(axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
    if min(shape, default=0) < 0:
        raise ShapeError(f"the pads {brief(widths)} cut more than there is of shape {x.shape}")
    if mode == "constant":
        return surrounded(recorder, kept, _fill(recorder, node, x, value), befores, shape)
    return kept if kept.shape == tuple(shape) else _extended(recorder, kept, mode, befores, shape)


def _check_range(indices: Array, size: int) -> None:
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -size <= index < size:
            raise ShapeError(f"the index {index} is out of range for an axis of size {size}")


# It picks from a known input itself, since exporters read every size with it.
@lowers("Gather", makes_views=True)
def _gather(recorder: Recorder, node: ir.Node, x: Tensor, indices: Tensor) -> Tensor:
    """It is a view where the indices are known and evenly spaced, and otherwise a `Resample`."""
    axis = axis_in(node.attributes.get_int("axis", 0), x.ndim)
    size, known = x.shape[axis], indices.value
    if indices.dtype.kind != "i":
        raise DTypeError(f"indices takes signed integers, got {indices.dtype}")
    if known is None:
        result = resampled(recorder, x, axis, recorder.reshape(indices, [indices.size]))
        # `Resample` would take the nearest end for a bad index.
        recorder.guard(lambda _data, given: _check_range(given, size))
    else:
        _check_range(known, size)
        if (data := x.value) is not None:
            return Tensor.of(np.asarray(data.take(known, axis)))
        result = picked(recorder, x, axis, known.ravel().astype(np.int64) % max(size, 1))
    return recorder.reshape(result, with_size(x.shape, axis, *indices.shape))
