"""The direct kernel: stage a box of the source, and run the gather tile on it, panel by panel.

With holes in the source (data dilation, or the stride of a transposed convolution), each output
phase is a product of its own over the taps that meet data, so no zero is ever multiplied.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from propcache import cached_property

from opreg import Problem
from opreg_numba._conv.common import filters
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.operands import (
    Operands,
    job_of,
    like_target,
    lookahead_for,
    tile_of,
)
from opreg_numba._conv.common.packed import Packer, PanelOp, panels_of_columns
from opreg_numba._conv.common.tables import box_offsets, depth_block, each_phase, terms_of
from opreg_numba._conv.direct.doubts import Grid
from opreg_numba._conv.direct.narrowing import Narrowing
from opreg_numba._conv.direct.plan import DirectPlan
from opreg_numba._conv.direct.tasks import Layer, gather_task, stream_task
from opreg_numba._jit.ir import Int, Pointer, only_if
from opreg_numba._jit.records import NO_RECORDS, Size, each
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.epilogue import activation_of
from opreg_numba._micro.gather_tile import Product, Products, TileVariant, multiply
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._micro.stream_tile import multiply_streams
from opreg_numba._micro.widening import widened
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._runtime.tasks import digits_of
from opreg_numba._target.types import Element, Vectors

_LEFT_OUT = (None,) * (Operands._fields.index("survey") - Operands._fields.index("bias"))


@dataclass(slots=True)
class Packed:
    """A bound weight's panels.

    Attributes:
        element: The type of their values, if that has 16 bits.
        survey: Is filled in by the first transform that reads them.
    """

    panels: NDArray[Any]
    element: Element | None = None
    survey: NDArray[Any] | None = None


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


@Routine.light
def _pack_plainly(
    vectors: Vectors, recipe: _Recipe, weight: Pointer, count: Int, packed: Pointer, _: Pointer
) -> None:
    """Lay out [phase][k][filter], where k runs in the order of the weight's memory."""
    with only_if(count < recipe.width):
        staging.fill_zeros(vectors, packed, recipe.size)
    for piece in each(recipe.pieces, recipe.length):
        filters.move_weights(piece.region, weight + piece.weight, packed + piece.packed, count)


def _products_of(plan: DirectPlan) -> tuple[list[Product], _Recipe]:
    """Return each phase's product, and how to pack a panel for them."""
    work, panels, size = plan.work, plan.panels, 0
    items, pieces = [], []
    for phases, start in each_phase(work, plan.target):
        dimensions, weight, columns = terms_of(work, panels.depth, plan.source, phases)
        items.append(Product(0, size, start, len(columns), columns))
        if len(columns):
            region = filters.weight_region(work, panels, dimensions, is_inward=True)
            pieces.append(_Piece(region, weight, size))
        size += len(columns) * panels.width
    return items, _Recipe(pieces, len(pieces), panels.width, size)


def layer_of(problem: Problem, plan: DirectPlan, layout: ScratchLayout) -> Layer:
    """Describe a plan to its tasks. As it is, they take packed panels and a reader for them."""
    work, panels, vectors = plan.work, plan.panels, plan.work.vectors
    items, recipe = _products_of(plan)
    bank = filters.bank_of(work, panels, plan.source.channel_pitch)
    products = Products(
        code=0,
        items=items,
        length=len(items),
        rows=box_offsets(plan.split.box, plan.source),
        outputs=box_offsets(plan.split.box, plan.target),
        block=depth_block(work, panels.width, max(product.depth for product in items)),
        activation=activation_of(problem, vectors),
        fetches=not plan.target.size,
    )
    unstaged = bank._replace(staged_group=0)
    return Layer(
        digits=digits_of(plan.split, work.is_planar),
        bank=bank,
        packer=Packer(_pack_plainly.compile(vectors), recipe, unstaged, recipe.size, 0, 0),
        products=products,
        source=region_of(plan.source, vectors, True, panels.repeat),
        target=region_of(plan.target, vectors, False),
        staged=layout.reserve(plan.source.size),
        sums=layout.reserve(plan.target.size),
        spare=layout.reserve(plan.spare_size),
        spare_bias=layout.reserve(panels.width),
        like_target=like_target(plan, vectors),
        compared=layout.reserve(plan.target.size * work.term.is_signed),
        ahead=NO_RECORDS if plan.stream_height else lookahead_for(plan, products),
    )


