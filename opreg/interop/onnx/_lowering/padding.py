"""Pad, as one call of `Assemble`: the input is one piece, and the borders are more."""

import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from opreg import DTypeError, ParamError, ShapeError
from opreg.convolution import padded_runs, source_positions
from opreg.extend import brief
from opreg.interop.onnx._lowering.arguments import axes_in, integers
from opreg.interop.onnx._lowering.arranging import new_like, picked
from opreg.interop.onnx._lowering.recorder import MAX_PIECES, Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor

_MODES = {"constant": "zeros", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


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
