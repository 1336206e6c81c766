"""The weight's gradient, by any method: sum over boxes in panels, then unpack them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from propcache import cached_property

from opreg import Problem
from opreg_numba._conv.common import filters
from opreg_numba._conv.common.filters import Bank, Panel
from opreg_numba._conv.common.operands import lookahead_for
from opreg_numba._conv.common.tables import box_offsets, depth_block, terms_of
from opreg_numba._conv.weight_gradient.inspection import inspection_of
from opreg_numba._conv.weight_gradient.judging import Judge, is_doubtful, judge_of
from opreg_numba._conv.weight_gradient.plan import GradientPlan, plan_direct_gradient
from opreg_numba._conv.weight_gradient.splitting import SplitBox, Splitting, splitting_of
from opreg_numba._conv.winograd import spectra
from opreg_numba._conv.winograd.matrices import transposed
from opreg_numba._conv.winograd.places import Place
from opreg_numba._conv.winograd.transforms import Transform, apply, compiled
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Words,
    either,
    loop,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import (
    NO_RECORDS,
    Output,
    Size,
    Source,
    Table,
    Weights,
    each,
    is_present,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.buffers import off_the_same_sets
from opreg_numba._micro.gather_tile import Product, Products, TileVariant, compute, multiply
from opreg_numba._micro.lookahead import NO_LOOKAHEAD, SOURCE, TARGET, Lookahead, Walks
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._products.matrix import Matrix
from opreg_numba._products.split import Range, is_out_of_range
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._runtime.tables import steps
from opreg_numba._runtime.tasks import Digit, Share, digits_of, share_of
from opreg_numba._target.types import Vectors


class _Stages(NamedTuple):
    """What differs between the direct kernel, which has no transforms, and the others.

    Attributes:
        forward, to_spectrum, back: The transforms of the source, of the gradient and of the sums.
        a, b, taps: Where in scratch the two spectra or split factors lie, and the taps before
            they are unpacked.
        pack, compared: For Adder, what stages a panel of its weight, and where.
        block: The channels that are unpacked at a time.
    """

    products: Products
    rows: Size
    unpack: Region
    block: Size
    taps: Size = 0
    pack: Region = NO_RECORDS
    compared: Size = 0
    forward: list[Transform] = NO_RECORDS
    forward_count: Size = 0
    to_spectrum: Transform = NO_RECORDS
    back: list[Transform] = NO_RECORDS
    back_count: Size = 0
    a: Size = 0
    b: Size = 0
    judge: Judge = NO_RECORDS
    splitting: Splitting = NO_RECORDS


class _Job(NamedTuple):
    """What a task reads.

    Attributes:
        chunks: The tasks of one slab.
        parts: The slabs of all the rounds.
        slot: How far apart the sums of a task's panels lie. Zero if each is unpacked at once.
    """

    digits: list[Digit]
    bank: Bank
    stages: _Stages
    source: Region
    target: Region
    boxes: Size
    chunks: Size
    parts: Size
    weight_size: Size
    slot: Size
    staged: Size
    gradient: Size
    gradient_size: Size
    sums: Size
    ahead: Lookahead


class _Operands(NamedTuple):
    """The arrays of one round.

    Attributes:
        first_part: Holds one number, that of the round's first slab among all the parts.
        weight: Only for Adder, whose gradient depends on it.
    """

    result: Output
    first_part: Table
    gradient: Weights
    source: Source
    weight: Source


class _Variant(NamedTuple):
    vectors: Vectors
    is_split: bool


@Routine
def _gradient_task(
    variant: _Variant, job: _Job, arrays: _Operands, memory: Pointer, task: Int
) -> Int:
    """Return 1 if a transform's result is in doubt."""
    bank, stages, flags = job.bank, job.stages, Variable(Int.of(0))
    vectors, found = variant.vectors, Range() if variant.is_split else None
    part = arrays.first_part[0] + task // job.chunks
    first_box, stop_box = part * job.boxes // job.parts, (part + 1) * job.boxes // job.parts
    result = arrays.result + task // job.chunks * job.weight_size
    # One panel of the box's gradient stays in the first cache while the source's rows pass it.
    for box in loop(first_box, stop_box):
        share = share_of(job.digits, box * job.chunks + task % job.chunks)
        tensor, channels = filters.channels_of(bank, share.groups, arrays.source, job.source)
        staged = staging.stage(
            job.source, share.box, tensor, memory + job.staged, channels, Words(memory)
        )
        for forward in each(stages.forward, stages.forward_count):
            apply(forward, staged, memory + stages.a, share.rows, channels)
        a = either(stages.a > 0, memory + stages.a, staged)
        split = found and SplitBox(stages.splitting, staged, share.rows, a, found)
        slot, walks = Variable(Int.of(job.sums)), Walks(job.ahead)
        following = share_of(job.digits, (box + 1) * job.chunks + task % job.chunks).box
        walks.start(SOURCE, job.source, following, tensor, channels)
        for group, panel, index in filters.each_panel(bank, share):
            with only_if(is_present(stages.pack)):
                weight = arrays.weight + panel.weight_offset
                filters.move_weights(stages.pack, weight, memory + stages.compared, panel.filters)
            gradient = arrays.gradient + panel.first_filter * job.target.channel_stride
            walks.start(TARGET, job.target, following, gradient, panel.filters)
            b = _stage_gradient(vectors, job, share, panel, arrays.gradient, memory)
            sums = memory + slot.value
            if split:
                split.multiply(sums, memory + job.gradient, panel.filters, b, box - first_box)
            else:
                compute(
                    stages.products,
                    a + ((group - share.groups[0]) * bank.staged_group + index * bank.staged_panel),
                    b,
                    sums,
                    stages.rows,
                    depth=share.rows,
                    addend=sums.unless(box.equals(first_box)),
                    compared=memory + stages.compared,
                    walks=walks.address,
                )
            with only_if(box.equals(stop_box - 1)):
                if found:
                    results = Matrix(sums, bank.width)
                    flags.value |= is_out_of_range(found, results, stages.rows, panel.filters)
                flags.value |= _unpack(vectors, job, panel, sums, result, memory)
            slot.value += job.slot
    return flags.value


