"""Cuts a filter's output into boxes, and lists the sums that make one box."""

import math
import operator
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from opreg import Problem
from opreg.sizes import largest, size_class, smallest
from opreg_numba._jit.records import Size, Table
from opreg_numba._micro.buffers import off_the_same_sets
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._runtime.tables import listed, offsets, scaled, steps
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import Vectors

TILE_VECTORS = 4  # the sums in registers are two rows of this many vectors
REPLICATE, CONSTANT = 0, -1  # the periods that stand for the modes that have none
# Staging an element costs as much as this many taps do, and starting on a row this many.
_STAGING_TAPS, _ROW_TAPS = 5, 1000
# How much more work a box of half the size may be: to fit the cache, or to save memory or time.
_WORTH_THE_CACHE, _WORTH_MORE = 1.05, 1.4
_MOST_ROOMS = 8  # beyond which a box is halved to save memory
_FEWEST_TAPS_IN_STRIPS, _MOST_UNROLLED = 13, 9


class Axis(NamedTuple):
    """One axis of the data, the output and the buffers. Steps count elements.

    Attributes:
        length, size, box: The data's, the output's and one task's.
        start: The position in the data at which the first window begins.
        period, shift, turn: A position p beyond the data holds element q = (p + shift) % period,
            or `turn - q` if that is still too large.
    """

    length: Size
    size: Size
    box: Size
    boxes: Size
    start: Size
    halo: Size
    source_step: Size
    target_step: Size
    buffer_step: Size
    period: Size
    shift: Size
    turn: Size


class Form(IntEnum):
    """How a tile goes through its taps."""

    LINE = auto()  # as the tables list them
    FLAT = auto()  # the same, from a sum of +0
    SPARSE = auto()  # the same, without the weights that are zero
    ROW = auto()  # the same, with pairs first
    DENSE = auto()  # row by row, so that the tile's two rows share what they load
    EVEN = auto()  # folded by sums
    ODD = auto()  # folded by differences
    EVEN_DOWN = auto()  # those two, down the rows of the buffer
    ODD_DOWN = auto()


class Step(NamedTuple):
    """One sum over the buffer.

    Attributes:
        sources, weights: Where each tap is, in a window and among the weights.
        halos: For each axis, how much more than the box this step must compute.
        is_cut: Whether another pass follows, which needs values of the output's dtype.
        stride: How far apart the taps of a pass or of a single row are.
        strip: The elements of each row that are done before the next row's.
        row_taps, plane_taps: The taps in a row of a dense kernel, and in a plane.
        unrolled: The taps in such a row, if they are few and adjacent, or else 1.
        pairs: This many of the first taps each stand for two of a row, a vector apart. Those load
            nearly the same vectors.
    """

    form: Size
    taps: Size
    sources: Table
    weights: Table
    halos: Table
    is_cut: Size = 0
    stride: Size = 0
    strip: Size = 2**40
    row_taps: Size = 0
    plane_taps: Size = 0
    unrolled: Size = 1
    pairs: Size = 0


class Boxes(NamedTuple):
    """The work of one problem.

    Attributes:
        inner: The elements at each position of the last axis, such as an image's three colours.
        buffer: Where the box lies in the scratch.
        edges: Room there for the sources of a row's ends, one word for each position.
    """

    axes: list[Axis]
    inner: Size
    steps: list[Step]
    step_count: Size
    buffer: Size
    edges: Size


