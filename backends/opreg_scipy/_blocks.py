"""Helpers for both kernels, which compute the result in blocks, each from a box of the image."""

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
_LONGEST_DOT = 10_000  # OpenBLAS starts its own threads for a longer one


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
    if not sizes:
        yield ()
        return
    # itertools.product would first list every block of each axis.
    for start in range(0, sizes[0], block[0]):
        first = slice(start, min(start + block[0], sizes[0]))
        for rest in cover(sizes[1:], block[1:]):
            yield (first, *rest)


def covered_lengths(
    counts: Sequence[int], steps: Sequence[int], spans: Sequence[int]
) -> tuple[int, ...]:
    """Return the length covered on each axis by `count` spans that start `step` apart."""
    return tuple((n - 1) * step + span for n, step, span in zip(counts, steps, spans, strict=True))


def read_block(image: Array, corner: Sequence[int], steps: Sequence[int], block: Array) -> None:
    """Copy into `block` what starts at `corner` of the last axes, with zeros outside the image.

    The image's elements are first spread `steps` apart, with zeros between them.
    """
    source, target = [slice(None)] * image.ndim, [slice(None)] * image.ndim
    for axis, (start, step) in enumerate(zip(corner, steps, strict=True), -len(corner)):
        first = max(parts(start, step), 0)
        stop = max(first, min(parts(start + block.shape[axis], step), image.shape[axis]))
        source[axis] = slice(first, stop)
        target[axis] = slice(first * step - start, stop * step - start, step)
    inside = image[tuple(source)]
    if inside.shape != block.shape:
        block.fill(0)
    block[tuple(target)] = inside


def dots(left: Array, right: Array) -> Array:
    """Sum the products of real arrays along the last axis, on this thread."""
    is_short = left.shape[-1] <= _LONGEST_DOT
    sums: Array = np.vecdot(left, right) if is_short else np.einsum("...i,...i", left, right)
    return sums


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
