"""`Polyphase`, in runs of outputs.

A whole run is cut into strands that begin on the same phase. They are transposed so that each has
one lane, and every weight then serves a few vectors of outputs. What is left at the end of a line
is computed as dot products, with the vectors along the taps.
"""

import math
from typing import NamedTuple

from opreg import Problem
from opreg_numba._jit.ir import (
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    branches,
    joined,
    loop,
    minimum,
    prefetch,
    select,
)
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import CHANNEL, Side, X, copy_transposed
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout, all_or_one
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div, round_up, times
from opreg_numba._target.types import Vectors

_TOGETHER = 4  # outputs, whose sums hide each other's latency
_STRAND_VECTORS, _SHORTEST_STRAND = 4, 96
_RUN_WITHOUT_STRANDS = 4096
_CYCLES_PER_VECTOR, _CYCLES_PER_OUTPUT = 1.2, 2


class Terms(NamedTuple):
    """What a task is compiled for. `parts` is 2 if each sample and tap is a pair, or else 1."""

    vectors: Vectors
    parts: int


class Rates(NamedTuple):
    """The operator's sizes and parameters, and how they are cut up.

    Attributes:
        run, runs: The outputs of a task, and the tasks on each line.
        strand: The outputs of a strand, or 0 if strands would not fit the cache.
        span: The samples that a strand reads.
        samples, sums: Where the transposed strands lie in the scratch.
    """

    length: Size
    outputs: Size
    up: Size
    down: Size
    first: Size
    taps: Size
    run: Size
    runs: Size
    strand: Size
    span: Size
    samples: Size
    sums: Size


