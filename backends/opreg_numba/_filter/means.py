"""A mean along one axis, as a running sum down whole lines. Each lane of a vector has one line.

A running sum that meets NaN or Inf never recovers. The job then runs again in a careful form, which
sums only the finite elements, and counts the others as they enter and leave.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from propcache import cached_property

from opreg import Problem
from opreg.sizes import Deferred, largest, smallest
from opreg_numba._filter.plan import Axis, boundary
from opreg_numba._filter.rows import (
    Conversion,
    element_of,
    fill_of,
    list_edges,
    load_as_floats,
    read_row,
    source_of,
    store_from_floats,
    write_row,
)
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    Words,
    branches,
    call,
    either,
    joined,
    loop,
    maximum,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Code, Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.buffers import off_the_same_sets
from opreg_numba._runtime.boxes import balanced
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout, all_or_one
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div, round_up, times
from opreg_numba._target.types import Element, Vectors

_ROWS_TOGETHER = 4
_STRETCH = 512  # the elements of a row that are staged at a time, unless the window is longer
_WIDEST_STRIP = 1024
_SHORTEST_ROW = 24  # that is worth staging
_CYCLES_PER_ELEMENT = 2


class Lines(NamedTuple):
    """The data as (outer, length, inner). A task takes some of `outer` or some of `inner`.

    Attributes:
        axis: The axis of the windows. Its box is the positions that are staged at a time.
        share: How many of `outer` or of `inner` a task takes.
        buffer, pitch, edges: Where rows are staged in the scratch, or else the sums are kept.
    """

    axis: Axis
    outer: Size
    share: Size
    buffer: Size
    pitch: Size = 0
    edges: Size = 0
    read_row: Code = 0
    write_row: Code = 0


class Running(NamedTuple):
    """What a mean is compiled for.

    Attributes:
        gathers: Whether the lanes take lines from along `outer`, because rows are too short.
        rows, inner: For a mean along rows, how many go together, and the lines in each.
    """

    vectors: Vectors
    source: Element
    target: Element
    is_careful: bool
    gathers: bool = False
    rows: int = 0
    inner: int = 0

    @property
    def sums(self) -> int:
        """The running sums of one line."""
        return 3 if self.is_careful else 1

    def terms(self, values: Vector) -> list[Vector]:
        """Return what elements add to each of those. A NaN counts as both infinities."""
        if not self.is_careful:
            return [values]
        zero, one = values.like(0), values.like(1)
        counts = [either(is_not, zero, one) for is_not in (values < math.inf, values > -math.inf)]
        return [either(abs(values) < math.inf, values, zero), *counts]

    def changes(self, entering: Vector, leaving: Vector) -> list[Vector]:
        return list(map(Vector.__sub__, self.terms(entering), self.terms(leaving)))


def _total(sums: list[Vector]) -> Vector:
    total = sums[0]
    for count, infinity in zip(sums[1:], (math.inf, -math.inf), strict=False):
        total = either(count > 0, total + infinity, total)
    return total


def _is_lost(sums: Vector) -> Int:
    return select((sums - sums).is_nan().any(), 1, 0)


@Routine
def mean_down(variant: Running, lines: Lines, arrays: Words, scratch: Pointer, task: Int) -> Int:
    """Go down a strip of neighbouring lines, whose sums stay in the first cache."""
    axis, lanes, source, target = lines.axis, variant.vectors.lanes, variant.source, variant.target
    inner, zero = axis.source_step, Vector.full(0, variant.vectors)
    # The lanes have neighbours in `inner`, or else the same part of neighbours in `outer`.
    apart = axis.length * inner
    if variant.gathers:
        first, extent, corner = task // inner * lines.share, lines.outer, task % inner
    else:
        strips = (inner + lines.share - 1) // lines.share
        first, extent, corner = task % strips * lines.share, inner, task // strips * apart
    stride, together = (apart, 1) if variant.gathers else (1, lanes)
    corner, width = corner + first * stride, minimum(lines.share, extent - first)
    fill, size = fill_of(arrays, variant.vectors).broadcast(lanes), zero.holding(axis.halo + 1)
    parts = range(0, lanes, together)
    kept = [scratch + (lines.buffer + index * lines.share) for index in range(variant.sums)]

    def row(step: Int) -> tuple[Int, Int]:
        found = source_of(axis, axis.start + step)
        return found, arrays[1] + (corner + maximum(found, 0) * inner) * source.itemsize

    def read(address: Int, x: Int) -> Vector:
        places = (address + (x + lane) * stride * source.itemsize for lane in parts)
        return joined([load_as_floats(place, source, zero.element, together) for place in places])

    def write(address: Int, x: Int, means: Vector) -> None:
        for lane in parts:
            place = address + (x + lane) * stride * target.itemsize
            store_from_floats(place, target, means.shuffled(range(lane, lane + together)))

    for offset in loop(0, width, lanes):
        for sums in kept:
            (sums + offset).store(zero)
    for step in loop(axis.halo + axis.length):
        (new, entering), (old, leaving) = row(step), row(maximum(step - axis.halo - 1, 0))
        out = arrays[0] + (corner + (step - axis.halo) * inner) * target.itemsize
        for is_usual in branches((step > axis.halo) & ((new | old) >= 0)):
            # The last vector overlaps the one before it, and has sums of its own.
            for offset in loop(0, width, lanes):
                x = minimum(offset, width - lanes)
                added, removed = read(entering, x), read(leaving, x)
                if not is_usual:
                    added, removed = either(new < 0, fill, added), either(old < 0, fill, removed)
                    removed = either(step > axis.halo, removed, zero)
                changes = zip(kept, variant.changes(added, removed), strict=True)
                totals = [(sums + offset).load(lanes) + change for sums, change in changes]
                for sums, total in zip(kept, totals, strict=True):
                    (sums + offset).store(total)
                with only_if(step >= axis.halo):
                    write(out, x, _total(totals) / size)
    is_lost = Variable(Int.of(0))
    for offset in loop(0, width, lanes):
        is_lost.value |= _is_lost((kept[0] + offset).load(lanes))
    return is_lost.value


def _transposed(rows: list[Vector], count: int) -> list[Vector]:
    """Return the `count` columns of a block that is as wide as that."""
    block = joined(rows)
    return [block.shuffled(range(column, block.lanes, count)) for column in range(count)]


class _RowSums:
    """The sums of a few staged rows, with a lane for each. A row's `inner` lines take turns."""

    def __init__(self, variant: Running, lines: Lines, scratch: Pointer) -> None:
        self._variant, self._taps = variant, lines.axis.halo + 1
        self.rows = [scratch + (lines.buffer + row * lines.pitch) for row in range(variant.rows)]
        zero = Vector.full(0, variant.vectors._replace(lanes=variant.rows))
        self.queues = [[Variable(zero) for _ in range(variant.inner)] for _ in range(variant.sums)]

    def _add(self, queue: list[Variable[Vector]], changes: list[Vector]) -> list[Vector]:
        totals = [each.value for each in queue]
        for change in changes:
            totals.append(totals[-len(queue)] + change)
        for each, total in zip(queue, totals[-len(queue) :], strict=True):
            each.value = total
        return totals[len(queue) :]

    def start(self) -> None:
        """Add all of the first window but its end. The position before it has nothing to remove."""
        variant = self._variant
        for offset in loop(variant.inner, self._taps * variant.inner):
            (values,) = _transposed([(row + offset).load(1) for row in self.rows], 1)
            for queue, term in zip(self.queues, variant.terms(values), strict=True):
                self._add(queue, [term])
        for row in self.rows:
            row.store(Vector.full(0, variant.vectors._replace(lanes=variant.inner)))

    def advance(self, offset: Int, lanes: int) -> None:
        """Replace a vector of each row, which has now left the windows, by means."""
        variant, reach = self._variant, self._taps * self._variant.inner
        starts = [row + offset for row in self.rows]
        changes = [variant.changes((at + reach).load(lanes), at.load(lanes)) for at in starts]
        sums = [
            _transposed(self._add(queue, _transposed(list(own), lanes)), variant.rows)
            for queue, own in zip(self.queues, zip(*changes, strict=True), strict=True)
        ]
        for start, totals in zip(starts, zip(*sums, strict=True), strict=True):
            start.store(_total(list(totals)) / totals[0].holding(self._taps))


