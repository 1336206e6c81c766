"""The Winograd kernels: transform a box of tiles, multiply, and transform back, panel by panel."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg import Problem
from opreg_numba._conv.common import filters
from opreg_numba._conv.common.filters import Bank
from opreg_numba._conv.common.operands import Operands, job_of, like_target
from opreg_numba._conv.common.packed import Packer, PanelOp, panel_weights
from opreg_numba._conv.common.recomputation import Recomputation
from opreg_numba._conv.common.tables import depth_block
from opreg_numba._conv.direct.op import GatherOp
from opreg_numba._conv.direct.plan import plan_direct
from opreg_numba._conv.winograd import spectra
from opreg_numba._conv.winograd.axes import growth
from opreg_numba._conv.winograd.plan import WinogradPlan
from opreg_numba._conv.winograd.transforms import Place, Transform, apply, compiled
from opreg_numba._jit.ir import Int, Pointer, Variable, Words, loop, minimum, only_if
from opreg_numba._jit.records import NO_RECORDS, Size, each
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.epilogue import activation_of
from opreg_numba._micro.gather_tile import Product, Products, TileVariant, compute, multiply
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._runtime.boxes import balanced
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._runtime.tasks import Digit, digits_of, offsets, share_of, steps
from opreg_numba._target.types import Vectors


class _Recipe(NamedTuple):
    """Packs a panel, `block` channels at a time: gather the taps, then transform each piece."""

    region: Region
    pieces: list[Transform]
    length: Size
    channels: Size
    block: Size
    width: Size
    spare_size: Size


@Routine
def _pack_panel(
    vectors: Vectors, recipe: _Recipe, weight: Pointer, count: Int, packed: Pointer, taps: Pointer
) -> None:
    with only_if(count < recipe.width):
        staging.fill_zeros(vectors, taps, recipe.spare_size)
    for first in loop(0, recipe.channels, recipe.block):
        staging.move(recipe.region, Words.on_stack([first] * 4), weight, taps, count)
        channels = minimum(recipe.block, recipe.channels - first)
        for piece in each(recipe.pieces, recipe.length):
            apply(piece, taps, packed + first * recipe.width, channels, recipe.width)


class _Job(NamedTuple):
    digits: list[Digit]
    bank: Bank
    packer: Packer
    products: Products
    source: Region
    target: Region
    like_target: Region
    forward: list[Transform]
    source_phases: Size
    back: list[Transform]
    target_phases: Size
    staged: Size
    spectrum: Size
    sums: Size
    results: Size
    spare_bias: Size


@Routine
def _winograd_task(
    vectors: Vectors, job: _Job, arrays: Operands, memory: Pointer, task: Int
) -> Int:
    """Return 1 if a result is not finite."""
    share, bank, flags = share_of(job.digits, task), job.bank, Variable(Int.of(0))
    spectrum, sums, results = memory + job.spectrum, memory + job.sums, memory + job.results
    first_channel, channels = filters.channel_range(bank, share.groups)
    source = arrays.source + first_channel * job.source.channel_stride
    staged = staging.stage(
        job.source, share.box, source, memory + job.staged, channels, Words(memory)
    )
    for forward in each(job.forward, job.source_phases):
        apply(forward, staged, spectrum, share.rows, channels)
    # The source's spectrum stays in the second cache while the weights stream past it.
    for group, panel, _ in filters.each_panel(bank, share):
        a = spectrum + (group - share.groups[0]) * bank.staged_group
        b = panel_weights(job.packer, panel, arrays.weight, memory)
        compute(job.products, a, b, sums, share.rows)
        biases = filters.panel_bias(vectors, bank, panel, arrays.bias, memory + job.spare_bias)
        first_filter = panel.first_filter * job.target.channel_stride
        residual = arrays.residual.skip(first_filter)
        addend = staging.fetch(job.like_target, share.box, residual, results, panel.filters)
        for back in each(job.back, job.target_phases):
            flags.value |= apply(back, sums, results, share.rows, panel.filters, biases, addend)
        staging.move(job.target, share.box, arrays.target + first_filter, results, panel.filters)
    return flags.value


def _products(
    plan: WinogradPlan, pieces: list[spectra.Piece]
) -> tuple[list[Product], list[NDArray[Any]]]:
    """Lay out a packed panel as [target phase][product][source phase][channel][filter].

    Return the matrix products, and for each piece, where its products' weights lie.
    """
    width, channels, count = plan.panels.width, plan.work.channels, spectra.product_count(plan)
    target_phases = math.prod(tiled.target_phases for tiled in plan.tiled_axes)
    members: list[list[int]] = [[] for _ in range(target_phases * count)]
    for number, piece in enumerate(pieces):
        for product in piece.products:
            members[piece.target_phase * count + product].append(number)

    @functools.cache
    def columns(*phases: int) -> NDArray[Any]:
        return offsets(np.multiply(phases, plan.spectra.phase_pitch), steps(channels, 1))

    items, packed = [], 0
    places: list[list[int]] = [[] for _ in pieces]
    for index, numbers in enumerate(members):
        table = columns(*(pieces[number].source_phase for number in numbers))
        spectrum = index % count * plan.spectra.product_pitch
        items.append(Product(spectrum, packed, index * width, len(table), table))
        for number in numbers:
            places[number].append(packed)
            packed += channels * width
        packed += _gap(plan)
    return items, list(map(np.array, places))


def _gap(plan: WinogradPlan) -> int:
    """Keep the products' weights, which are written side by side, off the same cache sets."""
    line = plan.work.vectors.line
    return line if plan.work.channels * plan.panels.width % (8 * line) == 0 else 0


