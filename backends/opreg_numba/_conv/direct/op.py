"""The direct kernel: stage a box of the source, and run the gather tile on it, panel by panel.

With holes in the source (data dilation, or the stride of a transposed convolution), each output
phase is a product of its own over the taps that meet data, so no zero is ever multiplied.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opreg import Problem
from opreg_numba._conv.common import filters
from opreg_numba._conv.common.correlation import Correlation, Phase
from opreg_numba._conv.common.filters import Bank
from opreg_numba._conv.common.packed import Packer, PanelOp, panel_weights
from opreg_numba._conv.common.panels import Panels
from opreg_numba._conv.common.plans import PanelPlan
from opreg_numba._conv.direct.plan import plan_direct
from opreg_numba._jit.ir import Int, Pointer, Words, only_if
from opreg_numba._jit.records import NO_RECORDS, Size, each, is_present
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.buffers import Buffer
from opreg_numba._micro.epilogue import activation_code
from opreg_numba._micro.gather_tile import Product, Products, TileVariant, compute, multiply
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._runtime.boxes import balanced
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._runtime.launch import operands_at
from opreg_numba._runtime.tasks import Digit, digits_of, offsets, share_of, steps
from opreg_numba._target.types import Vectors


class _Piece(NamedTuple):
    """One phase's part of a packed panel."""

    region: Region
    weight: Size
    packed: Size


class _Recipe(NamedTuple):
    pieces: list[_Piece]
    length: Size
    width: Size
    size: Size


@Routine
def _pack_panel(
    vectors: Vectors, recipe: _Recipe, weight: Pointer, count: Int, packed: Pointer, _: Pointer
) -> None:
    """Lay out [phase][k][filter], where k runs in the order of the weight's memory."""
    with only_if(count < recipe.width):
        staging.fill_zeros(vectors, packed, recipe.size)
    origin = Words.on_stack([0] * 4)
    for piece in each(recipe.pieces, recipe.length):
        staging.move(piece.region, origin, weight + piece.weight, packed + piece.packed, count)


class _Job(NamedTuple):
    """For the gradient of Adder's data, the data comes in place of a bias, and `held` stages it."""

    digits: list[Digit]
    bank: Bank
    packer: Packer
    products: Products
    source: Region
    target: Region
    has_bias: Size
    staged: Size
    sums: Size
    spare_bias: Size
    held: Region


@Routine
def _gather_task(vectors: Vectors, job: _Job, operands: Words, task: Int) -> None:
    source, weight, bias, target, memory = operands_at(operands, vectors)
    share, bank = share_of(job.digits, task), job.bank
    first_channel, channels = filters.channel_range(bank, share.groups)
    source += first_channel * job.source.channel_stride
    staged = staging.stage(
        job.source, share.box, source, memory + job.staged, channels, Words(memory)
    )
    # The staged box stays in the second cache, and one panel's sums in the first.
    for group, panel, index in filters.each_panel(bank, share):
        results = target + panel.first_filter * job.target.channel_stride
        sums = staging.locate(job.target, share.box, results, memory + job.sums)
        a = staged + ((group - share.groups[0]) * bank.staged_group + index * bank.staged_panel)
        b = panel_weights(job.packer, panel, weight, memory)
        biases = filters.panel_bias(
            vectors, bank, panel, bias, job.has_bias, memory + job.spare_bias
        )
        with only_if(is_present(job.held)):
            data = bias + panel.first_filter * job.held.channel_stride
            staging.move(job.held, share.box, data, biases, panel.filters)
        compute(job.products, a, b, sums, share.rows, bias=biases)
        staging.move(job.target, share.box, results, sums, panel.filters)


class Terms(NamedTuple):
    """The terms of one phase's sum, in the order of the weight's memory.

    Attributes:
        dimensions: The (size, stride) of each axis of the weight that the sum runs over.
        weight: The offset of the first term in the weight.
        columns: The offset of each term in the staged source.
    """

    dimensions: list[tuple[int, int]]
    weight: int
    columns: NDArray[Any]


def terms_of(work: Correlation, panels: Panels, source: Buffer, phases: tuple[Phase, ...]) -> Terms:
    sums = [(panels.depth, work.weight_strides[2], steps(panels.depth, source.channel_pitch))]
    first = 0
    for axis, phase, window, pitch in zip(
        work.axes, phases, source.windows, source.pitches, strict=True
    ):
        along = steps(phase.taps, phase.offset_step * pitch, (phase.offset - window.offset) * pitch)
        sums.append((phase.taps, phase.tap_step * axis.weight_stride, along))
        first += phase.first_tap * axis.weight_stride
    sums.sort(key=lambda along: -along[1])
    columns = offsets(*(along for _, _, along in sums))
    return Terms([(size, stride) for size, stride, _ in sums], first, columns)


