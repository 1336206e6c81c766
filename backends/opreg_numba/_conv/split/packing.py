"""Splits a weight into the panels that the matrix tile reads, unless it needs plain sums."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._conv.common.line_tables import in_steps
from opreg_numba._conv.common.packed import Packer, frozen, packing_task
from opreg_numba._conv.common.tables import each_phase
from opreg_numba._conv.direct.narrowing import Narrowing
from opreg_numba._conv.split.plan import SplitPlan, parts_of
from opreg_numba._conv.winograd.inspection import Rules, inspector_of
from opreg_numba._jit.ir import Int, Pointer, call, either, loop, only_if, select
from opreg_numba._jit.records import Code, Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.matrix_tile import REGISTER_BYTES
from opreg_numba._micro.splitting import MAGNITUDE, WEIGHT_RANGE, Screen, load_some, store_parts
from opreg_numba._micro.widening import widened
from opreg_numba._runtime import scratch
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._runtime.tables import offsets, steps
from opreg_numba._target.amx import SIDE, TERMS, WIDTH
from opreg_numba._target.types import Element, Vectors

_REGISTER = REGISTER_BYTES // 4
_LOW_BITS, _BELOW_FLOAT16 = 0xFFFF, 0x1FFF
_SAMPLE = 31  # the values that are looked at to guess whether all are bfloat16s


class _Recipe(NamedTuple):
    """Says where a panel's weights lie for each term of each step, or -1 for none.

    Attributes:
        code, plain: Pack a plain panel to read them from. Null if the weight is read as it lies.
    """

    terms: Table
    steps: Size
    code: Code = 0
    plain: Size = 0


class _Variant(NamedTuple):
    vectors: Vectors
    parts: int


@Routine.light
def _split_panel(
    variant: _Variant, recipe: _Recipe, weight: Pointer, count: Int, packed: Pointer, spare: Pointer
) -> Int:
    """Return 1 if a weight is too large, or has more parts."""
    with only_if(recipe.code > 0):
        call(recipe.code, recipe.plain, weight, count, spare, spare)
    source, screen = either(recipe.code > 0, spare, weight), Screen()
    for step in loop(recipe.steps):
        for pair in loop(SIDE):
            terms = [recipe.terms[step * TERMS + pair + at] for at in (0, SIDE)]
            target = packed + (step * (2 * variant.parts * _REGISTER) + pair * SIDE)
            for half in range(2):
                counts = [select(term < 0, 0, count - half * SIDE) for term in terms]
                first, second = map(
                    load_some, (source + term + half * SIDE for term in terms), counts
                )
                screen.see(first, second)
                store_parts(first, second, target + half * _REGISTER, variant.parts, 2 * _REGISTER)
    is_lost = screen.exceeds(WEIGHT_RANGE[1])
    return select(is_lost | screen.has_any(_LOW_BITS) if variant.parts == 1 else is_lost, 1, 0)


def _plain_rows(plan: SplitPlan) -> Iterator[NDArray[Any]]:
    """Yield the row of a plain panel for each term of each phase's steps, or -1."""
    work, size = plan.work, 0
    for phases, _ in each_phase(work, plan.target):
        axes = [
            (p.taps, p.tap_step * a.weight_stride) for a, p in zip(work.axes, phases, strict=True)
        ]
        channels = work.channels, work.weight_strides[2]
        # A plain panel has its terms in the order of the weight's memory.
        places = offsets(*(steps(*axis) for axis in (*axes, channels)))
        yield in_steps(plan.lining, size + places.argsort().argsort(), TERMS, -1)
        size += len(places)


