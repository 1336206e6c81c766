"""The Op of `Filter`, and the task that takes one box from the data to the output."""

import functools
import math
from typing import NamedTuple

import numpy as np

from opreg import Problem
from opreg.sizes import largest, smallest
from opreg_numba._filter.cost import cycles_and_threads
from opreg_numba._filter.means import Mean
from opreg_numba._filter.plan import TILE_VECTORS, Axis, Boxes, plan_boxes
from opreg_numba._filter.rows import (
    Conversion,
    element_of,
    fill_of,
    list_edges,
    read_row,
    source_of,
    write_row,
)
from opreg_numba._filter.sums import Plane, Sums, sum_plane
from opreg_numba._jit.ir import (
    Flag,
    Int,
    Pointer,
    Vector,
    Words,
    branches,
    call,
    loop,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Code, Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import copies
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.types import Vectors

_ALL_SCRATCH = 2**26  # the bytes that all threads together may take


class Nest(NamedTuple):
    vectors: Vectors
    rank: int


class Work(NamedTuple):
    """One problem. `sum_planes` has the code of each step."""

    read_row: Code
    sum_planes: Table
    write_row: Code
    source_itemsize: Size
    target_itemsize: Size
    boxes: Boxes


class _Box(NamedTuple):
    axes: list[Axis]
    firsts: list[Int]
    counts: list[Int]

    def offset(self, step: str, indices: dict[int, Int]) -> Int:
        terms = (getattr(self.axes[axis], step) * index for axis, index in indices.items())
        return sum(terms, Int.of(0))

    def corner(self, step: str) -> Int:
        return self.offset(step, dict(enumerate(self.firsts)))


def _box_of(work: Work, rank: int, task: Int) -> _Box:
    box = _Box([work.boxes.axes[axis] for axis in range(rank)], [], [])
    for axis in reversed(box.axes):
        first, task = task % axis.boxes * axis.box, task // axis.boxes
        box.firsts.insert(0, first)
        box.counts.insert(0, minimum(axis.box, axis.size - first))
    return box


def _stage(
    work: Work, box: _Box, data: Int, buffers: Pointer, fill: Pointer, vectors: Vectors
) -> None:
    """Fill all that the tiles read, since stale subnormal numbers would make them slow."""
    firsts = [first + axis.start for first, axis in zip(box.firsts, box.axes, strict=True)]
    counts = [count + axis.halo for count, axis in zip(box.counts, box.axes, strict=True)]
    if len(counts) > 1:
        counts[-2] += (box.counts[-2] | box.axes[-2].halo) % 2
    width, lanes = counts[-1] * work.boxes.inner, vectors.lanes
    last, edges = box.axes[-1], Words(buffers + work.boxes.edges)
    list_edges(edges, last, firsts[-1], counts[-1])
    for row in copies.nest(counts, range(len(counts) - 1)):
        sources = {axis: source_of(box.axes[axis], firsts[axis] + at) for axis, at in row.items()}
        target = buffers + (work.boxes.buffer + box.offset("buffer_step", row))
        for index in range(TILE_VECTORS):
            (target + (width + index * lanes)).store(Vector.full(0, vectors))
        for is_border in branches(functools.reduce(Int.__or__, sources.values(), Int.of(0)) < 0):
            if is_border:
                copies.fill(target, width, fill.broadcast(lanes))
            else:
                start = data + box.offset("source_step", sources) * work.source_itemsize
                call(work.read_row, last, start, target, firsts[-1], counts[-1], edges, fill)


class _Operands(NamedTuple):
    """What a box's steps work on. `upcoming` is the address of the next box's data."""

    buffer: Pointer
    weights: Pointer
    out: Int
    upcoming: Int


def _sum(work: Work, box: _Box, index: Int, operands: _Operands, is_direct: Flag) -> None:
    """Run one step in the buffer. The last may go straight to the output, and it prefetches."""
    step = work.boxes.steps[index]  # type: ignore[call-overload]
    buffer, weights, out, upcoming = operands
    is_last = index.equals(work.boxes.step_count - 1)
    counts = [count + step.halos[axis] for axis, count in enumerate(box.counts)]
    width = counts[-1] * work.boxes.inner
    if len(counts) == 1:  # the two halves of the line stand for two rows
        rows, width, pitch = Int.of(2), (width + 1) // 2, width // 2
        out_pitch = data_pitch = pitch
    else:
        rows, down = counts[-2], box.axes[-2]
        pitch, out_pitch, data_pitch = down.buffer_step, down.target_step, down.source_step
    for indices in copies.nest(counts, range(len(counts) - 2)):
        target = out + box.offset("target_step", indices) * work.target_itemsize
        data = upcoming + box.offset("source_step", indices) * work.source_itemsize
        plane = Plane(
            select(is_direct & is_last, target, 0),
            out_pitch * work.target_itemsize,
            select(is_last, data, 0),
            data_pitch * work.source_itemsize,
            work.source_itemsize,
        )
        source = buffer + box.offset("buffer_step", indices)
        call(
            work.sum_planes[index], step, weights, source, pitch, rows, width, Words.on_stack(plane)
        )


@Routine
def filter_box(variant: Nest, work: Work, arrays: Words, scratch: Pointer, task: Int) -> None:
    box, boxes, vectors = _box_of(work, variant.rank, task), work.boxes, variant.vectors
    _stage(work, box, arrays[1], scratch, fill_of(arrays, vectors), vectors)
    out = arrays[0] + box.corner("target_step") * work.target_itemsize
    width, tile = box.counts[-1] * boxes.inner, TILE_VECTORS * vectors.lanes
    is_direct = (width >= tile) & (box.counts[-2] > 1) if variant.rank > 1 else width >= 2 * tile
    is_direct &= box.axes[-1].target_step.equals(boxes.inner)
    following = _box_of(work, variant.rank, task + 1).corner("source_step")
    upcoming, buffer = arrays[1] + following * work.source_itemsize, scratch + boxes.buffer
    for index in loop(boxes.step_count):
        _sum(work, box, index, _Operands(buffer, scratch.like(arrays[2]), out, upcoming), is_direct)
    with only_if(~is_direct):
        for row in copies.nest(box.counts, range(variant.rank - 1)):
            start = out + box.offset("target_step", row) * work.target_itemsize
            source = buffer + box.offset("buffer_step", row)
            call(work.write_row, box.axes[-1], source, start, width)


def filter_op(problem: Problem, cpu: Cpu) -> JobOp:
    if "weights" not in problem.inputs:
        return Mean(problem, cpu)
    params, sums = problem.params, np.dtype(problem.params.sums)
    vectors, scratch = Vectors.of(cpu, sums), ScratchLayout(sums.itemsize)
    source, target = element_of(problem.inputs["data"].dtype), element_of(problem.output.dtype)
    cycles, threads = cycles_and_threads(problem, cpu)
    boxes, fuses = plan_boxes(problem, vectors, cpu, threads, scratch), params.freedom != "none"
    if threads > 1:
        threads = largest(1, smallest(threads, _ALL_SCRATCH // scratch.nbytes))
    variants = [Sums(vectors, target, step.form, step.unrolled, fuses) for step in boxes.steps]
    work = Work(
        read_row.compile(Conversion(vectors, source)),
        np.array([sum_plane.compile(each) for each in variants]),
        write_row.compile(Conversion(vectors, target)),
        source.itemsize,
        target.itemsize,
        boxes,
    )
    task = filter_box.compile(Nest(vectors, len(boxes.axes)))
    tasks = math.prod(axis.boxes for axis in boxes.axes)
    return JobOp(Job(task, work, tasks, threads, scratch, cycles // threads))