def reader_of(code: int, size: int, element: Element | None) -> NDArray[Any]:
    """Make the operand that names the routine for some panels. 16 bits halve their plain size."""
    return np.array([code, size // (2 if element else 1)], np.int64)


class GatherOp(PanelOp):
    _multiply = multiply

    def __init__(self, problem: Problem, plan: DirectPlan, grid: Grid = NO_RECORDS) -> None:
        work, panels, layout = plan.work, plan.panels, ScratchLayout(plan.work.vectors.itemsize)
        layer = layer_of(problem, plan, layout)
        tile, self._panel_size = tile_of(plan), layer.packer.size
        self._tile, self._stream_height = tile, plan.stream_height
        self._narrowing: Narrowing | None = None
        # Only the packed weight tells which.
        self._has_reader = plan.stream_height > 0 or plan.may_narrow
        self._readers: dict[Element | None, NDArray[Any]] = {}
        if plan.may_narrow:
            self._narrowing = Narrowing(
                work.vectors, work.costs, work.threads, layer.packer, panels.total
            )
        code = 0 if self._has_reader else self._multiply.compile(tile)
        record = layer._replace(
            packer=self.prepare_packing(plan, layer.packer, 0, layout),
            products=layer.products._replace(code=code),
            grid=grid,
        )
        if plan.stream_height:
            task = stream_task.compile(tile._replace(vectors=work.outer))
        else:
            task = gather_task.compile(work.outer)
        self.adopt(job_of(task, self._adapted(record, plan, layout), plan, layout))
        is_product = work.groups == work.taps == 1 and work.weight_strides[1:] == (work.channels, 1)
        is_plain = is_product and self._panel_size == work.channels * panels.width
        self._matrix = (work.filters, work.channels) if is_plain else None

    def _adapted(self, layer: Layer, plan: DirectPlan, layout: ScratchLayout) -> Layer:
        return layer

    def _survey(self, weight: Packed) -> Any:
        return None

    def panels(self, weight: NDArray[Any]) -> Any:
        is_turned = weight.strides[:1] == (weight.itemsize,) and not weight.flags.c_contiguous
        columns = weight.reshape(self._matrix).T if self._matrix and is_turned else None
        if self._narrowing and (found := self._narrowing.tried(weight, columns)):
            return Packed(*found)
        if columns is None:
            panels = super().panels(weight)
        else:
            width = self._tile.breadth * self._tile.vectors.lanes
            panels = panels_of_columns(columns if columns.itemsize > 2 else widened(columns), width)
        return Packed(panels) if self._is_bound else panels

    def _reader(self, element: Element | None) -> NDArray[Any]:
        """Return the operand that names the routine for panels of this type."""
        if element not in self._readers:
            vectors = self._tile.vectors.reading(element)
            if self._stream_height:
                tile = TileVariant(vectors, self._stream_height, self._tile.breadth)
                code = multiply_streams.compile(tile)
            else:
                code = self._multiply.compile(self._tile._replace(vectors=vectors))
            self._readers[element] = reader_of(code, self._panel_size, element)
        return self._readers[element]

    def _operands(self, out: Any, source: Any, weight: Packed, *others: Any) -> tuple[Any, ...]:
        reader = self._reader(weight.element) if self._has_reader else None
        rest = *_LEFT_OUT[len(others) :], self._survey(weight), reader
        return out, source, weight.panels, *others, *rest

    def job_and_operands(self, arguments: Sequence[Any]) -> tuple[Job, Sequence[Any]] | None:
        return (self.job, self._operands(*arguments)) if self._is_bound else None

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        if not self._is_bound:
            super().compute(out, *inputs)
        elif self._has_reader:
            self.job.run(*self._operands(out, *inputs))
        else:  # a tiny layer would feel the operands that it has no use for
            self.job.run(out, inputs[0], inputs[1].panels, *inputs[2:])


class AdderDataGradientOp(GatherOp):
    def job_and_operands(self, arguments: Sequence[Any]) -> None:
        return None

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        gradient, data, weight = inputs
        super().compute(out, gradient, weight, None, None, None, data)


class Packings(NamedTuple):
    """A constant weight for a kernel that may need a `Recomputation`.

    Attributes:
        own: Packed for that kernel, or None if the weight always needs direct sums.
        plain: As it was given, in any strides.
        direct: Packed for the direct kernel, by its `packing`, once a call has needed it.
    """

    own: Any
    plain: NDArray[Any]
    direct: dict[Hashable, Any]


class Recomputation:
    """A second try with direct sums, for what a faster method may get wrong.

    It is planned and compiled only if it is ever needed.
    """

    def __init__(
        self,
        problem: Problem,
        work: Correlation,
        plan: Callable[[Correlation], DirectPlan],
        grid: Grid = NO_RECORDS,
    ) -> None:
        self._problem, self._work, self._plan, self._grid = problem, work, plan, grid

    @cached_property
    def op(self) -> GatherOp:
        return GatherOp(self._problem, self._plan(self._work), self._grid)

    def _repacked(self, weight: Packings) -> Any:
        if self.op.packing not in weight.direct:
            weight.direct[self.op.packing] = self.op.panels(weight.plain)
        return weight.direct[self.op.packing]

    def packings(self, own: Any, plain: NDArray[Any]) -> Packings:
        """Hold a constant weight. One that has no form of its own is packed for direct sums now."""
        weight = Packings(own, plain, {})
        if own is None:
            self._repacked(weight)
        return weight

    def repacked(self, arguments: Iterable[Any]) -> list[Any]:
        """Return a call's arguments as the direct Op takes them."""
        return [self._repacked(one) if isinstance(one, Packings) else one for one in arguments]

    def compute(self, *arguments: Any) -> None:
        self.op.compute(*self.repacked(arguments))
