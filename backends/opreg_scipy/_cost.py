"""Estimates the FFT kernel's time, and chooses its block sizes by that. SciPy is not imported."""

import bisect
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

import opreg
from opreg.convolution import Geometry
from opreg.extend import estimated_seconds
from opreg_scipy._blocks import budget_bytes, covered_lengths, parts

_FAST_LENGTHS = sorted(odd << power for odd in (1, 3, 5, 9, 15, 25) for power in range(80))
_STEP_BYTES = 1 << 20  # blocks are transformed together up to this size, which stays in cache
_GROWTHS = (2, 4, 6, 8, 16)  # the lengths tried for a block, as multiples of the kernel's span
_SHORTEST_POINTS = 2048  # a block is tried at no fewer points than this, where it can be

# Nanoseconds on one core, for real float64.
_TRANSFORM_NS = 0.26  # per point and bit of the block's size
_COPY_NS = 1.0  # per point that enters or leaves a transform
_CHECK_NS = 1.4  # per point, to check the error, unless the block is a line
_PRODUCT_NS = 1.6  # per point, channel and filter
_ODD_LINE = 0.4  # what a line outside a vector adds, for each lane that it leaves idle
_BLOCK_NS = 12_000  # the interpreter's time for a block
_STEP_NS = 100_000  # and for a step
_THIN_EDGES_NS = 250_000  # to look again at the outputs whose windows are mostly padding
_UNCOUNTED = 1.2  # for the look at the operands, and the doubtful outputs that are summed again
_PARALLEL_SHARE = 0.4  # only the transforms themselves use threads

# With fewer taps, one product of spectra per filter and channel already costs more than the sum.
_FEWEST_TAPS = 32
_FEWEST_PRODUCTS = 2**18  # fewer are summed before the interpreter has set up a transform


class Blocking(NamedTuple):
    """One step of the FFT kernel: `blocks` blocks of the image against one tile of the weight.

    Attributes:
        taps: The tile's part of the kernel. It is all of it, unless the workspace is too small.
        pixels: The results that one block yields on each axis.
        lengths: The block's size, and so the transform's.
    """

    taps: tuple[int, ...]
    pixels: tuple[int, ...]
    lengths: tuple[int, ...]
    blocks: int = 1
    groups: int = 1
    filters: int = 1
    channels: int = 1

    def nbytes(self, dtype: np.dtype[Any]) -> int:
        """Bound a step's memory: each plane lives as samples, a spectrum and two copies."""
        planes = self.filters * self.channels + self.blocks * (self.channels + self.filters)
        # A real transform has up to two more numbers in each row.
        points = math.prod(self.lengths[:-1]) * (self.lengths[-1] + 2)
        return 4 * self.groups * planes * points * dtype.itemsize


def _blocks_in_all(g: Geometry, blocking: Blocking) -> int:
    return g.batch * math.prod(map(parts, g.result, blocking.pixels))


def _lanes(dtype: np.dtype[Any]) -> int:
    """Return how many lines SciPy transforms at once, in one vector of 128 bits."""
    return 128 // int(np.finfo(dtype).bits)


def _passes(lines: int, lanes: int) -> float:
    """Return the time of these lines, in lines of a full vector. The odd ones go one by one."""
    return lines + lines % lanes * (lanes - 1) * _ODD_LINE


def block_count(g: Geometry, b: Blocking) -> int:
    """Count the blocks that a call transforms, once for each tile of the weight."""
    sizes = g.groups, g.filters, g.channels, *g.kernel
    tile = b.groups, b.filters, b.channels, *b.taps
    return _blocks_in_all(g, b) * math.prod(map(parts, sizes, tile))


def nanoseconds(problem: opreg.Problem, blocking: Blocking) -> float:
    """Estimate the time of a call on one core."""
    g, b, dtype = Geometry.of(problem), blocking, problem.output.dtype
    blocks, points = _blocks_in_all(g, b), math.prod(b.lengths)
    filter_tiles, channel_tiles = parts(g.filters, b.filters), parts(g.channels, b.channels)
    planes = g.filters * g.channels
    transforms: float = planes + blocks * (g.channels * filter_tiles + g.filters * channel_tiles)
    if g.rank == 1:
        lines, lanes = b.groups * min(b.channels, b.filters), _lanes(dtype)
        steps, rest = divmod(blocks, b.blocks)
        passes = steps * _passes(b.blocks * lines, lanes) + _passes(rest * lines, lanes)
        transforms *= passes / max(blocks * lines, 1)
    transform = _TRANSFORM_NS * math.log2(points) + _COPY_NS + _CHECK_NS * (g.rank > 1)
    if points * dtype.itemsize > _STEP_BYTES:
        transform *= 1.4  # the block has left the cache
    elif g.rank == 1:  # a vector's lines are transformed together, so they leave it sooner
        transform *= 1 + 0.2 * math.log2(max(points * dtype.itemsize * lanes / _STEP_BYTES, 1))
    per_point = transforms * transform + blocks * planes * _PRODUCT_NS
    arithmetic: float = g.groups * points * per_point * (dtype.itemsize + 2) / 10
    tiles = parts(g.groups, b.groups) * filter_tiles * channel_tiles
    overhead = tiles * (blocks * _BLOCK_NS + (1 + parts(blocks, b.blocks)) * _STEP_NS)
    return math.prod(map(parts, g.kernel, b.taps)) * (arithmetic + overhead)


