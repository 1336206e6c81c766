"""Pools one channel at a time, with neighbouring outputs of a row in the lanes.

The staged rows include the padding, so every window along them is whole. Windows that lie
far apart are pooled one at a time, with their taps in the lanes.
"""

from opreg_numba._jit.ir import (
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    call,
    either,
    loop,
    maximum,
    minimum,
    mixed,
    overlapping,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import fill, widths
from opreg_numba._pool.combine import BREADTH, Variant, side_by_side
from opreg_numba._pool.windows import (
    Arrays,
    Range,
    Windows,
    list_rows,
    output_row,
    read_range,
    taps_of,
    task_ranges,
)


@Routine
def pool_rows(variant: Variant, job: Windows, arrays: Arrays, memory: Pointer, task: Int) -> None:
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
            total.value = variant.total.combined(
                total.value, _strided(row + tap, width, variant.stride)
            )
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
            total.value = variant.total.combined(total.value, (row + tap).load(lanes))
    return [variant.total.of_all_lanes(total.value) for total in totals]
