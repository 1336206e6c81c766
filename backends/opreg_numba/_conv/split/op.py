"""The split kernel: stage a box, split it into lines, and run the matrix tile on each panel.

A task whose data the split cannot take marks itself. The same job then runs again on those tasks,
with the plain tile and plain panels. It does so from the start if it cannot take the weight.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from propcache import cached_property

from opreg import Problem
from opreg_numba._conv.common.line_tables import Lines, each_run, line_products, lines_of
from opreg_numba._conv.common.operands import LayerOp, Operands, job_of, lookahead_for, tile_of
from opreg_numba._conv.direct.op import layer_of, reader_of
from opreg_numba._conv.direct.tasks import Layer, Restaging, compute_box, stream_box
from opreg_numba._conv.split.packing import Packing, Split, seems_float16
from opreg_numba._conv.split.plan import SplitPlan, parts_of
from opreg_numba._conv.split.streams import StreamVariant, multiply_split_streams
from opreg_numba._jit.ir import Int, Pointer, Variable, Words, loop, only_if, select
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.gather_tile import TileVariant, multiply
from opreg_numba._micro.matrix_tile import MatrixVariant, multiply_matrices, tried_unit
from opreg_numba._micro.splitting import (
    DATA_RANGE,
    MAGNITUDE,
    Screen,
    in_each_lane,
    load_some,
    store_parts,
)
from opreg_numba._micro.stream_tile import multiply_streams
from opreg_numba._runtime import marks
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._runtime.tasks import share_of
from opreg_numba._target.amx import SIDE, TERMS
from opreg_numba._target.types import Element, Vectors


class _Variant(NamedTuple):
    vectors: Vectors
    parts: int


@Routine.light
def _split_lines(
    variant: _Variant, lines: Lines, source: Pointer, row_count: Int, survey: Words, target: Pointer
) -> Int:
    """Return 1 if a value is too large, or a run that is not zero is all tiny or all coarse."""
    box, is_doubtful, fine = Screen(), Variable(Int.of(0)), in_each_lane(survey[0])
    whole, size = lines.run // TERMS, variant.parts * SIDE
    for run, line in each_run(lines, source, row_count):
        screen = Screen()
        for start, stop, rest in ((0, whole, None), (whole, lines.chunks, lines.run % TERMS)):
            for chunk in loop(start, stop):
                first, second = (
                    load_some(run + chunk * TERMS + at, None if rest is None else rest - at)
                    for at in (0, SIDE)
                )
                screen.see(first, second)
                place = target + (line + chunk * lines.pitch) * size
                store_parts(first, second, place, variant.parts, SIDE)
        box.add(screen)
        with only_if(~(screen.exceeds(DATA_RANGE[0]) & screen.has_any(fine))):
            is_doubtful.value = select(screen.has_any(MAGNITUDE), 1, is_doubtful.value)
    return select(box.exceeds(DATA_RANGE[1]), 1, is_doubtful.value)


class _Job(NamedTuple):
    """`layers` has one for plain sums and one for split ones."""

    layers: list[Layer]


class _Task(NamedTuple):
    """`stream` is the tile that finishes a few rows, if the plan is for those."""

    vectors: Vectors
    stream: TileVariant | None


@Routine.plain
def _split_task(variant: _Task, job: _Job, arrays: Operands, memory: Pointer, task: Int) -> Int:
    """Only split panels come with a survey, which holds their `fine_bits`."""
    is_split, doubt = arrays.survey.is_present(), Variable(Int.of(0))
    layer: Layer = job.layers[select(is_split, 1, 0)]  # type: ignore[call-overload]
    with only_if(is_split | marks.is_wanted(arrays.doubts, task)):
        share = share_of(layer.digits, task)
        if variant.stream:
            doubt.value = stream_box(variant.stream, layer, arrays, memory, share)
        else:
            doubt.value = compute_box(variant.vectors, layer, arrays, memory, share, task)
    return marks.mark_if(doubt.value, arrays.doubts, task)


def _split_layer(plan: SplitPlan, plain: Layer, layout: ScratchLayout) -> Layer:
    box, parts = plan.split.box, parts_of(plan.work)
    lines = lines_of(plan.lining, box, plan.source)
    code = _split_lines.compile(_Variant(plan.work.vectors, parts))
    restaging = Restaging(code, lines, layout.reserve(plan.lining.size(box) * parts * SIDE))
    if plan.stream_height:
        return plain._replace(restaging=restaging)
    products = plain.products._replace(
        items=line_products(plan, plan.lining, parts),
        rows=lines.rows,
        block=2**40,  # the matrix tile takes all the terms at once
        streams=not plan.packs_in_task,
        pitch=parts,
    )
    ahead = lookahead_for(plan, products)
    return plain._replace(restaging=restaging, products=products, ahead=ahead)


class _Weight:
    """A bound weight. Each form is packed when it is first needed."""

    def __init__(self, packing: Packing, array: NDArray[Any]) -> None:
        self._packing, self._array, self.seems_float16 = packing, array, seems_float16(array)

    @cached_property
    def split(self) -> Split | None:
        return self._packing.split(self._array)

    @cached_property
    def plain(self) -> tuple[Any, Element | None]:
        return self._packing.plain(self._array)


class SplitOp(LayerOp):
    packs_views = True

    def __init__(self, problem: Problem, plan: SplitPlan) -> None:
        work, layout = plan.work, ScratchLayout(4)
        unit, parts = tried_unit(work.cpu), parts_of(work)
        plain = layer_of(problem, plan, layout)
        self._packing, self._is_bound = Packing(plan, plain.packer), work.is_bound
        self._tile, self._plain_size = tile_of(plan), plain.packer.size
        self._matrix_tile = MatrixVariant(self._tile.vectors, unit, parts)
        split = _split_layer(plan, plain, layout)
        if plan.packs_in_task:
            spare, slot = map(layout.reserve, (self._plain_size, self._packing.size(parts)))
            plain = plain._replace(packer=plain.packer._replace(spare=spare, slot=slot))
            split = split._replace(
                packer=self._packing.packer(parts)._replace(spare=spare, slot=slot)
            )
        self._height = plan.stream_height
        task = _Task(work.outer, self._tile._replace(vectors=work.outer) if self._height else None)
        self.adopt(job_of(_split_task.compile(task), _Job([plain, split]), plan, layout))
        self.packing = self._packing.key if work.is_bound else None

    def pack(self, name: str, array: NDArray[Any]) -> Any:
        if name != "weight":
            return super().pack(name, array)
        weight = _Weight(self._packing, array)
        self._form(weight, self._split(weight))  # so that no call waits for it
        return weight

    def _split(self, weight: Any) -> Split | None:
        if not self._is_bound:
            return self._packing.split(weight)
        # A few rows wait for memory, and would read twice as much.
        return None if self._height and weight.seems_float16 else weight.split

    def _form(self, weight: Any, split: Split | None) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the panels and their reader: the split ones if there are any, or else plain."""
        tile, height = self._tile, self._height
        if split:
            if height:
                code = multiply_split_streams.compile(
                    StreamVariant(tile.vectors.wide, height, split.parts)
                )
            else:
                code = multiply_matrices.compile(
                    self._matrix_tile._replace(right_parts=split.parts)
                )
            return split.panels, reader_of(code, self._packing.size(split.parts), None)
        panels, element = weight.plain if self._is_bound else self._packing.plain(weight)
        tile = tile._replace(vectors=tile.vectors.reading(element))
        if height:
            code = multiply_streams.compile(TileVariant(tile.vectors, height, tile.breadth))
        else:
            code = multiply.compile(tile)
        return panels, reader_of(code, self._plain_size, element)

    def _operands(
        self, arguments: Sequence[Any], split: Split | None, doubts: Any
    ) -> tuple[Any, ...]:
        out, source, weight, bias, residual = (*arguments, None, None)[:5]
        panels, reader = self._form(weight, split)
        survey = np.array([split.fine_bits], np.int64) if split else None
        return out, source, panels, bias, residual, doubts, None, survey, reader

    def _first_try(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        split = self._split(arguments[2])
        return self._operands(arguments, split, marks.no_marks() if split else None)

    def job_and_operands(self, arguments: Sequence[Any]) -> tuple[Job, Sequence[Any]] | None:
        return (self.job, self._first_try(arguments)) if self._is_bound else None

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        operands = self._first_try((out, *inputs))
        if self.job.run(*operands):
            operands = operands[3:]  # frees the split panels
            self.mend([out, *inputs], operands)

    def mend(self, arguments: list[Any], operands: tuple[Any, ...]) -> None:
        """Run the marked tasks with the plain tile, and clear their marks."""
        self.job.run(*self._operands(arguments, None, marks.taken(operands[-4])))
