"""Plans the row kernel: picks a tile height for each size of box, and estimates its time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opreg.sizes import exceeds, largest
from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Axis, Correlation
from opreg_numba._conv.common.plans import StagedPlan
from opreg_numba._conv.common.resizing import box_like, power_within, schedule_like
from opreg_numba._micro.buffers import Buffer, Span, in_place, planar, share_sets
from opreg_numba._runtime.boxes import Split, balanced
from opreg_numba._target.sizes import LONGEST_MASKED, ceil_div

MAX_STRIDE = 4
_MAX_LANE_STRIDE = 2
_HEIGHTS = (1, 2, 4, 6, 7, 8, 10, 12, 14, 16)
_FOLDED_HEIGHTS = (2, 4, 8)


class Strips(NamedTuple):
    """A tile of `height` outputs along one axis, each of them one vector.

    A strip is a run of the kernel's taps along that axis. Neighbouring outputs read mostly the same
    vectors, so each is loaded once: 8 outputs of a 3-tap strip take 10 loads in place of 24.

    Attributes:
        lengths: The taps in each strip but the last, and in the last.
        stride: The loads from one output to the next.
    """

    height: int
    lengths: tuple[int, int]
    stride: int

    @property
    def loads(self) -> int:
        return (self.height - 1) * self.stride + self.lengths[0]

    def uses(self, length: int) -> list[list[tuple[int, int]]]:
        """List, for each load of a strip, the (output, tap) pairs that it serves."""
        return [
            [
                (output, load - output * self.stride)
                for output in range(self.height)
                if 0 <= load - output * self.stride < length
            ]
            for load in range((self.height - 1) * self.stride + length)
        ]


def strip_shapes(axis: Axis, outputs: int, registers: int, across: int = 1) -> Iterator[Strips]:
    """Yield the tiles whose sums and weights fit the registers, and that fit the outputs."""
    is_shared = axis.taps > 1 and abs(axis.dilate) == 1 and axis.step <= 2
    taps = balanced(axis.taps, registers // 2 // across) if is_shared else 1
    for height in _HEIGHTS:
        if height <= min(outputs, registers - taps * across):
            yield Strips(height, (taps, axis.taps % taps or taps), axis.step if is_shared else 1)


class RowTile(NamedTuple):
    """Strips that run down the image, with vectors along its rows.

    Attributes:
        across: The neighbouring columns of taps that share a strip's loads.
        is_folded: Whether the rows are consecutive vectors of one long row, as for a signal.
    """

    strips: Strips
    across: int
    is_folded: bool


@dataclass
class RowPlan(StagedPlan):
    tile: RowTile
    is_masked: bool

    @property
    def lane_stride(self) -> int:
        return self.work.axes[3].step // self.source.phases

    @property
    def fetches_ahead(self) -> Any:
        """1 to prefetch, where the arrays outgrow the caches and each task takes whole rows."""
        is_linear = exceeds(2, self.split.counts[3]) * (self.source.tensor.strides[3] == 1)
        return self.work.outgrows_caches * is_linear


def why_unsupported(work: Correlation) -> str | None:
    if work.has_holes:
        return "holes in the source"
    if work.axes[3].step > MAX_STRIDE:
        return f"a stride of {work.axes[3].step} along the last axis"
    return None


def _lane_stride(work: Correlation) -> int:
    """Return how far apart the lanes are expected to read: 1, if staging separates the phases.

    A tile shuffles a strided row again for each pair of taps, and staging does so only once. That
    does not repay a copy which is not needed otherwise, or one that could not be made in vectors.
    """
    x = work.axes[3]
    is_shuffled = _may_mask(work) or x.source_stride != 1 or (work.is_unpadded and x.taps <= 3)
    return x.step if is_shuffled and x.step <= _MAX_LANE_STRIDE else 1


def _tile_cycles(work: Correlation, strips: Strips, across: int) -> float:
    taps = strips.lengths[0]
    per_strip = max(
        strips.height * taps * work.costs.row_fma,
        strips.loads * _lane_stride(work) / across * work.costs.unaligned_load
        + taps * work.costs.row_weight,
        taps * work.costs.row_latency,
    )
    summing = work.channels * work.taps / taps * (per_strip + work.costs.strip)
    return summing + work.costs.row_store * strips.height + work.costs.row_tile


def _best_tile(work: Correlation, rows: int, columns: int) -> tuple[float, RowTile]:
    """Return the cycles for one plane of a box, and the tile that gives them."""
    _, _, y, x = work.axes
    lanes, step, options = work.vectors.lanes, _lane_stride(work), []
    across = min(step, x.taps) if abs(x.dilate) == 1 else 1
    for strips in strip_shapes(y, rows, work.cpu.registers - step * across, across):
        tiles = ceil_div(rows, strips.height) * ceil_div(columns, lanes)
        cycles = work.costs.sweep + tiles * _tile_cycles(work, strips, across)
        options.append((cycles, RowTile(strips, across, False)))
    # Folded, the taps that lie a vector apart make the columns of the kernel.
    column = x._replace(taps=ceil_div(x.taps, lanes * x.step), stride=1)
    for strips in strip_shapes(column, columns // lanes, work.cpu.registers - step):
        if strips.height in _FOLDED_HEIGHTS:
            tiles = ceil_div(columns, strips.height * lanes)
            cycles = rows * (work.costs.sweep + tiles * _tile_cycles(work, strips, 1))
            options.append((cycles, RowTile(strips, 1, True)))
    return min(options)


def _boxes(work: Correlation) -> Iterator[tuple[int, ...]]:
    """Yield boxes whose source fills about the first cache, and a part of the second."""
    batch, z, y, x = work.outputs
    _, depth = work.axes[1].receptive_field()
    per_pixel = max(work.channels, 1) * depth * work.axes[2].step * work.axes[3].step
    per_pixel *= work.vectors.itemsize
    yield 1, 1, 1, min(x, 8 * work.vectors.lanes)
    for budget in (work.cpu.l1 // 2, work.cpu.l2 // 8, work.cpu.l2 // 3):
        pixels = max(budget // per_pixel, 256)
        columns = balanced(x, max(pixels // min(y, 16), 8 * work.vectors.lanes))
        rows = balanced(y, max(pixels // columns, 8))
        sheets = balanced(z, pixels // (x * y))
        yield balanced(batch, pixels // (x * y * z) // work.groups), sheets, rows, columns


def _may_mask(work: Correlation) -> bool:
    """Say whether masked loads can read an image where it lies, in spite of its padding."""
    batch, z, y, x = work.axes
    is_short = x.source + abs(x.pad) + x.receptive_field()[1] < LONGEST_MASKED
    is_image = y.target > 1 and x.source_stride == 1 and is_short
    has_masks = work.cpu.has_masks and not work.narrow
    return has_masks and is_image and batch.is_unpadded and z.is_unpadded


def _layout(
    work: Correlation, box: Sequence[int], tile: RowTile, groups: int
) -> tuple[Split, Buffer, Buffer, bool]:
    """Return the split, the source, the target, and whether loads and stores are masked."""
    vectors, image, result = work.vectors, work.source, work.target
    is_wide, windows = box[3] >= vectors.lanes, work.windows(box)
    step = work.axes[3].step
    phases = step // _lane_stride(work) if image.strides[3] != 1 else step
    may_stay = not work.narrow and _lane_stride(work) == step
    is_readable = may_stay and is_wide and image.strides[3] == 1 and work.is_unpadded
    may_mask = may_stay and not (tile.is_folded or is_readable) and _may_mask(work)
    is_aliased = may_mask or (is_readable and not tile.is_folded)
    is_aliased = is_aliased and work.axes[2].taps * step > 3
    is_aliased = is_aliased and bool(share_sets(image.strides[2], vectors))
    is_masked = may_mask and not is_aliased
    if is_masked or (is_readable and not is_aliased):
        source = in_place(image, windows, groups * work.channels)
    else:
        # Even a row that is narrower than a vector is read as a whole one.
        scale, offset, length = windows[3]
        overhang, lead = largest(vectors.lanes - box[3], 0) * step, offset % phases
        padded = Span(scale, offset - lead, lead + length + overhang)
        source = planar(image, [*windows[:3], padded], groups * work.channels, vectors, phases)
    outputs, filters = [Span(1, 0, size) for size in box], balanced(work.filters, 4 * vectors.line)
    groups = groups if filters == work.filters else 1
    if not work.narrow and (is_wide or is_masked) and result.strides[3] == 1:
        target = in_place(result, outputs, groups * filters)
    else:
        target = planar(result, outputs, groups * filters, vectors)
    split = Split((*work.outputs, work.groups, work.filters), (*box, groups, filters))
    return split, source, target, is_masked


def resized(like: RowPlan, work: Correlation) -> RowPlan:
    box, tile = box_like(like, work.outputs), like.tile
    if tile.strips.height > (box[3] // work.vectors.lanes if tile.is_folded else box[2]):
        _, tile = _best_tile(work, *map(power_within, box[2:]))
    split, source, target, is_masked = _layout(work, box, tile, like.split.sizes[4])
    schedule = schedule_like(like, work, split.tasks)
    return RowPlan(*schedule, work, split, source, target, tile, is_masked)


def candidates(work: Correlation) -> Iterator[RowPlan]:
    vectors = work.vectors
    for box in dict.fromkeys(_boxes(work)):
        per_plane, tile = _best_tile(work, box[2], box[3])
        _, source, target, _ = _layout(work, box, tile, 1)
        group_bytes = source.pixels * max(work.channels, 1) * vectors.itemsize
        staged_bytes = (source.size + target.size) * vectors.itemsize
        chunks = {1, work.cpu.l1 // 2 // max(group_bytes, staged_bytes)}
        if work.source.channel_stride == 1:
            chunks.add(ceil_div(vectors.line, max(work.channels, 1)))
        for groups in {balanced(work.groups, chunk) for chunk in chunks}:
            split, source, target, is_masked = _layout(work, box, tile, groups)
            compute = per_plane * box[0] * box[1] * work.groups * work.filters * split.boxes
            compute *= 1 + work.costs.spilled_rows * estimate.spilled(group_bytes, work.cpu.l1)
            moving = work.costs.task + estimate.copy(source, work) + estimate.copy(target, work)
            scratch = (source.size + target.size * (1 + work.has_residual)) * vectors.itemsize
            cycles = compute + split.tasks * moving
            schedule = estimate.on_threads(cycles, split.tasks, work, scratch)
            yield RowPlan(*schedule, work, split, source, target, tile, is_masked)


def least_cycles(work: Correlation) -> float:
    *outer, width = work.outputs
    vectors = math.prod(outer) * ceil_div(width, work.vectors.lanes) * work.groups * work.filters
    per_channel = max(work.taps * work.costs.row_fma, work.costs.unaligned_load)
    return vectors * (work.channels * per_channel + work.costs.row_store)
