"""Plans the Winograd kernels: tries boxes of several sizes, and estimates each one's time.

A task transforms a box of tiles, multiplies and transforms back, all while the box is in cache.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.panels import (
    Panels,
    group_chunks,
    packing_cycles,
    panels_of,
    splits,
    tap_block,
)
from opreg_numba._conv.common.plans import BoxPlan, PanelPlan
from opreg_numba._conv.common.resizing import schedule_like, split_like
from opreg_numba._conv.direct.plan import CELL_POSITIONS, MAP_BYTES, cells_of
from opreg_numba._conv.winograd.axes import TiledAxis, Tiles, strictness, tiles_of
from opreg_numba._micro.buffers import Buffer, Tensor, in_place, interleaved, off_the_same_sets
from opreg_numba._runtime.boxes import Split, run_boxes
from opreg_numba._target.sizes import CACHE_LINE, ceil_div, round_up

_BOX_TILES = (1, 6, 12, 18, 24, 36, 50, 72, 144)
_PEAK_OVER_SPREAD = 3.5  # the largest of a tile's normal values, in standard deviations


class Spectra(NamedTuple):
    """The sizes and strides of a box's two spectra. A spectrum is a buffer of transformed tiles.

    The source's is [product][tile][source phase][channel], which the gather tile reads in order.
    One more plane follows, of each tile's largest magnitudes.
    The target's is [tile][target phase][product][filter], for one panel.

    Attributes:
        sharing: The source phases that share a vector, where each has only a few channels.
    """

    sharing: int
    phase_starts: tuple[int, ...]
    tile_pitch: int
    product_pitch: int
    source_size: int
    sums_pitch: int
    sums_size: int


@dataclass
class TiledPlan(BoxPlan):
    """A plan whose boxes are covered by Winograd's tiles."""

    tiles: Tiles
    spectra: Spectra


@dataclass
class WinogradPlan(TiledPlan, PanelPlan):
    """A plan for a convolution or its transpose, which packs the weight transformed."""


