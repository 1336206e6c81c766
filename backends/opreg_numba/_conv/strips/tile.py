"""The strip tile: a row of a channels-last depthwise layer, with vectors along the channels.

It reads the source in place, and skips the taps that fall on padding.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from typing import NamedTuple

from opreg_numba._conv.rows.plan import Strips
from opreg_numba._conv.strips.plan import STRIP_WORDS
from opreg_numba._jit.ir import (
    Flag,
    Int,
    Pointer,
    Stride,
    Variable,
    Vector,
    Words,
    branches,
    loop,
    minimum,
    only_if,
)
from opreg_numba._jit.records import Code, Output, Size, Source, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Activation, finish, lanewise_bias, walk_from
from opreg_numba._micro.lookahead import fetch_runs
from opreg_numba._target.types import Vectors


class StripVariant(NamedTuple):
    vectors: Vectors
    tile: Strips


class Line(NamedTuple):
    """The x axis. Tap t of output i reads pixel `i * stride + t * dilate + offset`.

    Attributes:
        load_step: The pixels from one load of a strip to the next.
        receptive_field: The pixels from a tile's first load to its last.
    """

    code: Code
    channels: Size
    size: Size
    source_pitch: Size
    target_pitch: Size
    stride: Size
    offset: Size
    load_step: Size
    receptive_field: Size
    activation: Activation
    fetches: Size


class _Strides(NamedTuple):
    source: Stride
    weight: Stride
    target: Stride


@Routine
def sweep_line(
    variant: StripVariant,
    line: Line,
    full: Words,
    full_count: Int,
    short: Words,
    short_count: Int,
    first: Int,
    stop: Int,
    source: Source,
    weight: Weights,
    bias: Pointer,
    residual: Output,
    target: Output,
    cursors: Words,
) -> None:
    """Compute outputs `first` to `stop` from the listed strips. Bias and residual may be null."""
    tile, element, lanes = variant.tile, variant.vectors.element, variant.vectors.lanes
    pitches = line.load_step * line.source_pitch, line.channels, line.target_pitch
    strides = _Strides(*(Stride(pitch, element) for pitch in pitches))
    lists = {tile.lengths[1]: (short, short_count), tile.lengths[0]: (full, full_count)}
    for first_pixel in loop(first, stop, tile.height):
        pixel = minimum(first_pixel, stop - tile.height)
        start = pixel * line.stride + line.offset
        for is_inside in branches((start >= 0) & (start + line.receptive_field < line.size)):
            for first_channel in loop(0, line.channels, lanes):
                channel = minimum(first_channel, line.channels - lanes)
                with only_if(line.fetches > 0):
                    fetch_runs(variant.vectors, cursors, tile.height * tile.stride**2, tile.height)
                reader = (source + (start * line.source_pitch + channel)).pinned()
                taps = (weight + channel).pinned()
                sums = [Variable(Vector.full(0, variant.vectors)) for _ in range(tile.height)]
                for length, (strips, count) in lists.items():
                    for strip in loop(0, count * STRIP_WORDS, STRIP_WORDS):
                        pixels = _pixels(line, start + strips[strip + 2])
                        _add_strip(
                            tile.uses(length),
                            (reader + strips[strip]).walk(strides.source),
                            [
                                tap.load(lanes)
                                for tap in islice(
                                    (taps + strips[strip + 1]).walk(strides.weight), length
                                )
                            ],
                            None if is_inside else (at.is_index_of(line.size) for at in pixels),
                            sums,
                        )
                places = walk_from(pixel * line.target_pitch + channel, strides.target)
                biases = lanewise_bias(variant.vectors, bias, channel)
                finish(variant.vectors, sums, target, places, line.activation, biases, residual)


def _pixels(line: Line, pixel: Int) -> Iterator[Int]:
    while True:
        yield pixel
        pixel = (pixel + line.load_step).pinned()


def _add_strip(
    uses: list[list[tuple[int, int]]],
    readers: Iterator[Pointer],
    weights: list[Vector],
    on_data: Iterator[Flag] | None,
    sums: list[Variable[Vector]],
) -> None:
    for users, reader in zip(uses, readers, strict=False):
        with nullcontext() if on_data is None else only_if(next(on_data)):
            value = reader.load(weights[0].lanes)
            for output, tap in users:
                sums[output].value = sums[output].value.plus_product(value, weights[tap])
