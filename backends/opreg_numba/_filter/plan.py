"""Cuts a filter's output into boxes, and lists the sums that make one box."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg import Problem
from opreg_numba._jit.records import Size, Table
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._runtime.tasks import offsets, steps
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import Vectors

TILE_VECTORS = 4  # the sums in registers are two rows of this many vectors
REPLICATE, CONSTANT = 0, -1  # the periods that stand for the modes that have none
_LONGEST_PLAIN_MEAN = 12
_RUNS_PER_LEVEL = 4
_ROW_COST = 128  # starting on a row of a box costs as much as this many elements do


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


class Step(NamedTuple):
    """One sum over the buffers. Its taps lie in columns, which run down the rows of a buffer.

    Attributes:
        sources, weights: Where the top of each column is, in the scratch and among the weights.
        pairs: This many of the first columns each stand for two taps of a row, a vector apart.
            Those load nearly the same vectors.
        height, weight_step: The taps in a column, and how far apart their weights are.
        halos: For each axis, how much more than the box this step must compute.
        divisor: The length of a mean that this step completes, or else 0.
        is_cut: Whether another pass follows, which needs values of the output's dtype.
    """

    columns: Size
    sources: Table
    weights: Table
    height: Size
    weight_step: Size
    target: Size
    halos: Table
    divisor: Size
    is_cut: Size
    pairs: Size = 0


class Boxes(NamedTuple):
    """The work of one problem.

    Attributes:
        inner: The elements at each position of the last axis, such as an image's three colours.
        staged: Where the data goes in the scratch.
        edges: Room there for the sources of a row's ends, one word for each position.
    """

    axes: list[Axis]
    inner: Size
    steps: list[Step]
    step_count: Size
    staged: Size
    edges: Size


class _Window(NamedTuple):
    """One axis as the problem states it. `turn` counts the passes before this axis's own."""

    length: int
    size: int
    taps: int
    start: int
    mode: str
    turn: int | None

    @property
    def is_plain(self) -> bool:
        return self.turn is None and (self.size, self.taps, self.start) == (self.length, 1, 0)


def _windows(problem: Problem, shortest_row: int) -> tuple[list[_Window], int]:
    """Merge the axes that the filter leaves alone. A short last one becomes `Boxes.inner`."""
    params, lengths = problem.params, problem.inputs["data"].shape
    turns = {axis: turn for turn, axis in enumerate(params.passes or ())}
    axes = zip(lengths, params["shape"], params.kernel, params.start, params.modes, strict=True)
    merged: list[_Window] = []
    for number, values in enumerate(axes):
        window = _Window(*values, turns.get(number))
        if window.is_plain and merged and merged[-1].is_plain:
            length = merged.pop().length * window.length
            window = window._replace(length=length, size=length)
        if not window.is_plain or window.length > 1:
            merged.append(window)
    if len(merged) > 1 and merged[-1].is_plain and merged[-1].length < shortest_row:
        return merged[:-1], merged[-1].length
    return merged or [_Window(1, 1, 1, 0, "constant", None)], 1


def _box(windows: Sequence[_Window], inner: int, room: int) -> list[int]:
    """Halve the axis that wastes the least on halos, until a staged box has `room` elements."""
    box, halos = [window.size for window in windows], [window.taps - 1 for window in windows]
    waste = [halo + 0.5 for halo in halos[:-1]] + [halos[-1] + _ROW_COST / inner]
    shortest = [2 * halo + 1 for halo in halos[:-1]] + [2 * halos[-1] + _ROW_COST / 2 / inner]
    while inner * math.prod(map(int.__add__, box, halos)) > room:
        worthwhile = [axis for axis, size in enumerate(box) if size > max(shortest[axis], 1)]
        if not worthwhile:
            break
        axis = max(worthwhile, key=lambda axis: box[axis] / waste[axis])
        box[axis] = ceil_div(box[axis], 2)
    return box


