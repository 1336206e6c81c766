"""Pools whole images, seen as (planes, pixels, channels).

A few terms at a time are summed in the data's own type, and those sums are added in float64. So
the error does not grow with the image.
"""

import functools
from typing import NamedTuple

from opreg_numba._jit.ir import Int, Pointer, Variable, Vector, either, loop, minimum
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import widths
from opreg_numba._pool.combine import BREADTH, Block, Variant, block_widths
from opreg_numba._pool.windows import Arrays
from opreg_numba._target.types import FLOAT64, Element

_TERMS = 16


class Images(NamedTuple):
    """One problem, of which a task takes some planes and a slice of the channels.

    Attributes:
        totals: Where the scratch holds the totals of a slice.
    """

    planes: Size
    pixels: Size
    channels: Size
    planes_per_task: Size
    slices: Size
    slice_channels: Size
    totals: Size


def _wide_type(variant: Variant) -> Element:
    return variant.vectors.element if variant.pool_type == "max" else FLOAT64


def _finished(variant: Variant, job: Images, total: Vector) -> Vector:
    if variant.pool_type == "avg":
        total /= total.holding(job.pixels)
    return total.converted(variant.vectors.element)


def _planes(job: Images, task: Int) -> tuple[Int, Int]:
    first = task // job.slices * job.planes_per_task
    return first, minimum(first + job.planes_per_task, job.planes)


@Routine
def pool_interleaved(
    variant: Variant, job: Images, arrays: Arrays, memory: Pointer, task: Int
) -> None:
    wide, channels = _wide_type(variant), job.channels
    totals = Pointer.at(memory + job.totals, wide)
    first_channel = task % job.slices * job.slice_channels
    run = minimum(job.slice_channels, channels - first_channel)
    elements = job.pixels * channels
    # The totals stay in the first-level cache, while a few pixels at a time stream by.
    for width in block_widths(variant, run):
        lanes = min(width, variant.vectors.lanes)
        for plane in loop(*_planes(job, task)):
            image = arrays.source + plane * elements + first_channel
            for slot in loop(0, run + width, lanes):
                (totals + slot).store(variant.nothing(lanes).converted(wide))
            for first in loop(0, elements, _TERMS * channels):
                # The last block overlaps the one before, but has totals of its own.
                for slot in loop(0, run, width):
                    block = Block(variant, width)
                    for pixel in loop(
                        first, minimum(first + _TERMS * channels, elements), channels
                    ):
                        block.take(image + minimum(slot, run - width) + pixel)
                    for at, part in block:
                        total = totals + slot + at
                        total.store(variant.combined(total.load(lanes), part.converted(wide)))
            target = arrays.target + plane * channels + first_channel
            for slot in loop(0, run, width):
                for at in range(0, width, lanes):
                    result = _finished(variant, job, (totals + slot + at).load(lanes))
                    (target + minimum(slot, run - width) + at).store(result)


@Routine
def pool_planar(variant: Variant, job: Images, arrays: Arrays, memory: Pointer, task: Int) -> None:
    wide, pixels = _wide_type(variant), job.pixels
    for lanes in widths(variant.vectors.lanes, pixels):
        width, nothing = BREADTH * lanes, variant.nothing(lanes)
        in_blocks, in_vectors = pixels - pixels % width, pixels - pixels % lanes
        # The last vector overlaps the one before, and counts only its new lanes.
        is_new = nothing.lane_numbers() >= nothing.holding(lanes - pixels % lanes)
        for plane in loop(*_planes(job, task)):
            image = arrays.source + plane * pixels
            rest = Variable(either(is_new, (image + (pixels - lanes)).load(lanes), nothing))
            for pixel in loop(in_blocks, in_vectors, lanes):
                rest.value = variant.combined(rest.value, (image + pixel).load(lanes))
            total = Variable(rest.value.converted(wide))
            for first in loop(0, in_blocks, _TERMS * width):
                block = Block(variant, width, lanes)
                for pixel in loop(first, minimum(first + _TERMS * width, in_blocks), width):
                    block.take(image + pixel)
                part = functools.reduce(variant.combined, (each for _, each in block))
                total.value = variant.combined(total.value, part.converted(wide))
            (arrays.target + plane).store(
                _finished(variant, job, variant.of_all_lanes(total.value))
            )
