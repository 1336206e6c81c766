"""Helpers for both kernels, which compute the result in blocks, each from a box of the image."""

from collections.abc import Sequence

import numpy as np

from opreg.convolution import overlap
from opreg.extend import Array

Box = tuple[slice, ...]

_SMALLEST_BLOCK_BYTES = 64 << 10
_LONGEST_DOT = 10_000  # OpenBLAS starts its own threads for a longer one


def budget_bytes(workspace_mb: float) -> float:
    """Return what a kernel's own arrays may take. The rest is for NumPy's and SciPy's buffers."""
    return max(workspace_mb * 0.7 * 2**20, _SMALLEST_BLOCK_BYTES)


def parts(size: int, length: int) -> int:
    """Return how many parts of this length it takes to cover a size."""
    return -(-size // length)


def covered_lengths(
    counts: Sequence[int], steps: Sequence[int], spans: Sequence[int]
) -> tuple[int, ...]:
    """Return the length covered on each axis by `count` spans that start `step` apart."""
    return tuple((n - 1) * step + span for n, step, span in zip(counts, steps, spans, strict=True))


def read_block(image: Array, corner: Sequence[int], steps: Sequence[int], block: Array) -> None:
    """Copy into `block` what starts at `corner` of the last axes, with zeros outside the image.

    The image's elements are first spread `steps` apart, with zeros between them.
    """
    first = image.ndim - len(corner)
    starts = (-start for start in corner)
    axes = map(overlap, starts, steps, image.shape[first:], block.shape[first:])
    target, source = zip(*axes, strict=True)
    inside = image[..., *source]
    if inside.shape != block.shape:
        block.fill(0)
    block[..., *target] = inside


def dots(left: Array, right: Array) -> Array:
    """Sum the products of real arrays along the last axis, on this thread."""
    is_short = left.shape[-1] <= _LONGEST_DOT
    sums: Array = np.vecdot(left, right) if is_short else np.einsum("...i,...i", left, right)
    return sums