class _Window(NamedTuple):
    """One axis as the problem states it. Steps count elements.

    Attributes:
        turn: How many passes come before this axis's own.
        weight_step: How far apart its taps are in one kernel.
    """

    length: int
    size: int
    taps: int
    start: int
    mode: str
    turn: int | None
    source_step: int
    target_step: int
    weight_step: int

    @property
    def is_plain(self) -> bool:
        return self.turn is None and (self.size, self.taps, self.start) == (self.length, 1, 0)


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _windows(problem: Problem, shortest_row: int) -> tuple[list[_Window], int]:
    """Return the axes in the buffer's order, with those merged that the filter leaves alone.

    If such an axis is last and short, it becomes `Boxes.inner`. If rows are still short, a longer
    axis takes their place.
    """
    params, lengths = problem.params, problem.inputs["data"].shape
    turns = {axis: turn for turn, axis in enumerate(params.passes or ())}
    columns = [lengths, params["shape"], params.kernel, params.start, params.modes]
    columns += [[*map(turns.get, range(len(lengths)))], *map(_strides, columns[:3])]
    merged: list[_Window] = []
    for window in map(_Window, *columns):
        if window.is_plain and merged and merged[-1].is_plain:
            length = merged.pop().length * window.length
            window = window._replace(length=length, size=length)
        if not window.is_plain or window.length > 1:
            merged.append(window)
    if not merged:
        return [_Window(1, 1, 1, 0, "constant", None, 1, 1, 1)], 1
    last, longer = merged[-1], [a for a, each in enumerate(merged) if each.size >= shortest_row]
    has_inner = len(merged) > 1 and last.is_plain and last.size < shortest_row
    if has_inner and (merged[-2].size * last.size >= shortest_row or not longer):
        return merged[:-1], int(last.size)
    if longer:
        merged.append(merged.pop(longer[-1]))
    return merged, 1


def _in_turn(windows: Sequence[_Window]) -> list[int]:
    """Return the axes of the passes, in order."""
    return [a for _, a in sorted((w.turn, a) for a, w in enumerate(windows) if w.turn is not None)]


