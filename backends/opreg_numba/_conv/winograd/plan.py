"""Plans the Winograd kernels: tries boxes of several sizes, and estimates each one's time.

A task transforms a box of tiles, multiplies and transforms back, all while the box is in cache.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.cells import CELL_POSITIONS, MAP_BYTES
from opreg_numba._conv.common.correlation import Correlation, source_of, target_of
from opreg_numba._conv.common.panels import (
    Panels,
    group_chunks,
    packing_cycles,
    panels_of,
    tap_block,
)
from opreg_numba._conv.common.plans import BoxPlan, PanelPlan
from opreg_numba._conv.winograd.axes import TiledAxis, strictness, tiled_axis
from opreg_numba._micro.buffers import Buffer, interleaved, off_the_same_sets
from opreg_numba._runtime.boxes import Split, run_boxes, shares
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

    tiled_axes: list[TiledAxis]
    spectra: Spectra


@dataclass
class WinogradPlan(TiledPlan, PanelPlan):
    """A plan for a convolution or its transpose, which packs the weight transformed."""


def _sharing(work: Correlation, phases: int, channels: int) -> int:
    fitting = min(work.vectors.lanes // channels, phases)
    return max(count for count in range(1, max(fitting, 1) + 1) if phases % count == 0)


def forward_cycles(work: Correlation, tiled_axes: list[TiledAxis], channels: int) -> float:
    """Estimate transforming one tile of the source, in all its phases."""
    sizes, phases = [t.products for t in tiled_axes], math.prod(t.source_phases for t in tiled_axes)
    transforms = phases // _sharing(work, phases, channels)
    blending = (phases - transforms) * math.prod(sizes) * work.costs.unaligned_load
    per_vector = transforms * transform_cycles(work, sizes, sizes) + blending
    return per_vector * ceil_div(channels, work.vectors.lanes)


def spectra_of(
    work: Correlation, tiled_axes: list[TiledAxis], tiles: int, channels: int, width: int
) -> Spectra:
    vectors, products = work.vectors, math.prod(tiled.products for tiled in tiled_axes)
    phases, pitch = (
        math.prod(t.source_phases for t in tiled_axes),
        round_up(channels, vectors.lanes),
    )
    sharing = _sharing(work, phases, channels)
    tile_pitch = phases // sharing * pitch
    if tile_pitch % (16 * vectors.line) == 0:
        tile_pitch += vectors.line
    product_pitch = off_the_same_sets(tiles * tile_pitch, vectors)
    target_phases = math.prod(tiled.target_phases for tiled in tiled_axes)
    sums_pitch = off_the_same_sets(target_phases * products * width, vectors)
    return Spectra(
        sharing,
        tuple(phase // sharing * pitch + phase % sharing * channels for phase in range(phases)),
        tile_pitch,
        product_pitch,
        (products + 1) * product_pitch,
        sums_pitch,
        tiles * sums_pitch,
    )


def transform_cycles(work: Correlation, sizes_in: Sequence[int], sizes_out: Sequence[int]) -> float:
    """Estimate transforming one vector's worth of a tile, axis by axis."""
    sizes, cycles = list(sizes_in), work.costs.transform
    for axis, (before, after) in enumerate(zip(sizes_in, sizes_out, strict=True)):
        if before * after > 1:
            lines = math.prod(sizes) // before
            cycles += lines * (
                work.costs.transform_value * (before + after)
                + work.costs.transform_term * before * after
            )
            sizes[axis] = after
    return cycles


def nonzero_products(tiled_axes: list[TiledAxis]) -> int:
    """Count the products of one tile, channel and filter, over all the phases."""
    return math.prod(sum(map(t.products_of, range(len(t.kernel_taps)))) for t in tiled_axes)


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