def _sampled_bits(weight: NDArray[Any]) -> int:
    sample = weight.flat[:: weight.size // _SAMPLE + 1].astype(np.float32)
    return int(np.bitwise_or.reduce(sample.view(np.uint32)))


def seems_float16(weight: NDArray[Any]) -> bool:
    """Say whether a weight's split panels would likely be twice as large as its plain ones."""
    bits = _sampled_bits(weight)
    return bool(bits & _LOW_BITS and not bits & _BELOW_FLOAT16)


class Split(NamedTuple):
    """A weight that the matrix tile can take.

    Attributes:
        panels: The weight itself, if each task packs its own.
        fine_bits: Data that has none of these could have exact sums with it.
    """

    panels: NDArray[Any]
    parts: int
    fine_bits: int


class Packing:
    """Packs the weights of one layer, in either form. It holds no size of the data.

    Attributes:
        key: Is equal wherever both forms would be.
    """

    def __init__(self, plan: SplitPlan, plain: Packer) -> None:
        work = plan.work
        rows, self._most_parts = np.concatenate([*_plain_rows(plan)]), parts_of(work)
        self._rows, self.steps = rows, len(rows) // TERMS
        self._plain = plain
        self._inspector = inspector_of(
            work, Rules(work.vectors, WEIGHT_RANGE[0], self._most_parts > 1)
        )
        self._vectors, self._is_narrow, self._is_bound = (
            work.vectors,
            bool(work.narrow),
            work.is_bound,
        )
        self._count, self._in_task = plan.panels.total, plan.packs_in_task
        self._per_byte = work.costs.packing_job_byte
        self._threads = work.threads if work.is_bound else plan.threads
        is_product = work.groups == work.taps == 1 and work.weight_strides[1:] == (work.channels, 1)
        is_matrix = is_product and plain.size == work.channels * WIDTH
        self._matrix = (work.filters, work.channels) if is_matrix else None
        self._narrowing: Narrowing | None = None
        if plan.may_narrow:
            self._narrowing = Narrowing(
                work.vectors, work.costs, work.threads, self._plain, self._count
            )
        self.key = self._count, frozen((self._plain, rows)), self._inspector.packing, work.narrow

    def size(self, parts: int) -> int:
        """Return the words of a split panel."""
        return self.steps * parts * 2 * _REGISTER

    def packer(self, parts: int, is_turned: bool = False) -> Packer:
        plain, code = self._plain, _split_panel.compile(_Variant(self._vectors, parts))
        if is_turned:
            recipe = _Recipe(self._rows * plain.bank.all_filters, self.steps)
            return Packer(
                code, recipe, plain.bank._replace(weight_filter=1), self.size(parts), 0, 0
            )
        recipe = _Recipe(self._rows * WIDTH, self.steps, plain.code, plain.recipe)
        return Packer(code, recipe, plain.bank, self.size(parts), 0, 0)

    def _packed(self, packer: Packer, weight: NDArray[Any]) -> NDArray[Any] | None:
        if self._in_task:
            return weight
        layout, nbytes = ScratchLayout(4), 4 * self._count * packer.size
        record = packer._replace(spare=layout.reserve(self._plain.size))
        cycles = nbytes * self._per_byte / self._threads
        job = Job(
            packing_task.compile(self._vectors), record, self._count, self._threads, layout, cycles
        )
        panels = (scratch.lasting_bytes if self._is_bound else scratch.aligned_bytes)(nbytes)
        return None if job.run(panels, weight) else panels

    def _columns(self, weight: NDArray[Any]) -> NDArray[Any] | None:
        """Return a matrix that lies as (channel, filter), if it is one."""
        is_turned = weight.strides[0] == weight.itemsize and not weight.flags.c_contiguous
        return weight.reshape(self._matrix).T if self._matrix and is_turned else None

    def plain(self, weight: NDArray[Any]) -> tuple[Any, Element | None]:
        """Return plain panels, and their type if that has 16 bits."""
        narrowed = self._narrowing and self._narrowing.tried(weight, self._columns(weight))
        return narrowed or (self._packed(self._plain, widened(weight)), None)

    def split(self, weight: NDArray[Any]) -> Split | None:
        """Return None if the weight is masked, coarse, or out of range."""
        columns = self._columns(weight)
        is_turned, weight = columns is not None, widened(weight if columns is None else columns)
        fewest = (self._inspector.turned() if is_turned else self._inspector).fewest_steps(weight)
        if fewest is None:
            return None
        # A sum can be exact only if the data has no more bits than the weight leaves to it.
        spare_bits = math.frexp(fewest[0])[1] - 3
        if spare_bits < 1:
            return None
        fine_bits = MAGNITUDE if self._is_narrow else 2**spare_bits - 1
        has_low_part = not self._is_bound or _sampled_bits(weight) & _LOW_BITS
        for parts in range(2 if has_low_part else 1, self._most_parts + 1):
            if (panels := self._packed(self.packer(parts, is_turned), weight)) is not None:
                return Split(panels, parts, fine_bits)
        return None
