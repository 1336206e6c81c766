"""Plans the weight's gradient: tries boxes of pixels to sum over, and ways to share out the sum.

The `Correlation` is that of the forward call. Here its source (the data) and its target (the
output's gradient) are both read, and its weight is the result.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from opreg_numba._conv.common import estimate, lines
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.panels import (
    Panels,
    group_chunks,
    packing_cycles,
    panels_of,
    tap_block,
    term_cycles,
)
from opreg_numba._conv.common.plans import cheapest
from opreg_numba._conv.direct.plan import source_buffer
from opreg_numba._conv.split.plan import why_unsplit
from opreg_numba._conv.winograd import plan as winograd
from opreg_numba._conv.winograd.axes import TiledAxis, Tiles, last_read, tiles_of
from opreg_numba._conv.winograd.plan import Spectra, TiledPlan
from opreg_numba._micro.buffers import (
    Buffer,
    Span,
    in_place,
    interleaved,
    off_the_same_sets,
    planar,
)
from opreg_numba._products import gains
from opreg_numba._runtime.boxes import Split, balanced, run_boxes
from opreg_numba._target.amx import SIDE, TERMS, WIDTH, pitch_of
from opreg_numba._target.sizes import ceil_div, round_up

_BOX_PIXELS = (1, 32, 128, 256, 512)
_BOX_TILES = (1, 16, 36, 64, 128)
_MAX_TASK_CYCLES = 3e8
_MAX_BOXES_IN_A_SUM = 128  # of a transform, which magnifies the rounding error of a long sum
_PROBE_CYCLES = 40  # to see that a pixel is not blank, with a mispredicted branch after a ReLU
_NO_TILES, _NO_SPECTRA = Tiles(), Spectra(0, (), 0, 0, 0, 0, 0)


@dataclass
class GradientPlan(TiledPlan):
    """How the sum over the boxes is shared out. The direct kernel has no `tiles`.

    Attributes:
        slabs: The runs of boxes that are summed side by side, each into its own partial result.
        rounds: How many times that is done, to cover all the boxes.
        panel_size: The elements of one panel's sums.
        is_split: Whether the sums are made on AMX. The `spectra` are then the two split factors.
    """

    slabs: int
    rounds: int
    panel_size: int
    is_split: bool = False


class _Box(NamedTuple):
    """A size of box, its buffers, and its cycles: once for a task, and once for each panel."""

    boxes: Split
    groups: int
    source: Buffer
    target: Buffer
    spectra: Spectra
    per_task: float
    per_panel: float


def _gradient_buffer(work: Correlation, panels: Panels, windows: list[Span]) -> Buffer:
    """Lay out [pixel][filter] with no gaps, as the gather tile reads B."""
    pitches = [panels.width * math.prod(w.length for w in windows[axis + 1 :]) for axis in range(4)]
    size = pitches[0] * windows[0].length + work.vectors.lanes
    channels = min(panels.width, panels.filters)
    return Buffer(work.target, tuple(windows), channels, tuple(pitches), 1, size)


def _direct_source(work: Correlation, panels: Panels, box: tuple[int, ...], groups: int) -> Buffer:
    if panels.is_depthwise:
        return source_buffer(work, panels, box, groups)
    tensor, windows, channels = work.source, work.windows(box), groups * panels.channels
    if not work.is_planar:
        return interleaved(tensor, windows, channels, work.vectors, room=channels)
    if work.is_unpadded:
        return in_place(tensor, windows, channels)
    return planar(tensor, windows, channels, work.vectors)


def _direct_boxes(work: Correlation, panels: Panels) -> Iterator[_Box]:
    depth, per_term = panels.depth * work.taps, term_cycles(work, panels)
    for box in run_boxes(work.outputs, _BOX_PIXELS, work.threads):
        boxes = Split(work.outputs, box)
        pixels = math.prod(boxes.extents) / boxes.boxes
        target = _gradient_buffer(work, panels, [Span(1, 0, size) for size in box])
        spill = estimate.spilled(target.size * work.vectors.itemsize, work.cpu.l1)
        summing = estimate.products(depth, pixels, panels.tile, per_term, work)
        summing *= 1 + work.costs.spilled_products * spill
        per_panel = summing + estimate.copy(target, work)
        for groups in {balanced(panels.groups, chunk) for chunk in group_chunks(panels)}:
            source = _direct_source(work, panels, box, groups)
            staging = estimate.copy(source, work, panels.repeat)
            yield _Box(boxes, groups, source, target, _NO_SPECTRA, staging, per_panel)


def _split_source(work: Correlation, panels: Panels, box: tuple[int, ...]) -> Buffer:
    """Lay a box out so that either its pixels or its channels lie side by side."""
    source = _direct_source(work, panels, box, 1)
    is_run = all(
        box[axis] == 1 or window.scale * source.pitches[axis] == math.prod(box[axis + 1 :])
        for axis, window in enumerate(source.windows)
    )
    return source if is_run else source_buffer(work, panels, box, 1, may_be_planar=False)


def _split_boxes(work: Correlation, panels: Panels) -> Iterator[_Box]:
    costs, taps, channels = work.costs, work.taps, work.channels
    for box in run_boxes(work.outputs, _BOX_PIXELS, work.threads):
        boxes, most = Split(work.outputs, box), math.prod(box)
        pixels = ceil_div(math.prod(boxes.extents), boxes.boxes)
        source = _split_source(work, panels, box)
        target = _gradient_buffer(work, panels, [Span(1, 0, size) for size in box])
        left, right = taps * round_up(channels, SIDE), round_up(most, TERMS) * WIDTH
        factors = _NO_SPECTRA._replace(source_size=left * pitch_of(most), sums_size=right)
        per_task = estimate.copy(source, work) + gains.splitting_cycles(left, pixels, costs)
        if source.channel_pitch == 1:  # both parts of each line are then transposed
            per_task += left * ceil_div(pixels, TERMS) * 2 * costs.transposed_vector
        summing = taps * gains.product_cycles(channels, pixels, WIDTH, costs)[1]
        per_panel = lines.streamed(work, summing, 4 * factors.source_size, 4 * right, 0)
        per_panel += estimate.copy(target, work) + gains.splitting_cycles(WIDTH, pixels, costs)
        yield _Box(boxes, 1, source, target, factors, per_task, per_panel)


def _target_transform(work: Correlation, panels: Panels, tiles: Tiles) -> float:
    """Estimate transforming one tile of the output's gradient, for one panel."""
    return winograd.transform_cycles(work, tiles.outputs, tiles.sides) * panels.tile[1]