def _sharing(work: Correlation, phases: int, channels: int) -> int:
    fitting = min(work.vectors.lanes // channels, phases)
    return max(count for count in range(1, max(fitting, 1) + 1) if phases % count == 0)


def forward_cycles(work: Correlation, tiles: Tiles, channels: int) -> float:
    """Estimate transforming one tile of the source, in all its phases."""
    transforms = tiles.source_phases // _sharing(work, tiles.source_phases, channels)
    blending = (tiles.source_phases - transforms) * tiles.products * work.costs.unaligned_load
    per_vector = transforms * transform_cycles(work, tiles.sides, tiles.sides) + blending
    return per_vector * ceil_div(channels, work.vectors.lanes)


def spectra_of(work: Correlation, tiles: Tiles, count: int, channels: int, width: int) -> Spectra:
    """Lay out the spectra of a box of `count` tiles."""
    vectors, phases = work.vectors, tiles.source_phases
    sharing, pitch = _sharing(work, phases, channels), round_up(channels, vectors.lanes)
    tile_pitch = phases // sharing * pitch
    if tile_pitch % (16 * vectors.line) == 0:
        tile_pitch += vectors.line
    product_pitch = off_the_same_sets(count * tile_pitch, vectors)
    sums_pitch = off_the_same_sets(tiles.target_phases * tiles.products * width, vectors)
    starts = tuple(at // sharing * pitch + at % sharing * channels for at in range(phases))
    size = (tiles.products + 1) * product_pitch
    return Spectra(sharing, starts, tile_pitch, product_pitch, size, sums_pitch, count * sums_pitch)


def transform_cycles(work: Correlation, sizes_in: Sequence[int], sizes_out: Sequence[int]) -> float:
    """Estimate transforming one vector's worth of a tile, axis by axis."""
    sizes, costs, cycles = list(sizes_in), work.costs, work.costs.transform
    for axis, (before, after) in enumerate(zip(sizes_in, sizes_out, strict=True)):
        if before * after > 1:
            moving = costs.transform_value * (before + after)
            cycles += math.prod(sizes) // before * (moving + costs.transform_term * before * after)
            sizes[axis] = after
    return cycles


class _Weights(NamedTuple):
    """What it takes to transform a weight that is not bound, at each call.

    Attributes:
        cycles, panel_bytes: For one panel.
        spare_bytes: The taps that a thread holds on their way to the transform.
        free_bytes: The size of the panels untransformed, which the workspace does not count.
    """

    cycles: float
    panel_bytes: int
    spare_bytes: int
    free_bytes: int


def _weights(work: Correlation, panels: Panels, tiles: Tiles) -> _Weights:
    if work.is_bound:
        return _Weights(0.0, 0, 0, 0)
    per_channel = transform_cycles(work, tiles.taps, tiles.sides)
    per_channel *= tiles.source_phases * tiles.target_phases
    itemsize, gaps = work.vectors.itemsize, tiles.products * tiles.target_phases * work.vectors.line
    channel_bytes = work.taps * panels.width * itemsize
    return _Weights(
        cycles=packing_cycles(work, panels, False) + per_channel * work.channels * panels.tile[1],
        panel_bytes=(tiles.nonzero_products * work.channels * panels.width + gaps) * itemsize,
        spare_bytes=tap_block(work, panels) * channel_bytes,
        free_bytes=work.channels * channel_bytes * panels.total,
    )


def _unreached_share(work: Correlation) -> float:
    """Estimate the share of the work that is redone for the outputs that meet only padding."""
    clear = 1.0
    for number, axis in enumerate(work.axes):
        reach, last = (axis.taps - 1) * axis.dilate, (axis.source - 1) * axis.source_dilate
        before = ceil_div(axis.pad - max(reach, 0), axis.stride)
        after = axis.target - 1 - (last + axis.pad - min(reach, 0)) // axis.stride
        for count in (before, after):
            if count > 0:
                cell = cells_of(work).box[number] * axis.period
                clear *= max(1 - round_up(count, cell) / axis.target, 0)
    return 1 - clear if clear > 2 / 3 else 1


def _redoing(work: Correlation, panels: Panels, tiles: Tiles) -> float:
    """Estimate the direct sums for positions where, by chance, every filter's sum is near zero.

    On normal data that matters only for a layer of very few filters. But an output that no tap
    reaches is always in doubt.
    """
    near_zero = min(_PEAK_OVER_SPREAD * strictness(work, tiles), 1)
    doubtful = near_zero ** (work.filters // work.filter_classes) * work.filter_classes
    terms = math.prod(axis.positions * axis.taps for axis in work.axes) * work.channels
    vectors = panels.total * panels.tile[1]
    share = doubtful * work.groups * CELL_POSITIONS + _unreached_share(work)
    return float(min(share, 1) * terms * vectors * work.costs.fma)


def boxes_of(work: Correlation, tiles: Tiles, counts: Sequence[int]) -> list[tuple[int, ...]]:
    """List boxes of about these numbers of tiles. Their sizes count units."""
    return run_boxes(tiles.units, [ceil_div(n, tiles.per_unit) for n in counts], work.threads)


def _splits(
    work: Correlation, panels: Panels, tiles: Tiles, counts: Sequence[int]
) -> Iterator[tuple[Split, Buffer, Buffer]]:
    """Yield each way to cut the work into tasks, with the source's and the target's buffers."""
    for box in boxes_of(work, tiles, counts):
        target = _target(work, panels, tiles, box)
        for split in splits(work, panels, Split(tiles.units, box), group_chunks(panels)):
            yield split, _source(work, panels, tiles, split), target


def _is_in_place(work: Correlation, tensor: Tensor, channels: int) -> bool:
    """Say whether the transforms find whole vectors of a group's channels, in enough cache sets."""
    is_whole = tensor.channel_stride == 1 and channels % work.vectors.lanes == 0
    return is_whole and not work.narrow and tensor.channels % (16 * work.vectors.line) > 0


def _source(work: Correlation, panels: Panels, tiles: Tiles, split: Split) -> Buffer:
    windows = list(map(TiledAxis.source_window, tiles, split.box))
    channels = split.sizes[4] * panels.channels
    if _is_in_place(work, work.source, work.channels):
        return in_place(work.source, windows, channels)
    # With no gaps between few channels, the phases along x lie side by side in one vector.
    room = channels if channels < work.vectors.lanes else 0
    return interleaved(work.source, windows, channels, work.vectors, room)


def _target(work: Correlation, panels: Panels, tiles: Tiles, box: Sequence[int]) -> Buffer:
    windows, filters = (
        [*map(TiledAxis.target_window, tiles, box)],
        min(panels.width, panels.filters),
    )
    if _is_in_place(work, work.target, work.filters):
        return in_place(work.target, windows, filters)
    return interleaved(work.target, windows, filters, work.vectors, room=panels.width)


def _moving(buffer: Buffer, work: Correlation) -> float:
    """Estimate staging a box, or else a transform's wait for the array itself."""
    lines = buffer.pixels * buffer.channels / work.vectors.line
    if not buffer.size:
        return lines * work.costs.unstaged_line
    # The CPU fetches ahead only within a run, and each plane of a box has its own.
    batch, z, y, x = (window.length for window in buffer.windows)
    runs = buffer.channels * batch * z * (y if x < buffer.tensor.sizes[3] else 1)
    waits = runs * work.is_planar * work.outgrows_caches
    return estimate.copy(buffer, work) + float(waits) * work.costs.far_run


def _edge_bytes(buffer: Buffer, tiles: int, phases: int, values: int, work: Correlation) -> int:
    """Return the room for the tables and the spare pixel of a side that is used in place."""
    tables = phases * round_up(tiles * (1 + values) * 8, CACHE_LINE)
    return 0 if buffer.size else tables + buffer.tensor.channels * work.vectors.itemsize


def resized(like: WinogradPlan, work: Correlation) -> WinogradPlan:
    panels, tiles = like.panels, tiles_of(work, max(like.tiles.outputs))
    split = split_like(
        like, tiles.units, work.threads, ceil_div(panels.tile[0], like.tiles.per_unit)
    )
    source, target = _source(work, panels, tiles, split), _target(work, panels, tiles, split.box)
    count = math.prod(split.box) * tiles.per_unit
    spectra = spectra_of(work, tiles, count, source.channels, panels.width)
    schedule, packs_in_task = schedule_like(like, work, split.tasks), like.packs_in_task
    return WinogradPlan(
        *schedule, work, split, source, target, panels, packs_in_task, tiles, spectra
    )


class Multiplier(NamedTuple):
    """The tile that computes the products.

    Attributes:
        product: Estimates one of so many rows and terms, for a panel.
        splitting: The cycles to prepare one value of either operand for it.
    """

    panels: Panels
    box_tiles: Sequence[int]
    product: Callable[[int, float], float]
    splitting: float = 0


def _plain_multiplier(work: Correlation) -> Multiplier:
    costs, panels = work.costs, panels_of(work, False)

    def product(rows: int, depth: float) -> float:
        loading = depth * panels.width / work.vectors.line * costs.weight_line
        return (
            costs.product + estimate.products(rows, depth, panels.tile, costs.fma, work) + loading
        )

    return Multiplier(panels, _BOX_TILES, product)


def candidates(
    work: Correlation, outputs: int, multiplier: Multiplier | None = None
) -> Iterator[WinogradPlan]:
    vectors, costs = work.vectors, work.costs
    panels, box_tiles, product, splitting = multiplier or _plain_multiplier(work)
    tiles = tiles_of(work, outputs)
    products, depth = tiles.products * tiles.target_phases, tiles.nonzero_products * work.channels
    panel_bytes = depth * panels.width * vectors.itemsize
    forward = functools.cache(functools.partial(forward_cycles, work, tiles))
    back = tiles.target_phases * panels.tile[1] * transform_cycles(work, tiles.sides, tiles.outputs)
    weights, redoing = _weights(work, panels, tiles), _redoing(work, panels, tiles)
    # A class of filters is proven by its own panel alone, which must know the gains of all.
    may_pack_late = not work.is_bound and work.filter_classes == 1
    for split, source, target in _splits(work, panels, tiles, box_tiles):
        boxes, tasks = split.boxes, split.tasks
        mean_tiles = ceil_div(math.prod(tiles.units), boxes) * tiles.per_unit
        most_tiles = math.prod(split.box) * tiles.per_unit
        spectra = spectra_of(work, tiles, most_tiles, source.channels, panels.width)
        buffers = source.size + spectra.source_size + spectra.sums_size + target.size
        judging = target.pixels * work.filter_classes + most_tiles
        scratch = (buffers + judging) * vectors.itemsize + 8 * most_tiles  # and their order
        scratch += _edge_bytes(source, most_tiles, tiles.source_phases, tiles.products, work)
        scratch += _edge_bytes(
            target, most_tiles, tiles.target_phases, math.prod(tiles.outputs), work
        )
        spill = estimate.spilled(scratch, work.cpu.l2)
        moving = 1 + costs.spilled_moves * spill
        per_task = _moving(source, work) + mean_tiles * forward(source.channels)
        per_task += mean_tiles * tiles.products * tiles.source_phases * source.channels * splitting
        per_panel = mean_tiles * back + _moving(target, work)
        # For each panel, the source's spectrum is read and the sums are written and read.
        lines = (spectra.source_size / split.sizes[4] + 2 * spectra.sums_size) / vectors.line
        per_line = costs.l2_line * estimate.spilled(int(lines) * CACHE_LINE, work.cpu.l1)
        per_panel += lines * (per_line + costs.spilled_spectrum_line * spill)
        per_panel += estimate.outgrown(lines * CACHE_LINE, scratch, work)
        per_task += estimate.outgrown(2 * scratch, scratch, work)
        summing = products * product(mean_tiles, depth / products)
        # Several boxes share weights that are transformed ahead, unless those are too large. Then
        # each task transforms its own, one panel at a time.
        for packs_in_task in (boxes == 1 and may_pack_late, True):
            footprint = panel_bytes * (1 if packs_in_task else panels.total)
            compute = estimate.streamed(summing, panel_bytes, footprint, work)
            writing = 0.0 if work.is_bound else estimate.written(panel_bytes, footprint, work)
            writing += depth * panels.width * splitting * (not work.is_bound)
            packing = panels.total * (boxes if packs_in_task else 1) * (weights.cycles + writing)
            packing += 0 if work.is_bound or packs_in_task else 2 * costs.numpy_calls
            cycles = redoing + tasks * (costs.task + per_task * moving) + packing
            cycles += panels.total * boxes * (per_panel * moving + compute)
            if packs_in_task:
                own = weights.panel_bytes - weights.free_bytes // min(work.threads, tasks)
                held = scratch + weights.spare_bytes + max(own, 0), MAP_BYTES
            else:
                shared = weights.panel_bytes * panels.total - weights.free_bytes
                held = max(scratch, weights.spare_bytes), max(shared, 0) + MAP_BYTES
            schedule = estimate.on_threads(cycles, tasks, work, *held)
            yield WinogradPlan(
                *schedule, work, split, source, target, panels, packs_in_task, tiles, spectra
            )
            if packs_in_task or work.is_bound or schedule.scratch_bytes <= work.workspace:
                break


def least_cycles_with(work: Correlation, tiles: Tiles, per_panel: float) -> float:
    """Return a lower bound on the time, given the further cycles of each tile for one panel."""
    panels, source = panels_of(work, False), work.source
    per_panel += tiles.nonzero_products * work.channels * panels.tile[1] * work.costs.fma
    per_tile = per_panel * panels.total + forward_cycles(work, tiles, source.channels)
    # A stride may skip a part of the source.
    read = map(min, source.sizes, (t.units * t.outputs * t.interleave for t in tiles))
    staging = sum(
        estimate.least_copy(tensor, work) * (not _is_in_place(work, tensor, channels))
        for tensor, channels in (
            (source._replace(sizes=tuple(read)), work.channels),
            (work.target, work.filters),
        )
    )
    return per_tile * (math.prod(tiles.units) * tiles.per_unit) + staging


def least_cycles(work: Correlation, outputs: int) -> float:
    tiles, (height, breadth) = tiles_of(work, outputs), panels_of(work, False).tile
    back = breadth * transform_cycles(work, tiles.sides, tiles.outputs)
    stores = tiles.products * (work.costs.tile / height + breadth * work.costs.tile_vector)
    return least_cycles_with(work, tiles, tiles.target_phases * (back + stores))
