"""Plans the weight's gradient: tries boxes of pixels to sum over, and ways to share out the sum.

The `Correlation` is that of the forward call. Here its source (the data) and its target (the
output's gradient) are both read, and its weight is the result.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opreg_numba._conv.common import estimate, sources
from opreg_numba._conv.common.correlation import Correlation, source_of, target_of
from opreg_numba._conv.common.panels import (
    Panels,
    group_chunks,
    packing_cycles,
    panels_of,
    tap_block,
    term_cycles,
)
from opreg_numba._conv.common.plans import cheapest
from opreg_numba._conv.winograd import plan as winograd
from opreg_numba._conv.winograd.axes import TiledAxis, last_read, tiled_axis
from opreg_numba._conv.winograd.plan import Spectra, TiledPlan
from opreg_numba._micro.buffers import (
    Buffer,
    Span,
    in_place,
    interleaved,
    off_the_same_sets,
    planar,
)
from opreg_numba._runtime.boxes import Split, balanced, run_boxes
from opreg_numba._target.sizes import ceil_div

_BOX_PIXELS = (1, 32, 128, 256, 512)
_BOX_TILES = (1, 16, 36, 64, 128)
_MAX_TASK_CYCLES = 3e8
_MAX_BOXES_IN_A_SUM = 128  # of a transform, which magnifies the rounding error of a long sum


@dataclass
class GradientPlan(TiledPlan):
    """How the sum over the boxes is shared out. The direct kernel has no `tiled_axes`.

    Attributes:
        slabs: The runs of boxes that are summed side by side, each into its own partial result.
        rounds: How many times that is done, to cover all the boxes.
        panel_size: The elements of one panel's sums.
    """

    slabs: int
    rounds: int
    panel_size: int


class _Box(NamedTuple):
    """A size of box, its buffers, and its cycles: once for a task, and once for each panel."""

    extents: tuple[int, ...]
    box: tuple[int, ...]
    groups: int
    source: Buffer
    target: Buffer
    spectra: Spectra
    per_task: float
    per_panel: float


_NO_SPECTRA = Spectra(0, (), 0, 0, 0, 0, 0)


def _gradient_buffer(work: Correlation, panels: Panels, windows: list[Span]) -> Buffer:
    """Lay out [pixel][filter] with no gaps, as the gather tile reads B."""
    pitches = [panels.width * math.prod(w.length for w in windows[axis + 1 :]) for axis in range(4)]
    size = pitches[0] * windows[0].length + work.vectors.lanes
    channels = min(panels.width, panels.filters)
    return Buffer(target_of(work), tuple(windows), channels, tuple(pitches), 1, size)


def _direct_source(work: Correlation, panels: Panels, box: tuple[int, ...], groups: int) -> Buffer:
    fields, tensor = [axis.receptive_field() for axis in work.axes], source_of(work)
    if panels.is_depthwise:
        return sources.source_buffer(work, panels, fields, box, groups)
    windows, channels = sources.source_windows(work, fields, box), groups * panels.channels
    if tensor.channel_stride == 1:
        return interleaved(tensor, windows, channels, work.vectors, align=False)
    if sources.is_unpadded(work, fields):
        return in_place(tensor, windows, channels)
    return planar(tensor, windows, channels, work.vectors)


def _direct_boxes(work: Correlation, panels: Panels) -> Iterator[_Box]:
    extents = tuple(axis.target for axis in work.axes)
    for box in run_boxes(extents, _BOX_PIXELS, work.threads):
        pixels = math.prod(extents) / Split(extents, box).boxes
        target = _gradient_buffer(work, panels, [Span(1, 0, size) for size in box])
        per_panel = estimate.products(
            panels.depth * work.taps, pixels, panels.tile, term_cycles(work, panels), work
        )
        per_panel *= 1 + work.costs.spilled_products * estimate.spilled(
            target.size * work.vectors.itemsize, work.cpu.l1
        )
        per_panel += estimate.copy(target, work)
        for groups in {balanced(panels.groups, chunk) for chunk in group_chunks(panels)}:
            source = _direct_source(work, panels, box, groups)
            staging = estimate.copy(source, work, panels.repeat)
            yield _Box(extents, box, groups, source, target, _NO_SPECTRA, staging, per_panel)


def _target_transform(work: Correlation, panels: Panels, tiled_axes: list[TiledAxis]) -> float:
    """Estimate transforming one tile of the output's gradient, for one panel."""
    outputs, products = [t.outputs for t in tiled_axes], [t.products for t in tiled_axes]
    return winograd.transform_cycles(work, outputs, products) * panels.tile[1]