def _boundary(window: _Window) -> tuple[int, int, int]:
    if window.mode == "constant":
        return CONSTANT, 0, 0
    if window.mode == "replicate" or window.length == 1:
        return REPLICATE, 0, 0
    has_twins = window.mode == "symmetric"
    period = window.length if window.mode == "circular" else 2 * (window.length - 1 + has_twins)
    return period, -(window.start // period) * period, period - has_twins


def mean_scale(problem: Problem) -> float:
    """Return a power of two that keeps a mean's sum from overflowing, and rounds nothing."""
    return float(0.5 ** max(problem.params.kernel).bit_length())


class _Steps:
    """Collects the steps, and gives each a buffer that holds nothing still needed."""

    def __init__(
        self, axes: list[Axis], elements: int, scratch: ScratchLayout, skips: bool, lanes: int
    ) -> None:
        self._strides = [axis.buffer_step for axis in axes]
        self._halos = [axis.halo for axis in axes]
        self._elements, self._scratch, self._skips, self._lanes = elements, scratch, skips, lanes
        # The axis on which two rows of outputs share what they load.
        self._rows = None if skips or len(axes) == 1 else len(axes) - 2
        self.staged = self._latest = scratch.reserve(elements)
        self._buffers = [self.staged]
        self.found: list[Step] = []

    def _add(self, sources: Any, weights: Any, column: tuple[int, int], keep: int) -> None:
        free = [each for each in self._buffers if each not in (self._latest, keep)]
        if not free:
            free.append(self._scratch.reserve(self._elements))
            self._buffers += free
        self._latest, halos = free[0], np.array(self._halos)
        self.found.append(Step(len(sources), sources, weights, *column, free[0], halos, 0, 0))

    def dense(self, kernel: Sequence[int], first_weight: int, has_weights: bool = True) -> None:
        sources, weights, column, weight_step = [], [], (1, 0), int(has_weights)
        for axis, taps in reversed(list(enumerate(kernel))):
            if axis == self._rows:
                column = taps, weight_step
            elif taps > 1:
                sources.append(steps(taps, self._strides[axis]))
                weights.append(steps(taps, weight_step))
            weight_step *= taps
            self._halos[axis] -= taps - 1
        tables = offsets([self._latest], *sources[::-1]), offsets([first_weight], *weights[::-1])
        self._add(*tables, column, self._latest)
        if not self._skips:
            self._pair_up(self._lanes)

    def _pair_up(self, lanes: int) -> None:
        """Pair the taps of the last step, if they are one unbroken row of weights."""
        step = self.found[-1]
        is_row = (
            step.sources[-1] - step.sources[0]
            == step.weights[-1] - step.weights[0]
            == step.columns - 1
        )
        if is_row and step.height == 1 and step.columns > lanes:
            taps = np.arange(step.columns)
            near = taps[taps // lanes % 2 == 0]  # those that have no partner come last
            tables = {"sources": step.sources[near], "weights": step.weights[near]}
            self.found[-1] = step._replace(
                columns=len(near), pairs=step.columns - len(near), **tables
            )

    def line(self, axis: int, taps: int, first_weight: int, has_weights: bool = True) -> None:
        kernel = [taps if each == axis else 1 for each in range(len(self._halos))]
        self.dense(kernel, first_weight, has_weights)

    def window_sum(self, axis: int, taps: int) -> None:
        """Sum a long window as four shorter ones and a remainder: 101 is 4 x 25 + 1.

        That takes a few additions for each digit of the length. A running sum would subtract, and
        so carry rounding errors and NaN along the row. Weight 0 is `mean_scale`, and weight 1 is 1.
        """
        if taps <= _LONGEST_PLAIN_MEAN:
            self.line(axis, taps, 0, has_weights=False)
            return
        data, stride, run = self._latest, self._strides[axis], taps // _RUNS_PER_LEVEL
        self.window_sum(axis, run)
        runs = [self._latest + each * run * stride for each in range(_RUNS_PER_LEVEL)]
        rest = [data + tap * stride for tap in range(run * _RUNS_PER_LEVEL, taps)]
        self._halos[axis] -= taps - run
        self._add(np.array(runs + rest), np.array([1] * len(runs) + [0] * len(rest)), (1, 0), data)

    def end_pass(self, divisor: int, is_cut: bool) -> None:
        self.found[-1] = self.found[-1]._replace(divisor=divisor, is_cut=is_cut)


def _axes(windows: list[_Window], box: list[int], inner: int, pitch: int) -> tuple[list[Axis], int]:
    """Return the axes, and the elements of one buffer."""
    axes: list[Axis] = []
    source = target = buffer = inner
    for window, count in zip(reversed(windows), reversed(box), strict=True):
        halo, boxes = window.taps - 1, ceil_div(window.size, count)
        sizes = window.length, window.size, count, boxes, window.start, halo
        axes.append(Axis(*sizes, source, target, buffer, *_boundary(window)))
        source, target = source * window.length, target * window.size
        buffer = pitch if len(axes) == 1 else buffer * (max(count, 1 + (len(axes) == 2)) + halo)
    return axes[::-1], buffer


def plan_boxes(problem: Problem, vectors: Vectors, cpu: Cpu, scratch: ScratchLayout) -> Boxes:
    tile = TILE_VECTORS * vectors.lanes
    windows, inner = _windows(problem, tile)
    box = _box(windows, inner, cpu.l2 // 4 // vectors.itemsize)
    # A tile may pass the end of a short row. An odd number of lines spreads rows over the cache.
    width = max(box[-1] * inner, tile) + (windows[-1].taps - 1) * inner
    axes, elements = _axes(windows, box, inner, (ceil_div(width, vectors.line) | 1) * vectors.line)
    made = _Steps(axes, elements + tile, scratch, problem.params.skip_zeros, vectors.lanes)
    passes = sorted((w.turn, axis, w.taps) for axis, w in enumerate(windows) if w.turn is not None)
    if not passes:
        made.dense([window.taps for window in windows], 0)
    first_weight, is_mean = 0, "weights" not in problem.inputs
    for turn, axis, taps in passes:
        if is_mean:
            made.window_sum(axis, taps)
        else:
            made.line(axis, taps, first_weight)
        first_weight += taps
        made.end_pass(taps * is_mean, turn + 1 < len(passes))
    edges = scratch.reserve((box[-1] + axes[-1].halo) * 8 // vectors.itemsize)
    return Boxes(axes, inner, made.found, len(made.found), made.staged, edges)
