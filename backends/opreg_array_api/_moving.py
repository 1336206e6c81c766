"""The operators that move data: `Assemble` and `Resample`."""

import math
from collections.abc import Sequence
from typing import Any

from opreg import Device, Problem
from opreg_array_api._functions import clip
from opreg_array_api._op import sum_dtype


def _positions(device: Device, sizes: Sequence[int], offset: int, strides: Sequence[int]) -> Any:
    positions = device.new((1,), "int64", offset)
    for size, stride in zip(sizes, strides, strict=True):
        if size > 1:
            positions = device.reshape(positions[:, None] + device.arange(size) * stride, (-1,))
    return positions


def _is_one_run(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    return all(
        sizes[at] == 1 or step == math.prod(sizes[at + 1 :]) for at, step in enumerate(strides)
    )


def _in_target_order(piece: Any) -> Any:
    """Turn a piece's axes so that it writes forwards. One that is all the output is then a run."""
    number, sizes, source, source_strides, target, target_strides = piece
    axes = []
    for size, read, written in zip(sizes, source_strides, target_strides, strict=True):
        if written < 0:
            source, target = source + (size - 1) * read, target + (size - 1) * written
        axes.append((abs(written), -read if written < 0 else read, size))
    writes, reads, sizes = ([axis[at] for axis in sorted(axes, reverse=True)] for at in range(3))
    return number, sizes, source, reads, target, writes


def assemble(device: Device, problem: Problem, *inputs: Any) -> Any:
    """The standard cannot scatter, so the pieces are joined and then, if need be, sorted."""
    xp = device.xp
    pieces = [_in_target_order(each) for each in problem.params.pieces if 0 not in each[1]]
    pieces.sort(key=lambda piece: piece[4])
    parts = [
        xp.take(device.reshape(inputs[number], (-1,)), _positions(device, *source), axis=0)
        for number, *source, _, _ in pieces
    ]
    flat = xp.concat(parts) if len(parts) > 1 else parts[0]
    if not all(_is_one_run(piece[1], piece[5]) for piece in pieces):
        targets = xp.concat([_positions(device, piece[1], *piece[4:]) for piece in pieces])
        flat = xp.take(flat, xp.argsort(targets), axis=0)
    return device.reshape(flat, problem.output.shape)


def resample(device: Device, problem: Problem, data: Any, indices: Any, weights: Any = None) -> Any:
    xp, axis, output = device.xp, data.ndim + problem.params.axis, problem.output
    length = data.shape[axis]
    positions = clip(xp, xp.where(indices < 0, indices + length, indices), 0, length - 1)

    def picked(places: Any) -> Any:
        return device.reshape(xp.take(data, device.reshape(places, (-1,)), axis=axis), output.shape)

    if weights is None:
        return picked(positions)
    wide, trailing = sum_dtype(output.dtype), (None,) * (data.ndim - axis - 1)
    factors = device.astype(weights, wide)
    total = sum(
        device.astype(picked(positions[..., tap]), wide) * factors[(..., tap, *trailing)]
        for tap in range(indices.shape[-1])
    )
    return device.astype(total, output.dtype)