def _one_plane(
    g: Geometry, taps: tuple[int, ...], growth: int, shortest: float = 0, lanes: int = 1
) -> Blocking:
    """Split each axis evenly into blocks of about `growth` spans, of a fast length.

    If there are more blocks than `lanes`, they are made a multiple of it.
    """
    spans = covered_lengths(taps, g.dilate, [1] * g.rank)
    pixels, lengths = [], []
    for size, stride, span in zip(g.result, g.stride, spans, strict=True):
        wanted = max(growth * span, int(shortest ** (1 / g.rank)))
        count = parts(size, (wanted - span) // stride + 1)
        most = parts(size, count if count < lanes else parts(count, lanes) * lanes)
        length = _FAST_LENGTHS[bisect.bisect_left(_FAST_LENGTHS, (most - 1) * stride + span)]
        lengths.append(length)
        pixels.append(min(size, (length - span) // stride + 1))
    return Blocking(taps, tuple(pixels), tuple(lengths))


def _filled(g: Geometry, plane: Blocking, dtype: np.dtype[Any], budget: float) -> Blocking:
    """Take all the channels and filters that fit, then groups and blocks while in cache."""
    b = plane._replace(filters=max(g.filters, 1), channels=max(g.channels, 1))
    while b.nbytes(dtype) > budget and b != plane:
        if b.filters >= b.channels:
            b = b._replace(filters=parts(b.filters, 2))
        else:
            b = b._replace(channels=parts(b.channels, 2))
    room = int(budget // b.nbytes(dtype))
    block_bytes = math.prod(b.lengths) * dtype.itemsize * max(b.filters, b.channels)
    in_cache = _STEP_BYTES // block_bytes
    if g.rank == 1 and b.filters == b.channels == 1:
        in_cache = max(in_cache // _lanes(dtype), 1) * _lanes(dtype)
    count = max(1, min(room, in_cache))
    blocks = max(1, min(count, _blocks_in_all(g, b)))
    return b._replace(blocks=blocks, groups=min(g.groups, count // blocks))


@functools.lru_cache(maxsize=8)  # the estimate and the Op ask in turn
def choose_blocking(problem: opreg.Problem, growth: int) -> Blocking:
    """Return the fastest of a few blockings that fit the workspace, even `growth` times over."""
    g, dtype = Geometry.of(problem), problem.output.dtype
    budget, taps = budget_bytes(problem.params.workspace / growth), list(g.kernel)
    while (least := _one_plane(g, tuple(taps), _GROWTHS[0])).nbytes(dtype) > budget:
        if max(taps) == 1:
            break
        longest = max(range(g.rank), key=lambda axis: (taps[axis] - 1) * g.dilate[axis])
        taps[longest] = parts(taps[longest], 2)
    lanes = _lanes(dtype) if g.rank == g.channels == 1 else 1
    roomy = (_one_plane(g, least.taps, n, _SHORTEST_POINTS * n // 2, lanes) for n in _GROWTHS)
    planes = dict.fromkeys([least, *(plane for plane in roomy if plane.nbytes(dtype) <= budget)])
    options = (_filled(g, plane, dtype, budget) for plane in planes)
    return min(options, key=lambda blocking: nanoseconds(problem, blocking))


def _on_threads(problem: opreg.Problem, nanoseconds: float) -> float:
    share = 1 - _PARALLEL_SHARE + _PARALLEL_SHARE / problem.num_threads
    return nanoseconds / 1e9 * _UNCOUNTED * share


def _may_pay(problem: opreg.Problem) -> bool:
    return (
        math.prod(problem.params.kernel) >= _FEWEST_TAPS
        and Geometry.of(problem).products >= _FEWEST_PRODUCTS
    )


def least_seconds(problem: opreg.Problem) -> float | None:
    """Return a lower bound on `seconds`, whatever the blocking, or None if no FFT could pay."""
    if not _may_pay(problem):
        return None
    g = Geometry.of(problem)
    points = g.batch * g.groups * math.prod(map(max, g.kernel, g.result))
    transform = _TRANSFORM_NS * math.log2(math.prod(g.kernel)) + _COPY_NS + _CHECK_NS * (g.rank > 1)
    per_point = (g.channels + g.filters) * transform + g.channels * g.filters * _PRODUCT_NS
    arithmetic: float = points * per_point * (problem.output.dtype.itemsize + 2) / 10
    return _on_threads(problem, arithmetic + 2 * _STEP_NS)  # a step for each operand


def seconds(problem: opreg.Problem) -> float:
    g = Geometry.of(problem)
    has_thin_edges = any(2 * max(pad) > span for pad, span in zip(g.pad, g.span, strict=True))
    transforming = nanoseconds(problem, choose_blocking(problem, 1))
    return _on_threads(problem, transforming + _THIN_EDGES_NS * has_thin_edges)


def speedup(problem: opreg.Problem) -> float:
    """Return the time of the direct sum, to which doubtful blocks are left, over the FFT's."""
    direct = _may_pay(problem) and estimated_seconds(
        dataclasses.replace(problem, accuracy="strict")
    )
    return direct / seconds(problem) if direct else 0
