"""Cuts the lines into tiles."""

import math
from typing import NamedTuple

from opreg.axes import Lines
from opreg.sizes import exceeds, largest, smallest
from opreg_numba._jit.records import Size
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import FLOAT64, Vectors

TABLES = 9  # the most numbers that an operator keeps for each line
_MAX_ROWS = 256  # their tables must leave the first-level cache to the data
_MAX_SHORT_ROW = 10  # up to here, transposing a row costs less than combining its lanes
_FEWEST_SHORT_ROWS = 512  # fewer do not repay compiling another routine
# The bytes of a tile's row: enough for the prefetcher, and few enough for the tables.
_FEWEST_COLUMN_BYTES, _MOST_COLUMN_BYTES = 1024, 2048


class Tiles(NamedTuple):
    """The tiles of one problem. Sizes count elements, and places are in the scratch.

    Attributes:
        span: The lines that lie side by side: those of one outer index, or all if they are rows.
        width: The lines of a tile. The last of a span may have fewer.
        across: The tiles of a span.
        group: The neighbouring lines that share their totals.
        capacity: The room in a table, which is more than `width`.
        staged: Where short rows are transposed to, `capacity` apart.
    """

    count: Size
    length: Size
    span: Size
    width: Size
    across: Size
    group: Size
    capacity: Size
    tables: Size
    staged: Size


def arrangement(lines: Lines) -> str:
    """Name the way that the lines lie, as a key of `tiles.ARRANGEMENTS`."""
    if lines.inner > 1:
        return "columns"
    is_short = largest(lines.length - _MAX_SHORT_ROW, _FEWEST_SHORT_ROWS - lines.outer) <= 0
    return "short rows" if is_short else "rows"


def plan_tiles(
    lines: Lines, threads: int, vectors: Vectors, cpu: Cpu, scratch: ScratchLayout
) -> Tiles:
    (outer, length, inner, group, _), itemsize = lines, vectors.itemsize
    if inner > 1:
        unit = vectors.line if group == 1 else math.lcm(group, vectors.line)
        spans, span, fitting = outer, inner, cpu.l2 // 4 // length
        most = smallest(largest(fitting, _FEWEST_COLUMN_BYTES), _MOST_COLUMN_BYTES) // itemsize
    else:
        spans, span, unit = 1, outer, group
        most = largest(1, smallest(cpu.l1 // 3 // (length * itemsize), _MAX_ROWS))
    # Each thread gets as many tiles as the others.
    are_uneven = exceeds(spans % threads, 0)
    across = round_up(ceil_div(span, most), 1 + (threads - 1) * are_uneven)
    width = smallest(round_up(ceil_div(span, across), unit), span)
    across, capacity = ceil_div(span, width), round_up(width, vectors.line) + vectors.line
    return Tiles(
        count=spans * across,
        length=length,
        span=span,
        width=width,
        across=across,
        group=group,
        capacity=capacity,
        tables=scratch.reserve(TABLES * capacity * FLOAT64.itemsize // itemsize),
        staged=scratch.reserve(length * capacity * (arrangement(lines) == "short rows")),
    )
