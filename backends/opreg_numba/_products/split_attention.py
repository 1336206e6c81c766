"""Attention on AMX: the plain kernel's pass over the keys, with both of its products split."""

import math

import numpy as np

from opreg import Problem
from opreg_numba._jit.ir import Int, Pointer, Variable, Vector, either, joined, only_if, select
from opreg_numba._jit.records import address_of, read
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import fill
from opreg_numba._micro.splitting import store_parts
from opreg_numba._products import attention
from opreg_numba._products.attention import Arrays, Sizes, Task, Variant
from opreg_numba._products.matrix import Matrix, covering, rounded_up
from opreg_numba._products.split import (
    LEAST_RESULT,
    Range,
    SplitFactor,
    SplitProductOp,
    Splitter,
    is_spoilt,
    split_rows,
    splitter_of,
)
from opreg_numba._runtime import marks
from opreg_numba._runtime.job import JobOp
from opreg_numba._target.amx import SIDE, TERMS, WIDTH, pitch_of
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import round_up
from opreg_numba._target.types import Vectors

_SPEED_UP = 2
_LARGEST_SCORE = 64.0  # a score's error is its weight's relative one, and would pass 1e-3
_LOWEST = float(np.finfo(np.float32).min)  # the peak of a row that sees no key
_PADDING = -8192.0  # a lower peak is taken for an added mask's work, which is -10000 or less
_LARGEST_FACTOR = 2.0**80  # by which a denormal that counts as zero still changes no weight


class _SplitTask(Task):
    """A row's weights take the place of its scores, as the lines that the matrix tile reads."""

    strip_rows = WIDTH

    def __init__(
        self, variant: Variant, job: Sizes, arrays: Arrays, memory: Pointer, index: Int
    ) -> None:
        super().__init__(variant, job, arrays, memory, index)
        self.code, self.granule = read(Splitter, address_of(job.multiplier)), TERMS
        self.scores = Matrix(self.scores.start, pitch_of(job.block))
        self.of_scores, self.of_values = Range(), Range()
        room = memory + job.scratch.queries
        self.lines, _ = split_rows(
            self.code, self.query, self.rows, job.width, room, self.of_scores
        )

    def queries(self, row: Int, rows: Int) -> Matrix:
        return self.lines.part(row)

    def factors(self, first: Int, count: Int) -> tuple[SplitFactor, SplitFactor]:
        job, code, keys, values = self.job, self.code, self.key.part(first), self.value.part(first)
        rooms = self.memory + job.scratch.keys, self.memory + job.scratch.values
        return (
            SplitFactor(code, keys.turned(), job.width, count, rooms[0], self.of_scores),
            SplitFactor(code, values, count, job.value_width, rooms[1], self.of_values),
        )

    def pad(self, scores: Pointer, count: Int) -> None:
        done = rounded_up(count, self.lanes)
        fill(scores + done, rounded_up(count, TERMS) - done, self.zero.like(-math.inf))

    def keep(self, place: Pointer, weights: Vector) -> None:
        for at in range(0, weights.lanes, TERMS):
            first, second = (weights.shuffled(range(n, n + SIDE)) for n in (at, at + SIDE))
            store_parts(first, second, place + at, 2, SIDE)

    def doubt(self) -> Int:
        scores, values = self.of_scores, self.of_values
        factor = (scores.peak() + 1) * abs(joined([self.scale()] * (SIDE // self.lanes)))
        is_magnified = scores.has_tiny & (~(factor < _LARGEST_FACTOR)).any()
        found = Variable(select(scores.is_finite & values.is_finite & ~is_magnified, 0, 1))
        with only_if(scores.has_huge | values.has_huge | values.has_tiny):
            least = either(values.has_tiny, factor.like(LEAST_RESULT), factor.like(0))
            found.value |= is_spoilt(self.out, self.rows, self.job.value_width, least)
        for at, mask in covering(self.rows, SIDE):
            peaks = (self.peaks + at).load(SIDE, mask)
            is_seen = peaks > (_PADDING if self.variant.mask == "added" else _LOWEST)
            is_large = (abs(peaks) > _LARGEST_SCORE) & is_seen
            found.value = select(is_large.any(), 1, found.value)
        return found.value


@Routine.light
def _attend_split(variant: Variant, job: Sizes, arrays: Arrays, memory: Pointer, index: Int) -> Int:
    (task := _SplitTask(variant, job, arrays, memory, index)).run()
    return marks.mark_if(task.doubt(), arrays.marks, task.head)


def split_attention_op(problem: Problem, cpu: Cpu) -> JobOp:
    vectors, width = Vectors.computing(cpu, problem.output.dtype), problem.inputs["query"].shape[-1]
    method = attention.Method(
        routine=_attend_split,
        multiplier=splitter_of(vectors, cpu, round_up(width, TERMS) + attention.MOST_KEYS),
        panel=WIDTH,
        speed_up=_SPEED_UP,
        rooms=lambda rows, block: (
            round_up(rows, SIDE) * pitch_of(width),
            block * round_up(width, TERMS),
            _SplitTask.strip_rows * pitch_of(block),
        ),
    )
    return SplitProductOp(
        attention.job_of(problem, cpu, method), Arrays, attention.attention_op, problem, cpu
    )
