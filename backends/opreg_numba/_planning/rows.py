"""Plans the row kernel, whose vectors run along the image and whose weights are broadcast."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from opreg_numba._planning import costs
from opreg_numba._planning.boxes import Split, balanced
from opreg_numba._planning.buffers import (
    Buffer,
    Window,
    ceil_div,
    in_place,
    planar,
    source_of,
    target_of,
)
from opreg_numba._planning.correlation import Correlation
from opreg_numba._planning.gather import is_unpadded, source_windows

MAX_LANE_STRIDE = 2
_HEIGHTS = (1, 2, 4, 7, 8, 10, 12)
_MAX_STRIP = 7


class RowTile(NamedTuple):
    """`height` rows of one vector each.

    A strip is a run of taps down a column of the kernel. Each loaded vector serves every tap of the
    strip, for the output rows that it lies under.

    Attributes:
        strips: The taps in each strip but a column's last, and in the last.
        row_stride, lane_stride: How far the source moves from one row, or lane, to the next.
        is_folded: Whether the rows are consecutive parts of one long row, as for a signal.
    """

    height: int
    strips: tuple[int, int]
    row_stride: int
    lane_stride: int
    is_folded: bool


class RowPlan(NamedTuple):
    cycles: float
    scratch_bytes: int
    threads: int
    work: Correlation
    split: Split
    source: Buffer
    target: Buffer
    tile: RowTile


def obstacle(work: Correlation) -> str | None:
    if any(axis.spread > 1 for axis in work.axes):
        return "holes in the source"
    if work.axes[3].step > MAX_LANE_STRIDE:
        return f"a stride of {work.axes[3].step} along the last axis"
    return None


def _tile_cycles(work: Correlation, tile: RowTile) -> float:
    taps = tile.strips[0]
    loaded = (tile.height - 1) * min(tile.row_stride, taps) + taps
    per_strip = max(
        tile.height * taps * costs.ROW_FMA,
        loaded * tile.lane_stride * costs.UNALIGNED_LOAD + taps * 0.5,
        taps * costs.FMA_LATENCY,
    )
    return (
        work.channels * work.taps / taps * (per_strip + costs.STRIP)
        + costs.ROW_STORE * tile.height
        + 8
    )


def _best_tile(work: Correlation, rows: int, columns: int) -> tuple[float, RowTile]:
    """Return the cycles for one plane of a box, and the tile that gives them."""
    _, _, y, x = work.axes
    lanes = work.vectors.lanes
    is_stripped = y.taps > 1 and abs(y.dilate) == 1 and y.step <= 2
    taps = balanced(y.taps, _MAX_STRIP) if is_stripped else 1
    strips = (taps, y.taps % taps or taps)
    options = []
    for height in _HEIGHTS:
        if height <= min(rows, work.cpu.registers - taps - x.step):
            tile = RowTile(height, strips, y.step if is_stripped else 1, x.step, False)
            tiles = ceil_div(rows, height) * ceil_div(columns, lanes)
            options.append((30 + tiles * _tile_cycles(work, tile), tile))
        if 1 < height <= 8 and height * lanes <= columns and rows < 8:
            tile = RowTile(height, (1, 1), 1, x.step, True)
            tiles = ceil_div(columns - (height - 1) * (columns // height), lanes)
            options.append((rows * (30 + tiles * _tile_cycles(work, tile)), tile))
    return min(options)


def _boxes(work: Correlation, reaches: list[tuple[int, int]]) -> Iterator[tuple[int, ...]]:
    """Yield boxes whose source fills about the first cache, and a part of the second."""
    batch, z, y, x = (axis.target for axis in work.axes)
    per_pixel = max(work.channels, 1) * reaches[1][1] * work.axes[2].step * work.axes[3].step
    per_pixel *= work.vectors.itemsize
    yield 1, 1, 1, min(x, 8 * work.vectors.lanes)
    for budget in (work.cpu.l1 // 2, work.cpu.l2 // 8, work.cpu.l2 // 3):
        pixels = max(budget // per_pixel, 256)
        columns = balanced(x, max(pixels // min(y, 16), 8 * work.vectors.lanes))
        rows = balanced(y, max(pixels // columns, 8))
        sheets = balanced(z, pixels // (x * y))
        yield balanced(batch, pixels // (x * y * z) // work.groups), sheets, rows, columns


def _candidates(work: Correlation) -> Iterator[RowPlan]:
    vectors, reaches = work.vectors, [axis.reach() for axis in work.axes]
    extents = tuple(axis.target for axis in work.axes)
    image, result = source_of(work), target_of(work)
    for box in dict.fromkeys(_boxes(work, reaches)):
        per_plane, tile = _best_tile(work, box[2], box[3])
        is_wide = box[3] >= vectors.lanes
        windows = source_windows(work, reaches, box)
        # Even a row that is narrower than a vector is read as a whole one.
        padded = windows[3]._replace(
            length=windows[3].length + max(vectors.lanes - box[3], 0) * tile.lane_stride
        )
        group_bytes = (
            math.prod(w.length for w in windows) * max(work.channels, 1) * vectors.itemsize
        )
        chunks = {1, work.cpu.l1 // 2 // group_bytes}
        if image.channel_stride == 1:
            chunks.add(ceil_div(vectors.line, max(work.channels, 1)))
        for groups in {balanced(work.groups, chunk) for chunk in chunks}:
            if is_wide and image.strides[3] == 1 and is_unpadded(work, reaches):
                source = in_place(image, windows, groups * work.channels)
            else:
                source = planar(image, [*windows[:3], padded], groups * work.channels, vectors)
            outputs = [Window(1, 0, size) for size in box]
            filters = balanced(work.filters, 4 * vectors.line)
            groups = groups if filters == work.filters else 1
            if is_wide and result.strides[3] == 1:
                target = in_place(result, outputs, groups * filters)
            else:
                target = planar(result, outputs, groups * filters, vectors)
            split = Split((*extents, work.groups, work.filters), (*box, groups, filters))
            compute = per_plane * box[0] * box[1] * work.groups * work.filters * split.boxes
            compute *= 1 + costs.SPILLED_ROWS * costs.spilled(group_bytes, work.cpu.l1)
            moving = costs.TASK + costs.copy(source, vectors) + costs.copy(target, vectors)
            scratch = (source.size + target.size) * vectors.itemsize
            cycles, threads = costs.on_threads(
                compute + split.tasks * moving, split.tasks, work, scratch
            )
            yield RowPlan(cycles, scratch * threads, threads, work, split, source, target, tile)


def plan_rows(work: Correlation) -> RowPlan:
    return costs.cheapest(_candidates(work), work.workspace)


def least_cycles(work: Correlation) -> float:
    *outer, width = (axis.target for axis in work.axes)
    vectors = math.prod(outer) * ceil_div(width, work.vectors.lanes) * work.groups * work.filters
    return vectors * work.channels * work.taps * costs.ROW_FMA