def _box(windows: Sequence[_Window], inner: int, tile: int, room: int, threads: int) -> list[int]:
    """Return a task's sizes: the whole if that fits, or even parts like those of its class."""
    sizes = [window.size for window in windows]
    if threads == 1 and inner * math.prod(w.size + w.taps - 1 for w in windows) <= room:
        return sizes
    grains = [*[1] * len(windows), 2, tile // math.gcd(tile, inner)][-len(windows) :]
    usual = [window._replace(size=size_class(window.size, 4)) for window in windows]
    box = []
    for size, window, side, grain in zip(
        sizes, usual, _halved(usual, inner, grains, room, threads), grains, strict=True
    ):
        parts = largest((size + side // 2) // side, 1) if side < window.size else 1
        box.append(smallest(round_up(ceil_div(size, parts), grain), size))
    return box


def _halved(
    windows: Sequence[_Window], inner: int, grains: list[int], room: int, threads: int
) -> list[int]:
    """Halve the axis that adds the least work, until a box fits `room` and each thread has some.

    Halos are staged again, and computed again by each pass before their own. Where that costs more
    than leaving the cache does, the box stays larger.
    """
    halos = [window.taps - 1 for window in windows]
    order = _in_turn(windows)

    def work(box: list[int]) -> float:
        growths = [1 + halo / size for size, halo in zip(box, halos, strict=True)]
        staged = math.prod(growths)
        total = staged * (_STAGING_TAPS + _ROW_TAPS / inner / (box[-1] + halos[-1]))
        for axis in order:
            staged /= growths[axis]
            total += staged * windows[axis].taps
        return total + (0 if order else math.prod(window.taps for window in windows))

    box = sizes = [window.size for window in windows]
    while True:
        staged = inner * math.prod(map(operator.add, box, halos))
        are_too_few = threads > 1 and math.prod(map(ceil_div, sizes, box)) < 2 * threads
        if staged <= room and not are_too_few:
            return box
        halves = [round_up(ceil_div(size, 2), n) for size, n in zip(box, grains, strict=True)]
        choices = [[*box[:a], n, *box[a + 1 :]] for a, n in enumerate(halves) if n < box[a]]
        limit = _WORTH_MORE if are_too_few or staged > _MOST_ROOMS * room else _WORTH_THE_CACHE
        if not choices or work(smaller := min(choices, key=work)) > limit * work(box):
            return box
        box = smaller


def boundary(mode: str, length: int, start: int) -> tuple[int, int, int]:
    """Return an `Axis`'s period, shift and turn."""
    if mode == "constant":
        return CONSTANT, 0, 0
    if mode == "replicate" or length == 1:
        return REPLICATE, 0, 0
    has_twins = mode == "symmetric"
    period = length if mode == "circular" else 2 * (length - 1 + has_twins)
    return period, -(start // period) * period, period - has_twins


def _axes(windows: list[_Window], box: list[int], inner: int, pitch: int) -> tuple[list[Axis], int]:
    """Return the axes, and the elements of the buffer. A plane has a spare row, for a last tile."""
    axes: list[Axis] = []
    buffer = inner
    for window, count in zip(reversed(windows), reversed(box), strict=True):
        halo, boxes = window.taps - 1, ceil_div(window.size, count)
        sizes = window.length, window.size, count, boxes, window.start, halo
        ends = boundary(window.mode, window.length, window.start)
        axes.append(Axis(*sizes, window.source_step, window.target_step, buffer, *ends))
        buffer = pitch if len(axes) == 1 else buffer * (count + halo + (len(axes) == 2))
    return axes[::-1], buffer


def _one_kernel(problem: Problem, windows: list[_Window], axes: list[Axis], lanes: int) -> Step:
    """List the taps in the order of the weights, whichever axis the buffer has last."""
    params, halos = problem.params, np.zeros(len(axes), np.int64)
    spans = [(w.weight_step, w.taps, a.buffer_step) for w, a in zip(windows, axes, strict=True)]
    sources = offsets(*(steps(taps, step) for _, taps, step in sorted(spans, reverse=True)))
    taps = np.arange(len(sources))
    if params.skip_zeros:
        return Step(Form.SPARSE, len(taps), sources, taps, halos)
    spacing = axes[-1].buffer_step
    reach, is_row = lanes // spacing, windows[-1].taps == len(taps)
    if params.freedom == "reorder" and is_row and reach * spacing == lanes:
        near = taps[taps // reach % 2 == 0]  # those that have no partner come last
        pairs = len(taps) - len(near)
        return Step(Form.ROW, len(near), sources[near], near, halos, stride=spacing, pairs=pairs)
    if len(axes) == 1 or windows[-2].taps == 1:
        return Step(Form.FLAT, len(taps), sources, taps, halos)
    row_taps = windows[-2].weight_step
    shape = {"row_taps": row_taps, "plane_taps": row_taps * windows[-2].taps}
    if row_taps <= _MOST_UNROLLED and listed(sources)[:row_taps] == [*range(row_taps)]:
        shape["unrolled"] = row_taps
    return Step(Form.DENSE, len(taps), sources, taps, halos, **shape)


def _passes(
    problem: Problem, windows: list[_Window], axes: list[Axis], tile: int, room: int
) -> Iterator[Step]:
    """`room` is the elements of the first cache that the rows under a strip may take."""
    halos, first_weight, order = [axis.halo for axis in axes], 0, _in_turn(windows)
    for axis, fold in zip(order, problem.params.folds, strict=True):
        taps, stride, halos[axis] = windows[axis].taps, axes[axis].buffer_step, 0
        is_down = axis == len(axes) - 2
        forms = (Form.EVEN_DOWN, Form.ODD_DOWN) if is_down else (Form.EVEN, Form.ODD)
        turns = np.arange(taps) if fold else np.arange(-1, taps - 1) % taps
        tables = scaled(turns, stride), turns + first_weight, np.array(halos)
        step = Step(
            forms[fold < 0] if fold else Form.LINE, taps, *tables, axis != order[-1], stride
        )
        is_in_strips = is_down and taps >= _FEWEST_TAPS_IN_STRIPS
        yield step._replace(strip=round_up(room // taps + 1, tile)) if is_in_strips else step
        first_weight += taps


def plan_boxes(
    problem: Problem, vectors: Vectors, cpu: Cpu, threads: int, scratch: ScratchLayout
) -> Boxes:
    tile = TILE_VECTORS * vectors.lanes
    windows, inner = _windows(problem, tile)
    box = _box(windows, inner, tile, cpu.l2 * 3 // 4 // vectors.itemsize, threads)
    # A tile may pass the end of a row.
    width = (box[-1] + windows[-1].taps - 1) * inner + tile
    axes, elements = _axes(windows, box, inner, off_the_same_sets(width, vectors))
    if problem.params.passes:
        found = list(_passes(problem, windows, axes, tile, cpu.l1 // 2 // vectors.itemsize))
    else:
        found = [_one_kernel(problem, windows, axes, vectors.lanes)]
    buffer = scratch.reserve(elements)
    edges = scratch.reserve((box[-1] + axes[-1].halo) * 8 // vectors.itemsize)
    return Boxes(axes, inner, found, len(found), buffer, edges)
