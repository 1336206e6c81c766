"""Finds, at run time, a task's share of the output and the taps of a window that meet data.

The data is seen as (planes, z, y, x, channels). Channels-first data has one channel, and a plane
for each of its real ones. Axes that the data lacks have size 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Words,
    loop,
    maximum,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Code, Size


class Axis(NamedTuple):
    """The windows on one axis.

    Attributes:
        size: Where the data ends, or where a negative pad crops it.
        padded: Where the padding after the data ends.
        pitch: The elements from one position of the data to the next.
        per_task: The outputs that one task takes.
    """

    size: Size
    padded: Size
    outputs: Size
    kernel: Size
    span: Size
    stride: Size
    dilate: Size
    before: Size
    pitch: Size
    per_task: Size
    tasks: Size


class Windows(NamedTuple):
    """One problem. Offsets count elements.

    Attributes:
        stage: The routine `stage_rows`, or 0 if nothing is staged.
        staged: Where the scratch holds the staged rows, which lie `staged_pitch` apart.
            A gradient keeps there what it adds to each row under a window.
        row_offsets: Where it lists the rows under a window.
        counts: Where it holds the taps that each average of a row counts, or a gradient's shares.
    """

    planes: Axis
    z: Axis
    y: Axis
    x: Axis
    counts_padding: Size
    row_offsets: Size
    stage: Code
    staged: Size
    staged_pitch: Size
    counts: Size


class Range(NamedTuple):
    first: Int
    stop: Int


class Taps(NamedTuple):
    """The taps of a window that meet data, as offsets from `first` to `stop` by `step`.

    Attributes:
        counted: What an average divides by.
    """

    first: Int
    stop: Int
    step: Int
    counted: Int

    def offsets(self) -> Iterator[Int]:
        return loop(self.first, self.stop, self.step)


def task_ranges(job: Windows, task: Int) -> list[Range]:
    """Return a task's outputs on the planes, z, y and x."""
    ranges = []
    for axis in (job.x, job.y, job.z, job.planes):
        first, task = task % axis.tasks * axis.per_task, task // axis.tasks
        ranges.append(Range(first, minimum(first + axis.per_task, axis.outputs)))
    return ranges[::-1]


def taps_of(job: Windows, axis: Axis, output: Int) -> Taps:
    start = output * axis.stride - axis.before
    first, stop = Variable(start), Variable(start + axis.span)
    counted = Variable(Int.of(axis.kernel))
    with only_if((start < 0) | (stop.value > axis.size)):

        def taps_below(position: Int | int) -> Int:
            distance = maximum(position - start, 0)
            return minimum((distance + axis.dilate - 1) // axis.dilate, axis.kernel)

        skipped = taps_below(0)
        first.value, stop.value = start + skipped * axis.dilate, minimum(stop.value, axis.size)
        counted.value = select(
            job.counts_padding > 0, taps_below(axis.padded), taps_below(axis.size) - skipped
        )
    pitch = axis.pitch
    return Taps(first.value * pitch, stop.value * pitch, axis.dilate * pitch, counted.value)


def read_range(axis: Axis, outputs: Range) -> Range:
    """Return the positions of the data that a range of outputs reads. It may be empty."""
    first = maximum(outputs.first * axis.stride - axis.before, 0)
    stop = minimum((outputs.stop - 1) * axis.stride - axis.before + axis.span, axis.size)
    return Range(first, maximum(first, stop))


def output_row(job: Windows, target: Pointer, plane: Int, z: Int, y: Int) -> Pointer:
    row: Int = (plane * job.z.outputs + z) * job.y.outputs + y
    return target + Int.of(row * job.x.outputs * job.x.pitch)


def list_rows(job: Windows, z: Taps, y: Taps, memory: Pointer) -> tuple[Words, Int]:
    """Return the offsets of the rows under a window, listed in the scratch, and their number."""
    offsets, count = Words(memory + job.row_offsets), Variable(Int.of(0))
    for depth in z.offsets():
        for row in y.offsets():
            offsets[count.value] = depth + row
            count.value += 1
    return offsets, count.value
