"""Pools one output pixel at a time, with its channels in the lanes."""

from opreg_numba._jit.ir import Int, Pointer, call, either, loop, only_if, overlapping, select
from opreg_numba._jit.routine import Routine
from opreg_numba._pool.combine import Block, Variant, block_widths
from opreg_numba._pool.windows import (
    Arrays,
    Windows,
    list_rows,
    output_row,
    read_range,
    taps_of,
    task_ranges,
)


@Routine
def pool_pixels(variant: Variant, job: Windows, arrays: Arrays, memory: Pointer, task: Int) -> None:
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
            source, count = either(is_staged, staged, image), select(is_staged, 1, count)
            target = output_row(job, arrays.target, plane, depths.first, row)
            for column in loop(*columns):
                x, pixel = taps_of(job, job.x, column), target + column * channels
                for width in block_widths(variant, channels):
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
