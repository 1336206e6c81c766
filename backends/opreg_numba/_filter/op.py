"""The Op of `_Filter`, and the task that takes one box from the data to the output."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg import Problem
from opreg_numba._filter.plan import TILE_VECTORS, Axis, Boxes, mean_scale, plan_boxes
from opreg_numba._filter.rows import Conversion, outside, read_row, source_of, write_row
from opreg_numba._filter.sums import Sums, sum_plane
from opreg_numba._jit.ir import (
    Flag,
    Int,
    Pointer,
    Words,
    branches,
    call,
    either,
    loop,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Code, Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.types import Element, Vectors

_CYCLES_PER_TAP, _CYCLES_TO_MOVE = 1.5, 8  # for each vector of outputs


class Nest(NamedTuple):
    vectors: Vectors
    rank: int


class Work(NamedTuple):
    """One problem.

    Attributes:
        needs_conversion: Whether the output's dtype is not that of the sums.
        numbers: What stands in for inputs that are left out: a mean's two weights, and a fill.
    """

    read_row: Code
    sum_plane: Code
    write_row: Code
    source_itemsize: Size
    target_itemsize: Size
    needs_conversion: Size
    numbers: Table
    boxes: Boxes


class _Box(NamedTuple):
    axes: list[Axis]
    firsts: list[Int]
    counts: list[Int]

    def offset(self, step: str, indices: Sequence[Int]) -> Int:
        pairs = zip(self.axes, indices, strict=False)
        return sum((getattr(axis, step) * index for axis, index in pairs), Int.of(0))


def _box_of(work: Work, rank: int, task: Int) -> _Box:
    box = _Box([work.boxes.axes[axis] for axis in range(rank)], [], [])
    for axis in reversed(box.axes):
        first, task = task % axis.boxes * axis.box, task // axis.boxes
        box.firsts.insert(0, first)
        box.counts.insert(0, minimum(axis.box, axis.size - first))
    return box


def _grid(counts: Sequence[Int]) -> Iterator[list[Int]]:
    """Emit nested loops, one for each count."""
    if not counts:
        yield []
        return
    for index in loop(counts[0]):
        for others in _grid(counts[1:]):
            yield [index, *others]


def _stage(work: Work, box: _Box, data: Int, buffers: Pointer, fill: Pointer, lanes: int) -> None:
    firsts = [first + axis.start for first, axis in zip(box.firsts, box.axes, strict=True)]
    counts = [count + axis.halo for count, axis in zip(box.counts, box.axes, strict=True)]
    last, edges = box.axes[-1], Words(buffers + work.boxes.edges)
    for position in outside(last, firsts[-1], counts[-1]):
        edges[position] = source_of(last, firsts[-1] + position)
    for row in _grid(counts[:-1]):
        sources = [source_of(box.axes[axis], firsts[axis] + at) for axis, at in enumerate(row)]
        target = buffers + (work.boxes.staged + box.offset("buffer_step", row))
        for is_border in branches(functools.reduce(Int.__or__, sources, Int.of(0)) < 0):
            if is_border:
                for offset in loop(0, counts[-1] * work.boxes.inner, lanes):
                    (target + offset).store(fill.broadcast(lanes))
            else:
                start = data + box.offset("source_step", sources) * work.source_itemsize
                call(work.read_row, last, start, target, firsts[-1], counts[-1], edges, fill)


class _Operands(NamedTuple):
    """What a box's steps work on. `upcoming` is the address of the next box's data."""

    buffers: Pointer
    weights: Pointer
    out: Pointer
    upcoming: Int


def _sum(work: Work, box: _Box, index: Int, operands: _Operands, is_direct: Flag) -> None:
    """Run one step into its buffer. The last may go straight to the output, and it prefetches."""
    step = work.boxes.steps[index]  # type: ignore[call-overload]
    buffers, weights, out, upcoming = operands
    is_last = index.equals(work.boxes.step_count - 1)
    is_direct, itemsize = is_direct & is_last, select(is_last, work.source_itemsize, 0)
    counts = [count + step.halos[axis] for axis, count in enumerate(box.counts)]
    width = counts[-1] * work.boxes.inner
    if len(counts) == 1:  # the two halves of the line stand for two rows
        rows, width, pitch = Int.of(2), (width + 1) // 2, width // 2
        target_pitch = data_pitch = pitch
    else:
        rows, pitch, data_pitch = counts[-2], box.axes[-2].buffer_step, box.axes[-2].source_step
        target_pitch = select(is_direct, box.axes[-2].target_step, pitch)
    for plane in _grid(counts[:-2]):
        source = buffers + box.offset("buffer_step", plane)
        target = either(is_direct, out + box.offset("target_step", plane), source + step.target)
        data = upcoming + box.offset("source_step", plane) * itemsize
        ahead = Words.on_stack([data, data_pitch * itemsize, itemsize])
        call(work.sum_plane, step, weights, source, pitch, target, target_pitch, rows, width, ahead)


@Routine
def filter_box(variant: Nest, work: Work, arrays: Words, scratch: Pointer, task: Int) -> None:
    box, boxes, lanes = _box_of(work, variant.rank, task), work.boxes, variant.vectors.lanes
    numbers = scratch.like(work.numbers.address)
    weights, fill = scratch.like(arrays[2]), scratch.like(arrays[3])
    weights = either(weights.is_present(), weights, numbers)
    _stage(work, box, arrays[1], scratch, either(fill.is_present(), fill, numbers + 2), lanes)
    out = arrays[0] + box.offset("target_step", box.firsts) * work.target_itemsize
    width, tile = box.counts[-1] * boxes.inner, TILE_VECTORS * lanes
    holds_a_tile = (width >= tile) & (box.counts[-2] > 1) if variant.rank > 1 else width >= 2 * tile
    is_direct, last = holds_a_tile & work.needs_conversion.equals(0), boxes.step_count - 1
    following = box.offset("source_step", _box_of(work, variant.rank, task + 1).firsts)
    upcoming = arrays[1] + following * work.source_itemsize
    for index in loop(boxes.step_count):
        _sum(work, box, index, _Operands(scratch, weights, scratch.like(out), upcoming), is_direct)
    with only_if(~is_direct):
        for row in _grid(box.counts[:-1]):
            source = scratch + (boxes.steps[last].target + box.offset("buffer_step", row))
            start = out + box.offset("target_step", row) * work.target_itemsize
            call(work.write_row, source, start, width)


@functools.cache
def _element(dtype: np.dtype[Any]) -> Element:
    return Element(dtype.name, dtype.itemsize)


class Filter(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        params, sums = problem.params, np.dtype(problem.params.sums)
        vectors, scratch = Vectors.of(cpu, sums), ScratchLayout(sums.itemsize)
        source, target = _element(problem.inputs["data"].dtype), _element(problem.output.dtype)
        boxes, needs_conversion = (
            plan_boxes(problem, vectors, cpu, scratch),
            target != vectors.element,
        )
        cut = target if needs_conversion and len(params.passes or ()) > 1 else None
        scale = 1 if "weights" in problem.inputs else mean_scale(problem)
        work = Work(
            read_row.compile(Conversion(vectors, source)),
            sum_plane.compile(Sums(vectors, cut, params.skip_zeros)),
            write_row.compile(Conversion(vectors, target)),
            source.itemsize,
            target.itemsize,
            needs_conversion,
            np.array([scale, 1, 0, 0], sums).view(np.int64),
            boxes,
        )
        taps = sum(step.columns * step.height + step.pairs for step in boxes.steps)
        outputs = math.prod(problem.output.shape) / vectors.lanes
        cycles = outputs * (taps * _CYCLES_PER_TAP + _CYCLES_TO_MOVE)
        threads = problem.num_threads if cycles > cpu.costs.hand_off else 1
        task = filter_box.compile(Nest(vectors, len(boxes.axes)))
        tasks = math.prod(axis.boxes for axis in boxes.axes)
        self.adopt(Job(task, work, 4, tasks, threads, scratch.nbytes, cycles / threads))