def _winograd_boxes(
    work: Correlation, panels: Panels, tiled_axes: list[TiledAxis]
) -> Iterator[_Box]:
    vectors, extents = work.vectors, tuple(tiled.units for tiled in tiled_axes)
    per_unit, sizes = math.prod(t.tiles for t in tiled_axes), [t.products for t in tiled_axes]
    transforming = _target_transform(work, panels, tiled_axes)
    # What lies beyond the last window counts as padding, and so has no part in the rounding.
    read = source_of(work)._replace(sizes=tuple(min(a.source, last_read(a) + 1) for a in work.axes))
    for box in run_boxes(extents, [ceil_div(n, per_unit) for n in _BOX_TILES], work.threads):
        tiles, most = (
            math.prod(extents) * per_unit / Split(extents, box).boxes,
            math.prod(box) * per_unit,
        )
        target = _gradient_buffer(work, panels, list(map(TiledAxis.target_window, tiled_axes, box)))
        per_panel = work.costs.product + estimate.products(
            work.channels, tiles, panels.tile, work.costs.fma, work
        )
        per_panel = per_panel * winograd.nonzero_products(tiled_axes) + tiles * transforming
        per_panel += estimate.copy(target, work)
        windows = list(map(TiledAxis.source_window, tiled_axes, box))
        for groups in {balanced(panels.groups, chunk) for chunk in group_chunks(panels)}:
            source = interleaved(read, windows, groups * panels.channels, vectors)
            # Here the target's spectrum is [product][tile][filter], and `sums_pitch` a product's.
            pitch = off_the_same_sets(most * panels.width, vectors)
            spectra = winograd.spectra_of(work, tiled_axes, most, source.channels, panels.width)
            spectra = spectra._replace(sums_pitch=pitch, sums_size=pitch * math.prod(sizes))
            staging = estimate.copy(source, work) + tiles * winograd.forward_cycles(
                work, tiled_axes, source.channels
            )
            yield _Box(extents, box, groups, source, target, spectra, staging, per_panel)


def _shared_out(
    work: Correlation,
    panels: Panels,
    box: _Box,
    panel_size: int,
    storing: float,
    tiled_axes: list[TiledAxis],
) -> Iterator[GradientPlan]:
    """Yield the ways to share a box's work between threads: by panels, or by slabs of boxes."""
    itemsize, all_panels = work.vectors.itemsize, panels.groups * panels.per_group
    boxes, panel_bytes = Split(box.extents, box.box).boxes, panel_size * itemsize
    buffers = (
        box.source.size + box.target.size + box.spectra.source_size + box.spectra.sums_size
    ) * itemsize
    buffers += panel_bytes * work.term.is_signed
    weight_bytes = work.groups * work.filters * work.channels * work.taps * itemsize
    taps = tap_block(work, panels) * work.taps * panels.width * itemsize if tiled_axes else 0
    fitting = (estimate.workspace_per_thread(work) - buffers - taps) // max(panel_bytes, 1)
    counts = {panels.per_group}
    if box.groups == 1:
        most = min(fitting, work.cpu.l3 // 4 // max(panel_bytes, 1))
        counts = {
            balanced(panels.per_group, n) for n in (most, ceil_div(panels.per_group, work.threads))
        } | counts
    slowdown = 1 + work.costs.spilled_products * estimate.spilled(buffers, work.cpu.l2)
    for count in counts:
        split = Split(
            (*box.extents, panels.groups, panels.per_group), (*box.box, box.groups, count)
        )
        chunks = split.tasks // boxes
        held = panel_bytes * (box.groups * count if boxes > 1 else 1)
        per_panel = estimate.streamed(box.per_panel * slowdown, 2 * panel_bytes, held, work)
        summing = split.tasks * (work.costs.task + box.per_task) + all_panels * boxes * per_panel
        for slabs in {1, min(boxes, work.threads)}:
            rounds = math.ceil(summing / (chunks * slabs * _MAX_TASK_CYCLES))
            if tiled_axes:
                rounds = max(rounds, ceil_div(boxes, slabs * _MAX_BOXES_IN_A_SUM))
            rounds = min(rounds, boxes // slabs)
            partials = 0 if slabs * rounds == 1 else slabs * weight_bytes
            cycles = summing + slabs * rounds * all_panels * storing
            cycles, scratch_bytes, threads = estimate.on_threads(
                cycles, chunks * slabs, work, buffers + taps + held, partials
            )
            cycles += rounds * (
                partials and work.costs.numpy_calls + partials * work.costs.partial_sum_byte
            )
            yield GradientPlan(
                cycles=cycles,
                scratch_bytes=scratch_bytes,
                threads=threads,
                work=work,
                panels=panels,
                split=split,
                source=box.source,
                target=box.target,
                slabs=slabs,
                rounds=rounds,
                panel_size=panel_size,
                tiled_axes=tiled_axes,
                spectra=box.spectra,
            )


def direct_candidates(work: Correlation, is_depthwise: bool = False) -> Iterator[GradientPlan]:
    panels = panels_of(work, is_depthwise)
    size, storing = panels.depth * work.taps * panels.width, packing_cycles(work, panels, False)
    for box in _direct_boxes(work, panels):
        yield from _shared_out(work, panels, box, size, storing, [])


def plan_direct_gradient(work: Correlation) -> GradientPlan:
    return cheapest(direct_candidates(work), work.workspace)


def winograd_candidates(work: Correlation, outputs: int) -> Iterator[GradientPlan]:
    panels, tiled_axes = panels_of(work, False), [tiled_axis(axis, outputs) for axis in work.axes]
    size = winograd.nonzero_products(tiled_axes) * off_the_same_sets(
        work.channels * panels.width, work.vectors
    )
    per_channel = winograd.transform_cycles(
        work, [t.products for t in tiled_axes], [t.taps for t in tiled_axes]
    )
    per_channel *= math.prod(tiled.source_phases for tiled in tiled_axes) * panels.tile[1]
    storing = packing_cycles(work, panels, False) + per_channel * work.channels
    for box in _winograd_boxes(work, panels, tiled_axes):
        yield from _shared_out(work, panels, box, size, storing, tiled_axes)


def least_winograd_cycles(work: Correlation, outputs: int) -> float:
    tiled_axes = [tiled_axis(axis, outputs) for axis in work.axes]
    return winograd.least_cycles_with(
        work, tiled_axes, _target_transform(work, panels_of(work, False), tiled_axes)
    )
