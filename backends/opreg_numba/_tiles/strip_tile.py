"""The strip tile: a row of a channels-last depthwise layer, with vectors along the channels.

It reads the source in place, and skips the taps that fall on padding.
"""

from typing import NamedTuple

from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    Words,
    branches,
    loop,
    minimum,
    only_if,
)
from opreg_numba._jit.records import Code, Size
from opreg_numba._jit.routine import Routine
from opreg_numba._planning.cpu import Vectors
from opreg_numba._planning.rows import Strips
from opreg_numba._tiles.activation import limits


class StripVariant(NamedTuple):
    vectors: Vectors
    tile: Strips


class Line(NamedTuple):
    """The x axis. Tap t of output i reads pixel `i * stride + t * dilate + offset`.

    Attributes:
        load_step: The pixels from one load of a strip to the next.
        full_taps: The taps that lie in strips of full length.
    """

    code: Code
    channels: Size
    size: Size
    source_pitch: Size
    target_pitch: Size
    stride: Size
    dilate: Size
    offset: Size
    load_step: Size
    full_taps: Size
    activation: Size


@Routine
def sweep_line(
    variant: StripVariant,
    line: Line,
    rows: Words,
    row_count: Int,
    first: Int,
    stop: Int,
    source: Pointer,
    weight: Pointer,
    bias: Pointer,
    target: Pointer,
) -> None:
    """Compute outputs `first` to `stop`. `bias` may be null.

    `rows` holds, for each row of taps that meets data, its start in the source and in the weight.
    """
    tile, lanes = variant.tile, variant.vectors.lanes
    low, high = limits(line.activation, variant.vectors)
    for first_pixel in loop(first, stop, tile.height):
        pixel = minimum(first_pixel, stop - tile.height)
        for first_channel in loop(0, line.channels, lanes):
            channel = minimum(first_channel, line.channels - lanes)
            sums = [Variable(Vector.full(0, *variant.vectors)) for _ in range(tile.height)]
            for row in loop(row_count):
                reader, taps = (
                    source + (rows[2 * row] + channel),
                    weight + (rows[2 * row + 1] + channel),
                )
                start = pixel * line.stride + line.offset
                for tap in loop(0, line.full_taps, tile.lengths[0]):
                    _add_strip(variant, line, tile.lengths[0], tap, start, reader, taps, sums)
                if tile.lengths[1] != tile.lengths[0]:
                    _add_strip(
                        variant, line, tile.lengths[1], line.full_taps, start, reader, taps, sums
                    )
            with only_if(Int.of(bias) > 0):
                for total in sums:
                    total.value += (bias + channel).load(lanes)
            with only_if(line.activation > 0):
                for total in sums:
                    total.value = total.value.clamped(low, high)
            writer = target + (pixel * line.target_pitch + channel)
            for total in sums:
                writer.store(total.value)
                writer = (writer + line.target_pitch).pinned()


def _add_strip(
    variant: StripVariant,
    line: Line,
    length: int,
    first_tap: Int,
    start: Int,
    row: Pointer,
    taps: Pointer,
    sums: list[Variable[Vector]],
) -> None:
    lanes, uses = variant.vectors.lanes, variant.tile.uses(length)
    weights = [(taps + (first_tap + tap) * line.channels).load(lanes) for tap in range(length)]
    first = start + first_tap * line.dilate
    is_inside = (first >= 0) & (first + (len(uses) - 1) * line.load_step < line.size)
    for is_whole in branches(is_inside):
        reader = row + first * line.source_pitch
        for load, users in enumerate(uses):
            pixel = first + load * line.load_step
            with only_if(Int.of(0).equals(0) if is_whole else pixel.is_index_of(line.size)):
                value = reader.load(lanes)
                for output, tap in users:
                    sums[output].value = sums[output].value.plus_product(value, weights[tap])
            reader = (reader + line.load_step * line.source_pitch).pinned()