def _recipe(plan: WinogradPlan, pieces: list[spectra.Piece], places: list[NDArray[Any]]) -> _Recipe:
    work, width = plan.work, plan.panels.width
    block, region, channel_pitch, tap_pitches = filters.tap_region(work, plan.panels, True)
    transforms = [
        Transform(
            compiled(work.vectors, piece.kernel_matrices(plan.tiled_axes)),
            Place(
                0, steps(block, channel_pitch), offsets(*map(np.multiply, piece.taps, tap_pitches))
            ),
            Place(0, steps(block, width), place),
        )
        for piece, place in zip(pieces, places, strict=True)
    ]
    spare_size = block * work.taps * width
    return _Recipe(region, transforms, len(transforms), work.channels, block, width, spare_size)


def _back_transforms(problem: Problem, plan: WinogradPlan) -> list[Transform]:
    code = compiled(plan.work.vectors, (t.matrices.result for t in plan.tiled_axes), finishes=True)
    count, width = spectra.product_count(plan), plan.panels.width
    return [
        Transform(
            code,
            Place(
                phase * count * width,
                steps(len(place.tiles), plan.spectra.sums_pitch),
                steps(count, width),
            ),
            place,
            activation_of(problem, plan.work.vectors),
        )
        for phase, place in enumerate(spectra.target_places(plan))
    ]


def accurate_block(plan: WinogradPlan, depth: int) -> int:
    """Shorten the runs of a sum where the transforms magnify its rounding error most."""
    block = depth_block(plan.work, plan.panels.width, depth)
    return balanced(max(depth, 1), min(block, 128)) if growth(plan.tiled_axes) > 20 else block


class WinogradOp(PanelOp):
    def __init__(self, problem: Problem, plan: WinogradPlan) -> None:
        work, panels, vectors = plan.work, plan.panels, plan.work.vectors
        self._recomputation = Recomputation(problem, work, plan_direct, GatherOp)
        self.packing = panels
        pieces = list(spectra.pieces_of(plan.tiled_axes))
        items, places = _products(plan, pieces)
        recipe = _recipe(plan, pieces, places)
        forward, back = spectra.source_transforms(plan), _back_transforms(problem, plan)
        bank, layout = filters.bank_of(work, panels, 1), ScratchLayout(vectors.itemsize)
        size = items[-1].b + items[-1].depth * panels.width
        packer = Packer(_pack_panel.compile(vectors), recipe, bank, size, 0, 0)
        record = _Job(
            digits=digits_of(
                plan.split, work.source_channel_stride != 1, [t.tiles for t in plan.tiled_axes]
            ),
            bank=bank,
            packer=self.prepare_packing(plan, packer, recipe.spare_size, layout),
            products=Products(
                code=multiply.compile(TileVariant(vectors, *panels.tile)),
                items=items,
                length=len(items),
                rows=forward[0].target.tiles,
                outputs=back[0].source.tiles,
                block=accurate_block(plan, max(product.depth for product in items)),
                activation=NO_RECORDS,
            ),
            source=region_of(plan.source, vectors, True),
            target=region_of(plan.target, vectors, False),
            like_target=like_target(plan),
            forward=forward,
            source_phases=len(forward),
            back=back,
            target_phases=len(back),
            staged=layout.reserve(plan.source.size),
            spectrum=layout.reserve(plan.spectra.source_size),
            sums=layout.reserve(plan.spectra.sums_size),
            results=layout.reserve(plan.target.size),
            spare_bias=layout.reserve(panels.width),
        )
        task = _winograd_task.compile(vectors)
        self.adopt(job_of(task, record, plan, layout))

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        if self.run(out, *inputs):
            # A transform smears a NaN or an Inf over its whole tile.
            self._recomputation.compute(out, *inputs)