def box_offsets(box: tuple[int, ...], buffer: Buffer) -> NDArray[Any]:
    """Return where each position of a box starts in a buffer."""
    axes = zip(box, buffer.windows, buffer.pitches, strict=True)
    return offsets(*(steps(size, window.scale * pitch) for size, window, pitch in axes))


def depth_block(work: Correlation, width: int, depth: int) -> int:
    """Cut a sum into equal blocks whose weights take about half of the first cache."""
    return balanced(
        max(depth, 1), max(64, work.cpu.l1 * 9 // 16 // (width * work.vectors.itemsize))
    )


def _phase_products(plan: PanelPlan) -> Iterator[tuple[Product, Terms]]:
    work, packed = plan.work, 0
    for numbered in itertools.product(*(enumerate(axis.phases()) for axis in work.axes)):
        remainders, phases = zip(*numbered, strict=True)
        terms = terms_of(work, plan.panels, plan.source, phases)
        sums = sum(r * pitch for r, pitch in zip(remainders, plan.target.pitches, strict=True))
        yield Product(0, packed, sums, len(terms.columns), terms.columns), terms
        packed += len(terms.columns) * plan.panels.width


class GatherOp(PanelOp):
    def __init__(self, problem: Problem, plan: PanelPlan) -> None:
        work, panels, vectors = plan.work, plan.panels, plan.work.vectors
        phases = list(_phase_products(plan))
        items = [product for product, _ in phases]
        pieces = [
            _Piece(
                filters.weight_region(work, panels, terms.dimensions, True), terms.weight, product.b
            )
            for product, terms in phases
            if product.depth
        ]
        self.packing = panels, *((terms.weight, *_without_units(terms)) for _, terms in phases)
        size = sum(product.depth for product in items) * panels.width
        bank = filters.bank_of(work, panels, plan.source.channel_pitch)
        recipe = _Recipe(pieces, len(pieces), panels.width, size)
        layout = ScratchLayout(vectors.itemsize)
        packer = Packer(_pack_panel.compile(vectors), recipe, bank, size, 0, 0)
        tile = TileVariant(vectors, *panels.tile, panels.is_depthwise, work.term)
        is_signed = work.term.is_signed
        record = _Job(
            digits=digits_of(plan.split, work.source_channel_stride != 1),
            bank=bank,
            packer=self.prepare_packing(plan, packer, 0, layout),
            products=Products(
                code=multiply.compile(tile),
                items=items,
                length=len(items),
                rows=box_offsets(plan.split.box, plan.source),
                outputs=box_offsets(plan.split.box, plan.target),
                block=depth_block(work, panels.width, max(product.depth for product in items)),
                activation=activation_code(problem),
            ),
            source=region_of(plan.source, vectors, True, panels.repeat),
            target=region_of(plan.target, vectors, False),
            has_bias="bias" in problem.inputs,
            staged=layout.reserve(plan.source.size),
            sums=layout.reserve(plan.target.size),
            spare_bias=layout.reserve(plan.target.size if is_signed else panels.width),
            held=region_of(plan.target, vectors, True, is_padded=False)
            if is_signed
            else NO_RECORDS,
        )
        task = _gather_task.compile(vectors)
        self.adopt(Job(task, record, plan.split.tasks, plan.threads, layout.nbytes, plan.cycles))

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        self.run(out, *inputs)


class Recomputation:
    """The direct kernel, for a call in which another has spread a NaN or an Inf too far."""

    def __init__(self, problem: Problem, work: Correlation) -> None:
        self._problem, self._work = problem, work

    @functools.cached_property
    def _op(self) -> GatherOp:
        return GatherOp(self._problem, plan_direct(self._work._replace(is_bound=False)))

    def compute(self, out: NDArray[Any], source: NDArray[Any], weight: Any, *bias: Any) -> None:
        self._op.compute(out, source, weight.plain if self._work.is_bound else weight, *bias)


class AdderDataGradientOp(GatherOp):
    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        gradient, data, weight = inputs
        self.run(out, gradient, weight, data)


def _without_units(terms: Terms) -> list[tuple[int, int]]:
    """Drop the axes of one tap, whose number depends on the data's size."""
    return [dimension for dimension in terms.dimensions if dimension[0] != 1]