def _winograd_boxes(work: Correlation, panels: Panels, tiles: Tiles) -> Iterator[_Box]:
    vectors, costs, transforming = work.vectors, work.costs, _target_transform(work, panels, tiles)
    # What lies beyond the last window counts as padding, and so has no part in the rounding.
    read = work.source._replace(sizes=tuple(min(a.source, last_read(a) + 1) for a in work.axes))
    for box in winograd.boxes_of(work, tiles, _BOX_TILES):
        boxes, most_tiles = Split(tiles.units, box), math.prod(box) * tiles.per_unit
        mean_tiles = math.prod(tiles.units) * tiles.per_unit / boxes.boxes
        target = _gradient_buffer(work, panels, list(map(TiledAxis.target_window, tiles, box)))
        summing = estimate.products(work.channels, mean_tiles, panels.tile, costs.fma, work)
        per_panel = (costs.product + summing) * tiles.nonzero_products + mean_tiles * transforming
        per_panel += estimate.copy(target, work)
        windows = list(map(TiledAxis.source_window, tiles, box))
        # Here the target's spectrum is [product][tile][filter], and `sums_pitch` a product's.
        pitch = off_the_same_sets(most_tiles * panels.width, vectors)
        for groups in {balanced(panels.groups, chunk) for chunk in group_chunks(panels)}:
            source = interleaved(read, windows, groups * panels.channels, vectors)
            spectra = winograd.spectra_of(work, tiles, most_tiles, source.channels, panels.width)
            spectra = spectra._replace(sums_pitch=pitch, sums_size=pitch * tiles.products)
            forward = mean_tiles * winograd.forward_cycles(work, tiles, source.channels)
            staging = estimate.copy(source, work) + forward
            yield _Box(boxes, groups, source, target, spectra, staging, per_panel)