def _stage_gradient(
    vectors: Vectors, job: _Job, share: Share, panel: Panel, gradient: Pointer, memory: Pointer
) -> Pointer:
    buffer: Pointer = memory + job.gradient
    with only_if(panel.filters < job.bank.width):
        staging.fill_zeros(vectors, buffer, job.gradient_size)
    tensor = gradient + panel.first_filter * job.target.channel_stride
    memo = Words(memory) + staging.MEMO_WORDS
    staging.stage(job.target, share.box, tensor, buffer, panel.filters, memo)
    with only_if(is_present(job.stages.to_spectrum)):
        apply(job.stages.to_spectrum, buffer, memory + job.stages.b, share.rows, job.bank.width)
    return memory + select(job.stages.b > 0, job.stages.b, job.gradient)


def _unpack(
    vectors: Vectors, job: _Job, panel: Panel, sums: Pointer, result: Pointer, memory: Pointer
) -> Int:
    stages, flags, weight = job.stages, Variable(Int.of(0)), result + panel.weight_offset
    taps = either(stages.taps > 0, memory + stages.taps, sums)
    for first in loop(0, stages.rows, stages.block):
        channels = minimum(stages.block, stages.rows - first)
        block = sums + first * job.bank.width
        for back in each(stages.back, stages.back_count):
            apply(back, block, taps, channels, panel.filters)
        with only_if(is_present(stages.judge)):
            doubt = is_doubtful(vectors, stages.judge, block, taps, channels, panel.filters)
            flags.value |= select(doubt, 1, 0)
        filters.move_weights(stages.unpack, weight, taps, panel.filters, first)
    return flags.value


def _products(plan: GradientPlan, items: list[Product], rows: NDArray[Any]) -> Products:
    work, panels = plan.work, plan.panels
    code = multiply.compile(TileVariant(work.vectors, *panels.tile, panels.is_depthwise, work.term))
    block = depth_block(work, panels.width, items[0].depth)
    return Products(code, items, len(items), rows, steps(len(rows), panels.width), block)


def _direct_stages(plan: GradientPlan, layout: ScratchLayout) -> _Stages:
    work, terms = plan.work, terms_of(plan.work, plan.panels.depth, plan.source)
    pixels, rows = box_offsets(plan.split.box, plan.source), len(terms.columns)
    products = _products(plan, [Product(0, 0, 0, len(pixels), pixels)], terms.columns)
    unpack = filters.weight_region(work, plan.panels, terms.dimensions, False)
    stages = _Stages(products, rows, unpack, block=rows)
    if not work.term.is_signed:
        return stages
    pack = filters.weight_region(work, plan.panels, terms.dimensions, True)
    return stages._replace(pack=pack, compared=layout.reserve(plan.panel_size))


def _split_stages(plan: GradientPlan, layout: ScratchLayout) -> _Stages:
    terms = terms_of(plan.work, plan.panels.depth, plan.source)
    return _Stages(
        products=NO_RECORDS,
        rows=len(terms.columns),
        unpack=filters.weight_region(plan.work, plan.panels, terms.dimensions, False),
        block=len(terms.columns),
        a=layout.reserve(plan.spectra.source_size),
        b=layout.reserve(plan.spectra.sums_size),
        splitting=splitting_of(plan),
    )


