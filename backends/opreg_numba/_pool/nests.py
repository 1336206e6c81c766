"""Pooling's loop nests, which combine runs of elements into a maximum or a sum."""

from collections.abc import Iterator
from typing import NamedTuple

from opreg_numba._jit.ir import (
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    call,
    either,
    loop,
    maximum,
    minimum,
    mixed,
    only_if,
    overlapping,
    select,
)
from opreg_numba._jit.records import Output, Source
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import fill, widths
from opreg_numba._micro.totals import MAX, SUM, Total
from opreg_numba._pool.windows import (
    Range,
    Windows,
    list_rows,
    output_row,
    read_range,
    taps_of,
    task_ranges,
)
from opreg_numba._target.types import Vectors

# The most vectors that are combined side by side, which hides the loops around them.
BREADTH = 4


class Variant(NamedTuple):
    """What is known at compile time.

    Attributes:
        is_signed: For a maximum of bytes, whether they are int8.
        stride: For `pool_rows`, the stride of the outputs in a vector. At 0 it holds taps instead.
    """

    vectors: Vectors
    pool_type: str
    is_signed: bool = False
    stride: int = 0

    @property
    def total(self) -> Total:
        if self.vectors.itemsize == 1:
            larger = "smax" if self.is_signed else "umax"
            return Total(-128 * self.is_signed, lambda a, b: a.intrinsic(larger, b))
        return MAX if self.pool_type == "max" else SUM

    def nothing(self, lanes: int) -> Vector:
        """Return the value of a window without data."""
        return Vector.full(self.total.nothing, self.vectors._replace(lanes=lanes))


class Block:
    """Running totals, in registers, for `width` neighbouring elements."""

    def __init__(self, variant: Variant, width: int) -> None:
        self._variant, self._lanes = variant, min(width, variant.vectors.lanes)
        self._totals = {
            at: Variable(variant.nothing(self._lanes)) for at in range(0, width, self._lanes)
        }

    def take(self, source: Pointer) -> None:
        for at, total in self._totals.items():
            self._variant.total.add(total, (source + at).load(self._lanes))

    def __iter__(self) -> Iterator[tuple[int, Vector]]:
        """Yield each total, after its offset in the block."""
        return ((at, total.value) for at, total in self._totals.items())


def side_by_side(count: Int, breadth: int) -> Iterator[list[Int]]:
    """Emit a loop that takes `breadth` indices at a time. The last one fills up the last step."""
    for first in loop(0, count, breadth):
        yield [minimum(first + index, count - 1) for index in range(breadth)]


class Arrays(NamedTuple):
    target: Output
    source: Source