@Routine
def mean_along(variant: Running, lines: Lines, arrays: Words, scratch: Pointer, task: Int) -> Int:
    """Go along a few rows, a stretch at a time. A last task repeats its last row."""
    axis, inner, lanes = lines.axis, variant.inner, variant.vectors.lanes
    sums, edges = _RowSums(variant, lines, scratch), Words(scratch + lines.edges)
    numbers = [minimum(task * variant.rows + row, lines.outer - 1) for row in range(variant.rows)]
    corners, fill = [n * axis.length * inner for n in numbers], fill_of(arrays, variant.vectors)
    for done in loop(0, axis.length, axis.box):
        count, first = minimum(axis.box, axis.length - done), axis.start - 1 + done
        staged, width = count + axis.halo + 1, count * inner
        list_edges(edges, axis, first, staged)
        for corner, row in zip(corners, sums.rows, strict=True):
            data = arrays[1] + corner * variant.source.itemsize
            call(lines.read_row, axis, data, row, first, staged, edges, fill)
            (row + staged * inner).store(Vector.full(0, variant.vectors))
        with only_if(done.equals(0)):
            sums.start()
        for offset in loop(0, width, lanes):
            sums.advance(offset, lanes)
        for corner, row in zip(corners, sums.rows, strict=True):
            out = arrays[0] + (corner + done * inner) * variant.target.itemsize
            call(lines.write_row, axis, row, out, width)
    return functools.reduce(Int.__or__, (_is_lost(total.value) for total in sums.queues[0]))


