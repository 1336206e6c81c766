"""The Winograd kernels: transform a box of tiles, multiply, and transform back, panel by panel."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg import Problem
from opreg.sizes import Deferred
from opreg_numba._conv.common import filters
from opreg_numba._conv.common.filters import Bank
from opreg_numba._conv.common.operands import (
    Operands,
    job_of,
    like_target,
    lookahead_for,
    walks_from,
)
from opreg_numba._conv.common.packed import Packer, PanelOp, panel_weights
from opreg_numba._conv.common.tables import depth_block
from opreg_numba._conv.direct import doubts
from opreg_numba._conv.direct.doubts import Grid
from opreg_numba._conv.direct.op import Recomputation
from opreg_numba._conv.direct.plan import MARKS, plan_by_cell, plan_direct
from opreg_numba._conv.winograd import judging, spectra
from opreg_numba._conv.winograd.axes import strictness
from opreg_numba._conv.winograd.edges import Edges, make_tables, with_edges
from opreg_numba._conv.winograd.inspection import inspector_of
from opreg_numba._conv.winograd.judging import Judge
from opreg_numba._conv.winograd.overhangs import Overhangs, order_tiles, overhangs_of
from opreg_numba._conv.winograd.packing import packing_of
from opreg_numba._conv.winograd.places import Place
from opreg_numba._conv.winograd.plan import WinogradPlan
from opreg_numba._conv.winograd.products import multiply_spectra
from opreg_numba._conv.winograd.transforms import Role, Transform, apply, compiled
from opreg_numba._jit.ir import Int, Pointer, Vector, Words, loop, only_if
from opreg_numba._jit.records import Size, each
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.buffers import interleaved
from opreg_numba._micro.epilogue import activation_of
from opreg_numba._micro.gather_tile import Products, TileVariant, compute
from opreg_numba._micro.lookahead import NO_LOOKAHEAD, TARGET, Lookahead, Walks
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._micro.widening import widened
from opreg_numba._runtime.boxes import balanced
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._runtime.tables import count_of, steps
from opreg_numba._runtime.tasks import Digit, Share, digits_of, share_of
from opreg_numba._target.types import Vectors


class _Job(NamedTuple):
    digits: list[Digit]
    bank: Bank
    packer: Packer
    products: Products
    source: Region
    target: Region
    like_target: Region
    forward: list[Transform]
    forward_count: Size
    back: list[Transform]
    target_phases: Size
    staged: Size
    spectrum: Size
    sums: Size
    results: Size
    spare_bias: Size
    source_edges: Edges
    target_edges: Edges
    overhangs: Overhangs
    judge: Judge
    gain: Size
    ahead: Lookahead


@Routine.plain
def _winograd_task(
    vectors: Vectors, job: _Job, arrays: Operands, memory: Pointer, task: Int
) -> Int:
    """Return the number of doubts so far."""
    with only_if(~doubts.is_hopeless(job.judge.grid, arrays.doubts)):
        share = share_of(job.digits, task)
        source, channels = filters.channels_of(job.bank, share.groups, arrays.source, job.source)
        staged = staging.stage(
            job.source, share.box, source, memory + job.staged, channels, Words(memory)
        )
        make_tables(job.source_edges, share.box, staged, memory)
        make_tables(
            job.target_edges,
            share.box,
            staging.corner(job.target, share.box, arrays.target),
            memory,
        )
        runs = order_tiles(job.overhangs, share.box, share.rows, memory)
        for forward in each(job.forward, job.forward_count):
            apply(forward, staged, memory + job.spectrum, share.rows, channels, memory=memory)
        walks = walks_from(job.ahead, job.digits, job.bank, job.source, arrays.source, task)
        for group in loop(*share.groups):
            first = (group - share.groups[0]) * job.bank.staged_group
            spectrum = memory + (job.spectrum + first)
            own = share._replace(groups=(group, group + 1))
            _compute_group(vectors, job, arrays, memory, own, staged + first, spectrum, walks, runs)
    return doubts.count(arrays.doubts)


def _compute_group(
    vectors: Vectors,
    job: _Job,
    arrays: Operands,
    memory: Pointer,
    share: Share,
    staged: Pointer,
    spectrum: Pointer,
    walks: Walks,
    runs: Words,
) -> None:
    bank, judge, sums = job.bank, job.judge, memory + job.sums
    judging.start_group(vectors, judge, memory, spectrum, share.rows, bank.channels)
    gain = Pointer.on_stack(1, vectors.element)
    gain.store(Vector.full(0, vectors._replace(lanes=1)))
    # If the largest gain is known from the start, what any panel proves counts to the end.
    with only_if(job.packer.slot.equals(0)):
        for _, panel, _ in filters.each_panel(bank, share):
            packed = arrays.weight + panel.number * job.packer.size
            gain.store(gain.load(1).peak_with((packed + job.gain).load(1)))
    # The source's spectrum stays in the second cache while the weights stream past it.
    for _, panel, index in filters.each_panel(bank, share):
        packed = panel_weights(job.packer, panel, arrays.weight, memory)
        first_filter = panel.first_filter * job.target.channel_stride
        target = arrays.target + first_filter
        results = staging.locate(job.target, share.box, target, memory + job.results)
        walks.start(TARGET, job.target, share.box, target, panel.filters)
        compute(
            job.products,
            spectrum,
            packed,
            sums,
            share.rows,
            walks=walks.address,
            spare=runs.address,
        )
        gain.store(gain.load(1).peak_with((packed + job.gain).load(1)))
        biases = filters.panel_bias(vectors, bank, panel, arrays.bias, memory + job.spare_bias)
        residual = arrays.residual.skip(first_filter)
        addend = staging.fetch(job.like_target, share.box, residual, results, panel.filters)
        for phase in loop(job.target_phases):
            evidence = judging.evidence_for(judge, memory, gain, phase, index * bank.width)
            back = job.back[phase]  # type: ignore[call-overload]
            apply(back, sums, results, share.rows, panel.filters, biases, addend, evidence, memory)
        staging.move(job.target, share.box, target, results, panel.filters)
    judging.doubt_coarse_tiles(
        vectors, judge, memory, staged, share.rows, bank.channels, arrays.survey
    )
    judging.mark_unproven(vectors, judge, memory, gain, share.rows, share.box, arrays.doubts)


def _back_transforms(
    problem: Problem, plan: WinogradPlan, places: list[Place], order: int
) -> list[Transform]:
    role = Role.FINAL if plan.work.filter_classes == 1 else Role.FINAL_BY_CLASS
    code = compiled(plan.work.vectors, (t.matrices.result for t in plan.tiles), role)
    count, width = plan.tiles.products, plan.panels.width
    tiles, values = steps(count_of(places[0].tiles), plan.spectra.sums_pitch), steps(count, width)
    activation = activation_of(problem, plan.work.vectors)
    return [
        Transform(code, Place(phase * count * width, tiles, values, order=order), place, activation)
        for phase, place in enumerate(places)
    ]


def _judge(
    plan: WinogradPlan,
    grid: Grid,
    sources: list[Place],
    order: int,
    layout: ScratchLayout,
    product_error: float,
    least_peak: float,
) -> Judge:
    work, where = plan.work, plan.spectra
    # A position is found from its offset, so a tile must not overhang into the next row.
    box = interleaved(work.target, plan.target.windows, 1, work.vectors, room=1)
    targets = spectra.places(dataclasses.replace(plan, target=box), is_source=False)
    least, first = strictness(work, plan.tiles, product_error) / judging.HEADROOM, targets[0]
    positions = count_of(first.tiles) * len(targets) * len(first.values)
    return Judge(
        grid=grid,
        axes=staging.extents_of(box),
        strictness=np.array([least, least_peak], work.vectors.element.name).view(np.int64),
        peaks=plan.tiles.products * where.product_pitch,
        order=order,
        tile_pitch=where.tile_pitch,
        phase_starts=np.array(where.phase_starts),
        phases=len(where.phase_starts),
        limits=layout.reserve(count_of(first.tiles)),
        levels=layout.reserve(positions * work.filter_classes + work.vectors.lanes),
        starts=tuple(each.start for each in targets),
        target_phases=len(targets),
        tiles=first.tiles,
        outputs=first.values,
        output_count=len(first.values),
        classes=work.filter_classes,
        class_size=work.filters // work.filter_classes,
        sources=sources,
        input_count=plan.tiles.products,
    )


def _accurate_block(plan: WinogradPlan, depth: int) -> int:
    """Shorten the runs of a sum where the transforms magnify its rounding error most."""
    block = depth_block(plan.work, plan.panels.width, depth)
    return balanced(max(depth, 1), min(block, 128)) if plan.tiles.growth() > 20 else block


class WinogradOp(PanelOp):
    _forward_role = Role.MEASURED
    _product_error = _least_peak = 0.0  # for products that are less accurate than the sums

    def __init__(self, problem: Problem, plan: WinogradPlan) -> None:
        work, panels, vectors = plan.work, plan.panels, plan.work.vectors
        grid, self._most_bytes = doubts.grid_of(work), work.workspace
        self._map_words, self._most_doubts = grid.words, grid.most
        self._everything = Deferred(Recomputation(problem, work, plan_direct))
        self._cells = Deferred(Recomputation(problem, work, plan_by_cell, grid))
        items, packer = packing_of(plan)
        layout = ScratchLayout(vectors.itemsize)
        (sources, source_edges), (targets, target_edges) = (
            with_edges(plan, spectra.places(plan, side), side, layout) for side in (True, False)
        )
        overhangs = overhangs_of(plan, count_of(sources[0].tiles), layout)
        forward = spectra.source_transforms(plan, sources, self._forward_role, overhangs.order)
        back = _back_transforms(problem, plan, targets, overhangs.order)
        products = Products(
            code=0,
            items=items,
            length=len(items),
            rows=forward[0].target.tiles,
            outputs=back[0].source.tiles,
            block=_accurate_block(plan, max(product.depth for product in items)),
        )
        recipe, (multiplying, packer) = packer.recipe, self._multiplying(plan, products, packer)
        record = _Job(
            digits=digits_of(plan.split, work.is_planar, [t.tiles for t in plan.tiles]),
            bank=packer.bank,
            packer=self.prepare_packing(plan, packer, recipe.spare_size, layout),
            products=multiplying,
            source=region_of(plan.source, vectors, True),
            target=region_of(plan.target, vectors, False),
            like_target=like_target(plan, vectors),
            forward=forward,
            forward_count=len(forward),
            back=back,
            target_phases=len(back),
            staged=layout.reserve(plan.source.size),
            spectrum=layout.reserve(plan.spectra.source_size),
            sums=layout.reserve(plan.spectra.sums_size),
            results=layout.reserve(plan.target.size),
            spare_bias=layout.reserve(panels.width),
            source_edges=source_edges,
            target_edges=target_edges,
            overhangs=overhangs,
            judge=_judge(
                plan, grid, sources, overhangs.order, layout, self._product_error, self._least_peak
            ),
            gain=recipe.gain,
            # With planes, fetching ahead takes as long as it saves.
            ahead=NO_LOOKAHEAD if work.is_planar else lookahead_for(plan, products),
        )
        self.adopt(job_of(_winograd_task.compile(work.outer), record, plan, layout))
        self._inspector = inspector_of(work)
        self.packing = self.packing, self._inspector.packing

    def _multiplying(
        self, plan: WinogradPlan, products: Products, packer: Packer
    ) -> tuple[Products, Packer]:
        """Fit the products and the packing to the tile."""
        tile = TileVariant(plan.work.vectors, *plan.panels.tile)
        return products._replace(code=multiply_spectra.compile(tile)), packer

    def _own_form(self, weight: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Return the panels and the fewest steps, unless the weight needs direct sums."""
        fewest_steps = self._inspector.fewest_steps(weight)
        return None if fewest_steps is None else (self.panels(weight), fewest_steps)

    def pack(self, name: str, array: NDArray[Any]) -> Any:
        if name != "weight":
            return super().pack(name, array)
        return self._everything().packings(self._own_form(widened(array)), array)

    def _arrays(
        self, out: Any, source: Any, weight: Any, bias: Any = None, residual: Any = None
    ) -> tuple[Any, ...] | None:
        """Return the job's `Operands`, unless the weight needs direct sums."""
        if (own := weight.own if self._is_bound else self._own_form(weight)) is None:
            return None
        found = np.zeros(1 + MARKS if self.job.is_open else self._map_words, np.int64)
        return out, source, own[0], bias, residual, found, None, own[1]

    def job_and_operands(self, arguments: Sequence[Any]) -> tuple[Job, Sequence[Any]] | None:
        if self._is_bound and (arrays := self._arrays(*arguments)):
            return self.job, arrays
        if not self._is_bound or self.job.is_open:  # direct sums are planned for one size at a time
            return None
        return self._everything().op.job_and_operands(self._everything().repacked(arguments))

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        arguments = [out, *inputs]
        if (arrays := self._arrays(*arguments)) is None:
            self._everything().compute(*arguments)
        elif self.job.run(*arrays):
            arrays = arrays[3:]  # frees the panels: the direct kernel may take the whole workspace
            self.mend(arguments, arrays)

    def mend(self, arguments: list[Any], arrays: tuple[Any, ...]) -> None:
        """Compute the doubtful outputs directly, and clear the map of them."""
        *_, bias, residual, found, _, _ = arrays
        if found[0] > self._most_doubts or self._cells().op.workspace > self._most_bytes:
            self._everything().compute(*arguments)
        else:
            self._cells().compute(*arguments[:3], bias, residual, found)
        found.fill(0)