@Routine.light
def stage_rows(
    variant: Variant,
    job: Windows,
    source: Source,
    offsets: Words,
    rows: Int,
    run: Int,
    planes: Int,
    staged: Pointer,
) -> None:
    """In each of some planes, combine `run` elements of the listed rows into one staged row."""
    lanes = variant.vectors.lanes
    for width in widths(BREADTH * lanes, run):
        for some in side_by_side(planes, BREADTH * lanes // max(width, lanes)):
            readers = [(source + plane * job.planes.pitch).pinned() for plane in some]
            for start in overlapping(run, width):
                blocks = [Block(variant, width) for _ in some]
                for row in loop(rows):
                    offset = (start + offsets[row]).pinned()
                    for block, reader in zip(blocks, readers, strict=True):
                        block.take(reader + offset)
                for block, plane in zip(blocks, some, strict=True):
                    for at, total in block:
                        (staged + plane * job.staged_pitch + start + at).store(total)


@Routine.light
def pool_pixels(variant: Variant, job: Windows, arrays: Arrays, memory: Pointer, task: Int) -> None:
    """Pool one output pixel at a time, with its channels in the lanes."""
    planes, depths, rows, columns = task_ranges(job, task)
    channels, reads, z = job.x.pitch, read_range(job.x, columns), taps_of(job, job.z, depths.first)
    is_staged, staged = job.stage > 0, memory + job.staged
    skipped, run = reads.first * channels, (reads.stop - reads.first) * channels
    # A staged row stays in the first-level cache while the windows slide along it.
    for plane in loop(*planes):
        image = arrays.source + plane * job.planes.pitch
        for row in loop(*rows):
            y = taps_of(job, job.y, row)
            offsets, count = list_rows(job, z, y, memory)
            with only_if(is_staged):
                call(job.stage, job, image + skipped, offsets, count, run, 1, staged)
                offsets[0] = 0 - skipped
            source = staged if variant.vectors.is_narrow else either(is_staged, staged, image)
            count = select(is_staged, 1, count)
            target = output_row(job, arrays.target, plane, depths.first, row)
            for column in loop(*columns):
                x, pixel = taps_of(job, job.x, column), target + column * channels
                for width in widths(BREADTH * variant.vectors.lanes, channels):
                    for start in overlapping(channels, width):
                        block = Block(variant, width)
                        for index in loop(count):
                            reader = (source + start + offsets[index]).pinned()
                            for tap in x.offsets():
                                block.take(reader + tap)
                        for at, total in block:
                            if variant.pool_type == "avg":
                                total /= total.holding(z.counted * y.counted * x.counted)
                            (pixel + start + at).store(total)


@Routine.light
def pool_rows(variant: Variant, job: Windows, arrays: Arrays, memory: Pointer, task: Int) -> None:
    """Pool one channel at a time, with neighbouring outputs of a row in the lanes.

    The staged rows include the padding, so every window along them is whole. Windows that lie
    far apart are pooled one at a time, with their taps in the lanes.
    """
    planes, depths, rows, columns = task_ranges(job, task)
    lanes, z = variant.vectors.lanes, taps_of(job, job.z, depths.first)
    reads, outputs = read_range(job.x, columns), columns.stop - columns.first
    margin = reads.first - (columns.first * job.x.stride - job.x.before)
    run, count = reads.stop - reads.first, planes.stop - planes.first
    staged, nothing = memory + job.staged, variant.nothing(lanes)
    for plane in loop(count):
        padded = staged + plane * job.staged_pitch
        fill(padded, margin, nothing)
        fill(padded + (margin + run), job.staged_pitch - lanes - margin - run, nothing)
    if variant.pool_type == "avg":
        _count_taps(variant, job, columns, memory + job.counts)
    source = arrays.source + planes.first * job.planes.pitch + reads.first
    target_pitch = job.z.outputs * job.y.outputs * job.x.outputs
    # One staged row of each plane stays in the first-level cache between the two passes.
    for row in loop(*rows):
        y = taps_of(job, job.y, row)
        call(job.stage, job, source, *list_rows(job, z, y, memory), run, count, staged + margin)
        target = output_row(job, arrays.target, planes.first, depths.first, row) + columns.first
        for width in widths(lanes, outputs) if variant.stride else [1]:
            for some in side_by_side(count, BREADTH):
                readers = [(staged + plane * job.staged_pitch).pinned() for plane in some]
                for start in overlapping(outputs, width):
                    if variant.stride:
                        results = _slide(variant, job, width, readers, start * variant.stride)
                    else:
                        results = _single_windows(variant, job, readers, start * job.x.stride)
                    for plane, pooled in zip(some, results, strict=True):
                        if variant.pool_type == "avg":
                            counts = (memory + job.counts + start).load(width)
                            pooled /= counts * counts.holding(z.counted * y.counted)
                        (target + plane * target_pitch + start).store(pooled)


def _count_taps(variant: Variant, job: Windows, columns: Range, counts: Pointer) -> None:
    """List the taps that each column's average counts. Only those at the ends have fewer."""
    x = job.x
    whole = variant.nothing(variant.vectors.lanes).holding(x.kernel)
    fill(counts, columns.stop - columns.first, whole)
    first_whole = (maximum(x.before, 0) + x.stride - 1) // x.stride
    first_cut = maximum(x.size + x.before - x.span + x.stride, 0) // x.stride
    left = columns.first, minimum(first_whole, columns.stop)
    right = maximum(first_cut, columns.first), columns.stop
    for first, stop in (left, right):
        for column in loop(first, stop):
            counted = variant.nothing(1).holding(taps_of(job, x, column).counted)
            (counts + (column - columns.first)).store(counted)


def _slide(
    variant: Variant, job: Windows, width: int, rows: list[Pointer], first: Int
) -> list[Vector]:
    """Pool `width` neighbouring windows of each row."""
    totals = [Variable(variant.nothing(width)) for _ in rows]
    for tap in loop(first, first + job.x.span, job.x.dilate):
        for total, row in zip(totals, rows, strict=True):
            variant.total.add(total, _strided(row + tap, width, variant.stride))
    return [total.value for total in totals]


def _strided(source: Pointer, width: int, stride: int) -> Vector:
    """Load `width` elements that lie `stride` apart, by picking them from whole vectors."""
    vectors = [(source + index * width).load(width) for index in range(stride)]
    return mixed(vectors, [divmod(lane * stride, width) for lane in range(width)])


def _single_windows(
    variant: Variant, job: Windows, rows: list[Pointer], first: Int
) -> list[Vector]:
    """Pool one window of each row, with its taps in the lanes. It may not be dilated."""
    lanes, taps = variant.vectors.lanes, job.x.kernel
    nothing, in_vectors = variant.nothing(lanes), (taps - 1) // lanes * lanes
    is_tap = Mask.first(taps - in_vectors, lanes)
    last = first + in_vectors
    totals = [Variable(either(is_tap, (row + last).load(lanes), nothing)) for row in rows]
    for tap in loop(first, last, lanes):
        for total, row in zip(totals, rows, strict=True):
            variant.total.add(total, (row + tap).load(lanes))
    return [variant.total.of_all_lanes(total.value) for total in totals]