def _strips(
    variant: Running, axis: Axis, outer: int, threads: int, scratch: ScratchLayout
) -> tuple[int, Lines, int]:
    """Return the routine, the record and the number of tasks for `mean_down`."""
    inner, vectors = axis.source_step, variant.vectors
    extent, others = (outer, inner) if variant.gathers else (inner, outer)
    widest = 2 * _WIDEST_STRIP // (axis.length * inner) if variant.gathers else _WIDEST_STRIP
    share = balanced(extent, smallest(widest, ceil_div(extent, ceil_div(threads, others))))
    share = round_up(share, 2 * vectors.line)
    while 0 < extent % share < vectors.lanes:  # the last strip needs a whole vector too
        share += vectors.lanes
    lines = Lines(axis, outer, share, scratch.reserve(variant.sums * share))
    return mean_down.compile(variant), lines, others * ceil_div(extent, share)


def _rows(
    variant: Running, axis: Axis, outer: int, scratch: ScratchLayout
) -> tuple[int, Lines, int]:
    """Return the same for `mean_along`."""
    inner, vectors, staged = int(axis.source_step), variant.vectors, axis.box + axis.halo + 1
    rows = _ROWS_TOGETHER if outer > 2 else 1
    pitch = off_the_same_sets(staged * inner + vectors.lanes, vectors)
    places = scratch.reserve(rows * pitch), pitch, scratch.reserve(staged)
    reader = read_row.compile(Conversion(vectors, variant.source))
    writer = write_row.compile(Conversion(vectors, variant.target))
    task = mean_along.compile(variant._replace(rows=rows, inner=inner))
    return task, Lines(axis, outer, rows, *places, reader, writer), ceil_div(outer, rows)


def _job(problem: Problem, cpu: Cpu, is_careful: bool) -> Job:
    params, shape = problem.params, problem.output.shape
    (number,), vectors = params.passes, Vectors.of(cpu, np.dtype(np.float64))
    outer, length, inner = math.prod(shape[:number]), shape[number], math.prod(shape[number + 1 :])
    taps, start, scratch = params.kernel[number], params.start[number], ScratchLayout(8)
    source, target = element_of(problem.inputs["data"].dtype), element_of(problem.output.dtype)
    gathers = inner < vectors.lanes <= outer and length * inner < _SHORTEST_ROW
    variant = Running(vectors, source, target, is_careful, gathers)
    cycles = times(outer * (length + taps) * inner, _CYCLES_PER_ELEMENT * variant.sums)
    threads = all_or_one(cycles, problem, cpu)
    stretch = smallest(round_up(largest(_STRETCH // inner, taps), vectors.lanes), length)
    ends = boundary(params.modes[number], length, start - 1)
    axis = Axis(length, length, stretch, 1, start, taps - 1, inner, inner, inner, *ends)
    if inner >= vectors.lanes or gathers:
        task, lines, tasks = _strips(variant, axis, outer, threads, scratch)
    else:
        task, lines, tasks = _rows(variant, axis, outer, scratch)
    return Job(task, lines, tasks, threads, scratch, cycles // threads)


class Mean(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        self.adopt(_job(problem, cpu, is_careful=False))
        self._problem, self._cpu = Deferred(problem), cpu

    @cached_property
    def _careful(self) -> Job:
        return _job(self._problem(), self._cpu, is_careful=True)

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        if self.job.run(out, *inputs):
            self._careful.run(out, *inputs)