class _Cursor:
    """Steps from one output to the next, from a place that is counted in phases."""

    def __init__(self, rates: Rates, place: Int) -> None:
        self._sample = Variable(place // rates.up)
        self._weights, self._cycle = Variable(place % rates.up * rates.taps), rates.up * rates.taps
        self._steps = rates.down // rates.up, rates.down % rates.up * rates.taps

    def advance(self) -> tuple[Int, Int]:
        """Return the offsets of this output's first sample and first weight, and move on."""
        sample, weights = self._sample.value, self._weights.value
        later = weights + self._steps[1]
        self._sample.value = sample + self._steps[0] + select(later >= self._cycle, 1, 0)
        self._weights.value = select(later >= self._cycle, later - self._cycle, later)
        return sample, weights


def _totals(sums: list[Vector]) -> Vector:
    """Return a vector that holds the sum of each one's lanes."""
    count = len(sums)
    while len(sums) * sums[0].lanes > count:
        pairs = list(zip(sums[::2], sums[1::2], strict=False)) or [(sums[0], sums[0])]
        lanes = range(sums[0].lanes * min(len(sums), 2))
        sums = [a.shuffled(lanes[::2], b) + a.shuffled(lanes[1::2], b) for a, b in pairs]
    return joined(sums)


def _dots(variant: Terms, pairs: list[tuple[Pointer, Pointer]], taps: Int) -> Vector:
    lanes = variant.vectors.lanes
    if variant.parts == 2:  # one lane for each output keeps the terms in order
        total = Variable(Vector.full(0, variant.vectors._replace(lanes=len(pairs))))
        for tap in loop(0, 2 * taps, 2):
            products = joined([(x + tap).load(2) * (h + tap).load(2) for x, h in pairs])
            first, second = (products.shuffled(range(at, products.lanes, 2)) for at in (0, 1))
            total.value += first + second
        return total.value
    whole = (taps - 1) // lanes * lanes
    rest = Mask.first(taps - whole, lanes)  # a NaN just beyond the window must not be read
    sums = [
        Variable((x + whole).load(lanes, rest) * (h + whole).load(lanes, rest)) for x, h in pairs
    ]
    for tap in loop(0, whole, lanes):
        for total, (x, h) in zip(sums, pairs, strict=True):
            total.value = total.value.plus_product((x + tap).load(lanes), (h + tap).load(lanes))
    return _totals([total.value for total in sums])


def _strand_sums(variant: Terms, pairs: list[tuple[Pointer, Pointer]], taps: Int) -> list[Vector]:
    """Return some outputs of every strand, from where each one's samples and weights begin."""
    (vectors, parts), lanes = variant, variant.vectors.lanes
    strands, zero = _STRAND_VECTORS * lanes, Vector.full(0, vectors)
    totals = [[Variable(zero) for _ in range(_STRAND_VECTORS)] for _ in pairs]
    for tap in loop(0, parts * taps, parts):
        for row, (samples, weights) in zip(totals, pairs, strict=True):
            factors = [(weights + (tap + part)).broadcast(lanes) for part in range(parts)]
            for index, total in enumerate(row):
                start = samples + (tap * strands + index * lanes)
                values = [(start + part * strands).load(lanes) for part in range(parts)]
                if parts == 1:
                    total.value = total.value.plus_product(values[0], factors[0])
                else:
                    total.value += values[0] * factors[0] + values[1] * factors[1]
    return [total.value for row in totals for total in row]


def _in_strands(
    variant: Terms, rates: Rates, place: Int, arrays: list[Pointer], scratch: Pointer
) -> None:
    (out, data, phases), (vectors, parts) = arrays, variant
    samples, sums = scratch + rates.samples, scratch + rates.sums
    count, apart = _STRAND_VECTORS * vectors.lanes, rates.strand // rates.up * rates.down * parts
    strands, zero, one = Int.of(count), Int.of(0), Int.of(1)
    planar, across = [zero] * 3 + [one], [zero] * 3 + [strands, one]
    source = Side(data + place // rates.up * parts, [*planar, apart])
    counts = [one] * 3 + [rates.span * parts, strands]
    copy_transposed(vectors, source, Side(samples, across), counts, X)
    cursor, upcoming = _Cursor(rates, place % rates.up), source.start + apart * count
    share = 2 * apart * count // rates.strand
    for output in loop(0, rates.strand, 2):
        # Strands are read and written side by side, which the processor does not foresee.
        for first in range(0, 2 * count, vectors.line):
            prefetch(out + (output * count + first))
        for offset in loop(0, share, vectors.line):
            prefetch(upcoming + (output // 2 * share + offset))
        offsets = [cursor.advance() for _ in range(2)]
        pairs = [(samples + at * parts * count, phases + tap * parts) for at, tap in offsets]
        for index, total in enumerate(_strand_sums(variant, pairs, rates.taps)):
            (sums + (output * count + index * vectors.lanes)).store(total)
    target, counts = Side(out, [*planar, rates.strand]), [one] * 3 + [rates.strand, strands]
    copy_transposed(vectors, Side(sums, across), target, counts, CHANNEL)


def _as_dots(variant: Terms, rates: Rates, place: Int, arrays: list[Pointer], count: Int) -> None:
    (out, data, phases), cursor, split = arrays, _Cursor(rates, place), count - count % _TOGETHER
    for first, stop, together in ((Int.of(0), split, _TOGETHER), (split, count, 1)):
        for output in loop(first, stop, together):
            offsets = [cursor.advance() for _ in range(together)]
            pairs = [
                (data + at * variant.parts, phases + tap * variant.parts) for at, tap in offsets
            ]
            (out + output).store(_dots(variant, pairs, rates.taps))


@Routine
def resample_run(variant: Terms, rates: Rates, arrays: Words, scratch: Pointer, task: Int) -> None:
    line, start = task // rates.runs, task % rates.runs * rates.run
    offsets = line * rates.outputs + start, line * rates.length * variant.parts, Int.of(0)
    starts = [scratch.like(arrays[index]) + offset for index, offset in enumerate(offsets)]
    count, place = minimum(rates.run, rates.outputs - start), rates.first + start * rates.down
    strands = _STRAND_VECTORS * variant.vectors.lanes
    for is_whole in branches(count.equals(rates.strand * strands)):
        if is_whole:
            _in_strands(variant, rates, place, starts, scratch)
        else:
            _as_dots(variant, rates, place, starts, count)


def polyphase_op(problem: Problem, cpu: Cpu) -> JobOp:
    vectors, params = Vectors.of(cpu, problem.output.dtype), problem.params
    *signals, outputs = problem.output.shape
    up, taps, *pair = problem.inputs["phases"].shape
    lines, length = math.prod(signals), problem.inputs["data"].shape[len(signals)]
    parts, strands = math.prod(pair), _STRAND_VECTORS * vectors.lanes
    strand = round_up(_SHORTEST_STRAND, math.lcm(up, 2))
    span = (params.first % up + (strand - 1) * params.down) // up + taps
    if (span * parts + strand) * strands * vectors.itemsize > cpu.l2:
        strand = span = 0
    run, scratch = strand * strands or _RUN_WITHOUT_STRANDS, ScratchLayout(vectors.itemsize)
    samples, sums = scratch.reserve(span * parts * strands), scratch.reserve(strand * strands)
    sizes = length, outputs, up, params.down, params.first, taps
    rates = Rates(*sizes, run, ceil_div(outputs, run), strand, span, samples, sums)
    per_output = parts * taps / vectors.lanes * _CYCLES_PER_VECTOR + _CYCLES_PER_OUTPUT
    cycles = times(lines * outputs, per_output)
    threads = all_or_one(cycles, problem, cpu)
    task = resample_run.compile(Terms(vectors, parts))
    return JobOp(Job(task, rates, lines * rates.runs, threads, scratch, cycles // threads))
