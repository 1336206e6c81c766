"""Sums a box on AMX: for each tap, a split product of (channel, pixel) and (pixel, filter)."""

import math
from typing import NamedTuple

from opreg_numba._conv.common.tables import box_offsets, terms_of
from opreg_numba._conv.weight_gradient.plan import GradientPlan
from opreg_numba._jit.ir import Index, Int, Pointer, loop, minimum
from opreg_numba._jit.records import Size, Table
from opreg_numba._products.matrix import Matrix
from opreg_numba._products.split import (
    MOST_ROWS,
    Range,
    SplitFactor,
    Splitter,
    split_rows,
    splitter_of,
)
from opreg_numba._target.amx import SIDE, WIDTH, pitch_of
from opreg_numba._target.sizes import round_up


class Splitting(NamedTuple):
    """What a task needs to split a box, and to multiply it.

    Attributes:
        taps, pixels: Where each lies in the staged source.
        source_channel, source_pixel: Its strides. The second is 0 if it is read by the table.
        rows: The room for one tap's channels among the lines.
        sums_tap, sums_channel: The strides of a panel's sums.
    """

    code: Splitter
    taps: Table
    tap_count: Size
    pixels: Table
    channels: Size
    source_channel: Size
    source_pixel: Size
    rows: Size
    sums_tap: Size
    sums_channel: Size


def splitting_of(plan: GradientPlan) -> Splitting:
    work, source, box = plan.work, plan.source, plan.split.box
    tap, channel = (work.channels, 1) if work.weight_strides[2] == 1 else (1, work.taps)
    return Splitting(
        code=splitter_of(work.vectors, work.cpu, math.prod(box)),
        taps=terms_of(work, 1, source).columns,
        tap_count=work.taps,
        pixels=box_offsets(box, source),
        channels=work.channels,
        source_channel=source.channel_pitch,
        source_pixel=source.channel_pitch != 1,
        rows=round_up(work.channels, SIDE),
        sums_tap=tap * WIDTH,
        sums_channel=channel * WIDTH,
    )


class SplitBox:
    """Splits a staged box of the source into lines, and emits its products with the gradient."""

    def __init__(
        self, record: Splitting, staged: Pointer, pixels: Int, room: Pointer, found: Range
    ) -> None:
        self._record, self._pixels, self._found = record, pixels, found
        self._lines = Matrix(room, pitch_of(pixels))
        for tap in loop(record.tap_count):
            source = Matrix(staged + record.taps[tap], record.source_channel, record.source_pixel)
            lines = self._lines.at(tap * record.rows)
            split_rows(record.code, source, record.channels, pixels, lines, found, record.pixels)

    def multiply(
        self, sums: Pointer, gradient: Pointer, filters: Int, room: Pointer, adds: Index
    ) -> None:
        """Split a staged panel of the gradient, and set or add to its sums."""
        record, pixels = self._record, self._pixels
        b = SplitFactor(record.code, Matrix(gradient, WIDTH), pixels, filters, room, self._found)
        # The panel stays in the first cache, and the lines stream from the second.
        for tap in loop(record.tap_count):
            c = Matrix(sums + tap * record.sums_tap, record.sums_channel)
            for first in loop(0, record.channels, MOST_ROWS):
                a = self._lines.part(tap * record.rows + first)
                rows = minimum(MOST_ROWS, record.channels - first)
                b.multiply(c.part(first), a, rows, pixels, filters, adds)