def _weights(work: Correlation, panels: Panels, tiled_axes: list[TiledAxis]) -> _Weights:
    if work.is_bound:
        return _Weights(0.0, 0, 0, 0)
    sizes, itemsize = [tiled.products for tiled in tiled_axes], work.vectors.itemsize
    per_channel = transform_cycles(work, [tiled.taps for tiled in tiled_axes], sizes)
    per_channel *= math.prod(tiled.source_phases * tiled.target_phases for tiled in tiled_axes)
    gaps = math.prod(t.products * t.target_phases for t in tiled_axes) * work.vectors.line
    channel_bytes = work.taps * panels.width * itemsize
    return _Weights(
        cycles=packing_cycles(work, panels, False) + per_channel * work.channels * panels.tile[1],
        panel_bytes=(nonzero_products(tiled_axes) * work.channels * panels.width + gaps) * itemsize,
        spare_bytes=tap_block(work, panels) * channel_bytes,
        free_bytes=work.channels * channel_bytes * panels.groups * panels.per_group,
    )


def _redoing(work: Correlation, panels: Panels, tiled_axes: list[TiledAxis]) -> float:
    """Estimate the direct sums for positions where, by chance, every filter's sum is near zero.

    On normal data that matters only for a layer of very few filters.
    """
    near_zero = min(_PEAK_OVER_SPREAD * strictness(work, tiled_axes), 1)
    doubtful = near_zero ** (work.filters // work.filter_classes) * work.filter_classes
    terms = math.prod(axis.positions * axis.taps for axis in work.axes) * work.channels
    vectors = panels.groups * panels.per_group * panels.tile[1]
    return float(min(doubtful * work.groups * CELL_POSITIONS, 1) * terms * vectors * work.costs.fma)


def _boxes(
    work: Correlation, tiled_axes: list[TiledAxis]
) -> Iterator[tuple[Split, Buffer, Buffer]]:
    """Yield each way to cut the work into tasks, with the source's and the target's buffers."""
    panels, extents = panels_of(work, False), tuple(tiled.units for tiled in tiled_axes)
    per_unit = math.prod(tiled.tiles for tiled in tiled_axes)
    for box in run_boxes(extents, [ceil_div(n, per_unit) for n in _BOX_TILES], work.threads):
        windows = list(map(TiledAxis.target_window, tiled_axes, box))
        target = interleaved(target_of(work), windows, panels.width, work.vectors)
        target = target._replace(channels=min(panels.width, panels.filters))
        windows, boxes = (
            list(map(TiledAxis.source_window, tiled_axes, box)),
            Split(extents, box).boxes,
        )
        for groups, count in shares(
            panels.groups, panels.per_group, boxes, work.threads, group_chunks(panels)
        ):
            split = Split((*extents, panels.groups, panels.per_group), (*box, groups, count))
            source = interleaved(source_of(work), windows, groups * panels.channels, work.vectors)
            yield split, source, target


def candidates(work: Correlation, outputs: int) -> Iterator[WinogradPlan]:
    vectors, panels = work.vectors, panels_of(work, False)
    tiled_axes = [tiled_axis(axis, outputs) for axis in work.axes]
    per_unit = math.prod(tiled.tiles for tiled in tiled_axes)
    sizes = [tiled.products for tiled in tiled_axes]
    target_phases = math.prod(tiled.target_phases for tiled in tiled_axes)
    products, depth = math.prod(sizes) * target_phases, nonzero_products(tiled_axes) * work.channels
    panel_bytes, all_panels = (
        depth * panels.width * vectors.itemsize,
        panels.groups * panels.per_group,
    )
    forward = functools.cache(functools.partial(forward_cycles, work, tiled_axes))
    back = (
        target_phases
        * panels.tile[1]
        * transform_cycles(work, sizes, [t.outputs for t in tiled_axes])
    )
    weights, redoing = _weights(work, panels, tiled_axes), _redoing(work, panels, tiled_axes)
    for split, source, target in _boxes(work, tiled_axes):
        boxes, tasks = split.boxes, split.tasks
        tiles = ceil_div(math.prod(split.extents[:4]), boxes) * per_unit
        spectra = spectra_of(
            work, tiled_axes, math.prod(split.box) * per_unit, source.channels, panels.width
        )
        scratch = (
            source.size
            + spectra.source_size
            + spectra.sums_size
            + target.size
            + target.pixels * work.filter_classes
            + math.prod(split.box) * per_unit
        ) * vectors.itemsize
        spill = estimate.spilled(scratch, work.cpu.l2)
        moving = 1 + work.costs.spilled_moves * spill
        per_task = estimate.copy(source, work) + tiles * forward(source.channels)
        per_panel = tiles * back + estimate.copy(target, work)
        # For each panel, the source's spectrum is read and the sums are written and read.
        lines = (spectra.source_size / split.sizes[4] + 2 * spectra.sums_size) / vectors.line
        per_line = work.costs.l2_line * estimate.spilled(int(lines) * CACHE_LINE, work.cpu.l1)
        per_panel += lines * (per_line + work.costs.l3_line * spill)
        summing = products * (
            work.costs.product
            + estimate.products(tiles, depth / products, panels.tile, work.costs.fma, work)
        )
        # Several boxes share weights that are transformed ahead, unless those are too large. Then
        # each task transforms its own, one panel at a time.
        for packs_in_task in (boxes == 1 and not work.is_bound, True):
            footprint = panel_bytes * (1 if packs_in_task else all_panels)
            compute = estimate.streamed(summing, panel_bytes, footprint, work)
            writing = 0.0 if work.is_bound else estimate.written(panel_bytes, footprint, work)
            packings = all_panels * (boxes if packs_in_task else 1)
            cycles = (
                redoing
                + tasks * (work.costs.task + per_task * moving)
                + packings * (weights.cycles + writing)
            )
            cycles += (
                all_panels
                * boxes
                * (per_panel * moving + compute * (1 + work.costs.spilled_products * spill))
            )
            if packs_in_task:
                own = weights.panel_bytes - weights.free_bytes // min(work.threads, tasks)
                held = scratch + weights.spare_bytes + max(own, 0), MAP_BYTES
            else:
                shared = weights.panel_bytes * all_panels - weights.free_bytes
                held = max(scratch, weights.spare_bytes), max(shared, 0) + MAP_BYTES
            schedule = estimate.on_threads(cycles, tasks, work, *held)
            yield WinogradPlan(
                *schedule, work, split, source, target, panels, packs_in_task, tiled_axes, spectra
            )
            if packs_in_task or work.is_bound or schedule.scratch_bytes <= work.workspace:
                break


def least_cycles_with(work: Correlation, tiled_axes: list[TiledAxis], per_panel: float) -> float:
    """Return a lower bound on the time, given the further cycles of each tile for one panel."""
    panels, source = panels_of(work, False), source_of(work)
    per_panel += nonzero_products(tiled_axes) * work.channels * panels.tile[1] * work.costs.fma
    per_tile = per_panel * panels.groups * panels.per_group
    per_tile += forward_cycles(work, tiled_axes, source.channels)
    # A stride may skip a part of the source.
    read = map(min, source.sizes, (t.units * t.outputs * t.interleave for t in tiled_axes))
    return (
        per_tile * math.prod(tiled.units * tiled.tiles for tiled in tiled_axes)
        + estimate.least_copy(source._replace(sizes=tuple(read)), work)
        + estimate.least_copy(target_of(work), work)
    )


def least_cycles(work: Correlation, outputs: int) -> float:
    tiled_axes = [tiled_axis(axis, outputs) for axis in work.axes]
    sizes, (height, breadth) = [t.products for t in tiled_axes], panels_of(work, False).tile
    back = breadth * transform_cycles(work, sizes, [tiled.outputs for tiled in tiled_axes])
    stores = math.prod(sizes) * (work.costs.tile / height + breadth * work.costs.tile_vector)
    phases = math.prod(tiled.target_phases for tiled in tiled_axes)
    return least_cycles_with(work, tiled_axes, phases * (back + stores))