def _winograd_stages(plan: GradientPlan, layout: ScratchLayout) -> _Stages:
    """The forward pass, transposed: sums are [source phase][product][channel][filter]."""
    work, width, where = plan.work, plan.panels.width, plan.spectra
    forward, [place] = (
        spectra.source_transforms(plan, spectra.places(plan, is_source=True)),
        spectra.places(plan, is_source=False),
    )
    code = compiled(work.vectors, (transposed(tiled.matrices.result) for tiled in plan.tiles))
    products = steps(plan.tiles.products, where.sums_pitch)
    to_spectrum = Transform(code, place, Place(0, steps(len(place.tiles), width), products))
    block = filters.tap_region(work, plan.panels, is_inward=False)
    pitch, tiles = off_the_same_sets(work.channels * width, work.vectors), forward[0].target.tiles
    items: list[Product] = []
    back, pieces = [], list(spectra.pieces_of(plan.tiles))
    for piece in pieces:
        sums = steps(len(piece.products), pitch, len(items) * pitch)
        for product, c in zip(piece.products, sums, strict=True):
            a = product * where.product_pitch + where.phase_starts[piece.source_phase]
            items.append(Product(a, product * where.sums_pitch, c, len(tiles), tiles))
        code = compiled(work.vectors, map(transposed, piece.kernel_matrices(plan.tiles)))
        spectrum = Place(0, steps(block.channels, width), sums)
        back.append(Transform(code, spectrum, piece.place_in(block)))
    all_taps = np.concatenate([each.target.values for each in back])
    return _Stages(
        products=_products(plan, items, steps(work.channels, 1)),
        rows=work.channels,
        unpack=block.region,
        block=block.channels,
        taps=layout.reserve(block.channels * work.taps * width),
        forward=forward,
        forward_count=len(forward),
        to_spectrum=to_spectrum,
        back=back,
        back_count=len(back),
        a=layout.reserve(where.source_size),
        b=layout.reserve(where.sums_size),
        judge=judge_of(plan, pieces, pitch, all_taps, block.channel_pitch),
    )


class WeightGradientOp(JobOp):
    def __init__(self, problem: Problem, plan: GradientPlan) -> None:
        work, panels, split, vectors = plan.work, plan.panels, plan.split, plan.work.vectors
        self._problem, self._plan, layout = problem, plan, ScratchLayout(vectors.itemsize)
        slot = plan.panel_size if split.boxes > 1 else 0
        stages_of = _split_stages if plan.is_split else _direct_stages
        stages = (_winograd_stages if plan.tiles else stages_of)(plan, layout)
        record = _Job(
            digits=digits_of(split, False, [tiled.tiles for tiled in plan.tiles] or [1] * 4),
            bank=filters.bank_of(work, panels, plan.source.channel_pitch),
            stages=stages,
            source=region_of(plan.source, vectors, True, panels.repeat),
            target=region_of(plan.target, vectors, True, is_padded=bool(plan.tiles)),
            boxes=split.boxes,
            chunks=split.tasks // split.boxes,
            parts=plan.slabs * plan.rounds,
            weight_size=math.prod(problem.output.shape),
            slot=slot,
            staged=layout.reserve(plan.source.size),
            gradient=layout.reserve(plan.target.size),
            gradient_size=plan.target.size - vectors.lanes,
            sums=layout.reserve(max(plan.panel_size, slot * math.prod(split.sizes[4:]))),
            ahead=NO_LOOKAHEAD if plan.is_split else lookahead_for(plan, stages.products),
        )
        task = _gradient_task.compile(_Variant(vectors, plan.is_split))
        tasks, cycles = record.chunks * plan.slabs, plan.cycles / plan.rounds
        self.adopt(Job(task, record, tasks, plan.threads, layout, cycles))
        self.workspace = plan.scratch_bytes
        self._inspection = inspection_of(work) if plan.tiles or plan.is_split else None
        self.nbytes += self._inspection.nbytes if self._inspection else 0

    @cached_property
    def _direct(self) -> "WeightGradientOp":
        return WeightGradientOp(self._problem, plan_direct_gradient(self._plan.work))

    def _sum_parts(self, out: NDArray[Any], *inputs: Any) -> int:
        slabs, parts = self._plan.slabs, self._plan.slabs * self._plan.rounds
        first_part = np.zeros(1, np.int64)
        if parts == 1:
            return self.job.run(out, first_part, *inputs)
        partials, flags = np.empty((slabs, *out.shape), out.dtype), 0
        out.fill(0)
        for first in range(0, parts, slabs):
            first_part[0] = first
            flags |= self.job.run(partials, first_part, *inputs)
            with np.errstate(all="ignore"):
                for partial in partials:
                    out += partial
        return flags

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        needs_direct_sums = self._inspection and self._inspection.run(*inputs)
        if needs_direct_sums or self._sum_parts(out, *inputs):
            self._direct.compute(out, *inputs)
