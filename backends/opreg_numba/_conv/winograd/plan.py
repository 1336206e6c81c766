"""Plans the Winograd kernels: a box of tiles goes through all three stages while it is in cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opreg_numba._conv.common import costs
from opreg_numba._conv.common.correlation import Correlation, source_of, target_of
from opreg_numba._conv.common.panels import group_chunks, packing_cycles, panels_of
from opreg_numba._conv.common.plans import PanelPlan
from opreg_numba._conv.winograd.axes import TiledAxis, tiled_axis
from opreg_numba._micro.buffers import interleaved, off_the_same_sets
from opreg_numba._runtime.boxes import Split, run_boxes, shares
from opreg_numba._target.sizes import ceil_div

_BOX_TILES = (1, 6, 12, 18, 24, 36, 50, 72, 144)


class Spectra(NamedTuple):
    """The two buffers of a box in the transformed domain.

    The source's is [product][tile][source phase][channel], which the gather tile reads in order.
    The target's is [tile][target phase][product][filter], for one panel.
    """

    phase_pitch: int
    tile_pitch: int
    product_pitch: int
    source_size: int
    sums_pitch: int
    sums_size: int


@dataclass
class WinogradPlan(PanelPlan):
    tiled_axes: list[TiledAxis]
    spectra: Spectra


def spectra_of(
    work: Correlation, tiled_axes: list[TiledAxis], tiles: int, channels: int, width: int
) -> Spectra:
    vectors, products = work.vectors, math.prod(tiled.products for tiled in tiled_axes)
    phase_pitch = ceil_div(channels, vectors.lanes) * vectors.lanes
    tile_pitch = phase_pitch * math.prod(tiled.source_phases for tiled in tiled_axes)
    if tile_pitch % (16 * vectors.line) == 0:
        tile_pitch += vectors.line
    product_pitch = off_the_same_sets(tiles * tile_pitch, vectors)
    target_phases = math.prod(tiled.target_phases for tiled in tiled_axes)
    sums_pitch = off_the_same_sets(target_phases * products * width, vectors)
    return Spectra(
        phase_pitch,
        tile_pitch,
        product_pitch,
        products * product_pitch,
        sums_pitch,
        tiles * sums_pitch,
    )


def transform_cycles(sizes_in: Sequence[int], sizes_out: Sequence[int]) -> float:
    """Estimate transforming one vector's worth of a tile, axis by axis."""
    sizes, cycles = list(sizes_in), 4.0
    for axis, (before, after) in enumerate(zip(sizes_in, sizes_out, strict=True)):
        if before * after > 1:
            lines = math.prod(sizes) // before
            cycles += lines * (
                costs.TRANSFORM_VALUE * (before + after) + costs.TRANSFORM_TERM * before * after
            )
            sizes[axis] = after
    return cycles


def nonzero_products(tiled_axes: list[TiledAxis]) -> int:
    """Count the products of one tile, channel and filter, over all the phases."""
    return math.prod(sum(map(t.products_of, range(len(t.kernel_taps)))) for t in tiled_axes)


