"""Helpers for both kernels, which compute the result in blocks, each from a box of the image."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opreg import Problem
from opreg.activation import activate
from opreg.convolution import Geometry

Array = NDArray[Any]
Box = tuple[slice, ...]

_SMALLEST_BLOCK_BYTES = 64 << 10


def budget_bytes(workspace_mb: float) -> float:
    """Return what a kernel's own arrays may take. The rest is for NumPy's and SciPy's buffers."""
    return max(workspace_mb * 0.7 * 2**20, _SMALLEST_BLOCK_BYTES)


def grouped(geometry: Geometry, data: Array, weight: Array, out: Array) -> list[Array]:
    """View the operands of either layout as channels-first, with an axis for the groups.

    They become (batch, groups, channels, *image), (groups, filters, channels, *kernel) and
    (batch, groups, filters, *result).
    """
    g = geometry
    shapes = (
        (g.batch, g.groups, g.channels, *g.image),
        (g.groups, g.filters, g.channels, *g.kernel),
        (g.batch, g.groups, g.filters, *g.result),
    )
    arrays = (np.moveaxis(each, -1 if g.channels_last else 1, 1) for each in (data, weight, out))
    return [array.reshape(shape) for array, shape in zip(arrays, shapes, strict=True)]


def parts(size: int, length: int) -> int:
    """Return how many parts of this length it takes to cover a size."""
    return -(-size // length)


def cover(sizes: Sequence[int], block: Sequence[int]) -> Iterator[Box]:
    """Yield the blocks that cover these sizes. The last on each axis may be short."""
    counts = list(map(parts, sizes, block))
    for number in range(math.prod(counts)):
        axes = zip(map(int, np.unravel_index(number, counts)), block, sizes, strict=True)
        yield tuple(slice(i * length, min((i + 1) * length, size)) for i, length, size in axes)


def covered_lengths(
    counts: Sequence[int], steps: Sequence[int], spans: Sequence[int]
) -> tuple[int, ...]:
    """Return the length covered on each axis by `count` spans that start `step` apart."""
    return tuple((n - 1) * step + span for n, step, span in zip(counts, steps, spans, strict=True))


def read_block(image: Array, corner: Sequence[int], block: Array) -> None:
    """Copy into `block` what starts at `corner` of the last axes, with zeros outside the image."""
    source, target = [slice(None)] * image.ndim, [slice(None)] * image.ndim
    for axis, start in enumerate(corner, image.ndim - len(corner)):
        first = max(start, 0)
        stop = max(first, min(start + block.shape[axis], image.shape[axis]))
        source[axis], target[axis] = slice(first, stop), slice(first - start, stop - start)
    inside = image[tuple(source)]
    if inside.shape != block.shape:
        block.fill(0)
    block[tuple(target)] = inside


def finish(
    out: Array, problem: Problem, bias: Array | None = None, residual: Array | None = None
) -> None:
    """Add the bias and the residual, and activate, in place."""
    geometry = Geometry.of(problem)
    if bias is not None:
        out += bias if geometry.channels_last else bias.reshape(-1, *[1] * geometry.rank)
    if residual is not None:
        out += residual
    activate(out, problem.params)