def _shared_out(
    work: Correlation, panels: Panels, box: _Box, panel_size: int, storing: float, tiles: Tiles
) -> Iterator[GradientPlan]:
    """Yield the ways to share a box's work between threads: by panels, or by slabs of boxes."""
    itemsize, costs, boxes = work.vectors.itemsize, work.costs, box.boxes.boxes
    panel_bytes = panel_size * itemsize
    elements = box.source.size + box.target.size + box.spectra.source_size + box.spectra.sums_size
    buffers = elements * itemsize + panel_bytes * work.term.is_signed
    weight_bytes = work.groups * work.filters * work.channels * work.taps * itemsize
    taps = tap_block(work, panels) * work.taps * panels.width * itemsize if tiles else 0
    counts = {panels.per_group}
    if box.groups == 1:
        room = min(estimate.workspace_per_thread(work) - buffers - taps, work.cpu.l3 // 4)
        limits = room // max(panel_bytes, 1), ceil_div(panels.per_group, work.threads)
        counts = {balanced(panels.per_group, most) for most in limits} | counts
    slowdown = 1 + costs.spilled_products * estimate.spilled(buffers, work.cpu.l2)
    extents = (*box.boxes.extents, panels.groups, panels.per_group)
    for count in counts:
        split = Split(extents, (*box.boxes.box, box.groups, count))
        chunks = split.tasks // boxes
        held = panel_bytes * (box.groups * count if boxes > 1 else 1)
        per_panel = estimate.streamed(box.per_panel * slowdown, 2 * panel_bytes, held, work)
        summing = split.tasks * (costs.task + box.per_task) + panels.total * boxes * per_panel
        for slabs in {1, min(boxes, work.threads)}:
            rounds = math.ceil(summing / (chunks * slabs * _MAX_TASK_CYCLES))
            if tiles:
                rounds = max(rounds, ceil_div(boxes, slabs * _MAX_BOXES_IN_A_SUM))
            rounds = min(rounds, boxes // slabs)
            partials = 0 if slabs * rounds == 1 else slabs * weight_bytes
            cycles = summing + slabs * rounds * panels.total * storing
            cycles, scratch, threads = estimate.on_threads(
                cycles, chunks * slabs, work, buffers + taps + held, partials
            )
            if partials:
                cycles += rounds * (costs.numpy_calls + partials * costs.partial_sum_byte)
            staged = work, split, box.source, box.target, panels, tiles, box.spectra
            yield GradientPlan(cycles, scratch, threads, *staged, slabs, rounds, panel_size)


def direct_candidates(work: Correlation, is_depthwise: bool = False) -> Iterator[GradientPlan]:
    panels = panels_of(work, is_depthwise)
    size, storing = panels.depth * work.taps * panels.width, packing_cycles(work, panels, False)
    for box in _direct_boxes(work, panels):
        yield from _shared_out(work, panels, box, size, storing, _NO_TILES)


def plan_direct_gradient(work: Correlation) -> GradientPlan:
    return cheapest(direct_candidates(work), work.workspace)


def inspecting(work: Correlation) -> estimate.Schedule:
    """Estimate a transform's look for blank patches, at one pixel of each window."""
    source = math.prod(axis.source / axis.taps for axis in work.axes)
    gradient = math.prod(axis.target / max(axis.taps // axis.stride, 1) for axis in work.axes)
    return estimate.on_threads(_PROBE_CYCLES * (source + gradient), work.threads, work, 0)


def why_not_split(work: Correlation) -> str | None:
    return why_unsplit(work, work.groups * work.filters * work.channels * work.taps)


def split_candidates(work: Correlation) -> Iterator[GradientPlan]:
    panels, looking = lines.panels_of(work), inspecting(work).cycles
    size, storing = work.channels * work.taps * WIDTH, packing_cycles(work, panels, False)
    for box in _split_boxes(work, panels):
        for plan in _shared_out(work, panels, box, size, storing, _NO_TILES):
            yield replace(plan, cycles=plan.cycles + looking, is_split=True)


def least_split_cycles(work: Correlation) -> float:
    pixels, costs = math.prod(work.outputs), work.costs
    summing = gains.product_cycles(work.channels, pixels, work.filters, costs)[1]
    return (
        work.groups * work.taps * (summing + gains.splitting_cycles(work.channels, pixels, costs))
    )


def winograd_candidates(work: Correlation, outputs: int) -> Iterator[GradientPlan]:
    panels, tiles = panels_of(work, False), tiles_of(work, outputs, True)
    size = tiles.nonzero_products * off_the_same_sets(work.channels * panels.width, work.vectors)
    per_channel = winograd.transform_cycles(work, tiles.sides, tiles.taps)
    per_channel *= tiles.source_phases * panels.tile[1]
    storing = packing_cycles(work, panels, False) + per_channel * work.channels
    for box in _winograd_boxes(work, panels, tiles):
        yield from _shared_out(work, panels, box, size, storing, tiles)


def least_winograd_cycles(work: Correlation, outputs: int) -> float:
    panels, tiles = panels_of(work, False), tiles_of(work, outputs, True)
    return winograd.least_cycles_with(work, tiles, _target_transform(work, panels, tiles))