def _candidates(work: Correlation, tiled_axes: list[TiledAxis]) -> Iterator[WinogradPlan]:
    vectors, cpu, panels = work.vectors, work.cpu, panels_of(work, False)
    itemsize, breadth = vectors.itemsize, panels.tile[1]
    extents = tuple(tiled.units for tiled in tiled_axes)
    per_unit = math.prod(tiled.tiles for tiled in tiled_axes)
    sizes = [tiled.products for tiled in tiled_axes]
    source_phases = math.prod(tiled.source_phases for tiled in tiled_axes)
    target_phases = math.prod(tiled.target_phases for tiled in tiled_axes)
    products, depth = math.prod(sizes) * target_phases, nonzero_products(tiled_axes) * work.channels
    panel_bytes, all_panels = depth * panels.width * itemsize, panels.groups * panels.per_group
    forward = source_phases * transform_cycles(sizes, sizes)
    back = target_phases * breadth * transform_cycles(sizes, [t.outputs for t in tiled_axes])
    packing = 0.0
    if not work.is_bound:
        per_channel = (
            transform_cycles([t.taps for t in tiled_axes], sizes) * source_phases * target_phases
        )
        packing = packing_cycles(work, panels, False) + per_channel * work.channels * breadth
    for box in run_boxes(extents, [ceil_div(n, per_unit) for n in _BOX_TILES], work.threads):
        windows = [tiled.target_window(units) for tiled, units in zip(tiled_axes, box, strict=True)]
        target = interleaved(target_of(work), windows, panels.width, vectors)
        target = target._replace(channels=min(panels.width, panels.filters))
        windows = [tiled.source_window(units) for tiled, units in zip(tiled_axes, box, strict=True)]
        boxes = Split(extents, box).boxes
        packs_in_task = boxes == 1 and not work.is_bound
        tiles = ceil_div(math.prod(extents), boxes) * per_unit
        compute = products * (costs.PRODUCT + costs.products(tiles, depth / products, panels.tile))
        footprint = panel_bytes * (1 if packs_in_task else all_panels)
        compute = costs.streamed(compute, panel_bytes, footprint, work)
        writing = 0.0 if work.is_bound else costs.written(panel_bytes, footprint, work)
        for groups, count in shares(
            panels.groups, panels.per_group, boxes, work.threads, group_chunks(panels)
        ):
            split = Split((*extents, panels.groups, panels.per_group), (*box, groups, count))
            source = interleaved(source_of(work), windows, groups * panels.channels, vectors)
            spectra = spectra_of(
                work, tiled_axes, math.prod(box) * per_unit, source.channels, panels.width
            )
            scratch = (
                source.size + spectra.source_size + spectra.sums_size + target.size
            ) * itemsize
            spill = costs.spilled(scratch, cpu.l2)
            moving = 1 + costs.SPILLED_MOVES * spill
            per_task = (
                costs.copy(source, vectors) + tiles * forward * spectra.phase_pitch / vectors.lanes
            )
            per_panel = tiles * back + costs.copy(target, vectors)
            cycles = split.tasks * (costs.TASK + per_task * moving) + all_panels * (
                packing + writing
            )
            cycles += (
                all_panels
                * boxes
                * (per_panel * moving + compute * (1 + costs.SPILLED_PRODUCTS * spill))
            )
            cycles, threads = costs.on_threads(cycles, split.tasks, work, scratch)
            yield WinogradPlan(
                cycles,
                scratch * threads,
                threads,
                work,
                split,
                source,
                target,
                panels,
                packs_in_task,
                tiled_axes,
                spectra,
            )


def plan_winograd(work: Correlation, outputs: int) -> WinogradPlan:
    tiled_axes = [tiled_axis(axis, outputs) for axis in work.axes]
    return costs.cheapest(_candidates(work, tiled_axes), work.workspace)


def least_cycles_with(work: Correlation, tiled_axes: list[TiledAxis], per_panel: float) -> float:
    """Bound a kernel that, beside its products and moves, spends `per_panel` on each tile."""
    vectors, panels, source = work.vectors, panels_of(work, False), source_of(work)
    sizes = [tiled.products for tiled in tiled_axes]
    per_panel += nonzero_products(tiled_axes) * work.channels * panels.tile[1] * costs.FMA
    forward = transform_cycles(sizes, sizes) * math.prod(t.source_phases for t in tiled_axes)
    per_tile = per_panel * panels.groups * panels.per_group
    per_tile += forward * ceil_div(source.channels, vectors.lanes)
    # A stride may skip a part of the source.
    read = map(min, source.sizes, (t.units * t.outputs * t.interleave for t in tiled_axes))
    return (
        per_tile * math.prod(tiled.units * tiled.tiles for tiled in tiled_axes)
        + costs.least_copy(source._replace(sizes=tuple(read)), vectors)
        + costs.least_copy(target_of(work), vectors)
    )


def least_cycles(work: Correlation, outputs: int) -> float:
    tiled_axes = [tiled_axis(axis, outputs) for axis in work.axes]
    sizes, (height, breadth) = [t.products for t in tiled_axes], panels_of(work, False).tile
    back = breadth * transform_cycles(sizes, [tiled.outputs for tiled in tiled_axes])
    stores = math.prod(sizes) * (costs.TILE / height + breadth * costs.TILE_VECTOR)
    phases = math.prod(tiled.target_phases for tiled in tiled_axes)
    return least_cycles_with(work, tiled_axes, phases * (back + stores))
