"""`_Polyphase`, in runs of outputs.

A whole run is cut into strands that begin on the same phase. They are transposed so that each has
one lane, and every weight then serves a few vectors of outputs. What is left at the end of a line
is computed as dot products, with the vectors along the taps.
"""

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
    loop,
    minimum,
    select,
)
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import CHANNEL, Side, X, copy_transposed
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import Vectors

_TOGETHER = 4  # outputs, whose sums hide each other's latency
_STRAND_VECTORS, _SHORTEST_STRAND = 4, 96
_RUN_WITHOUT_STRANDS = 4096
_CYCLES_PER_VECTOR, _CYCLES_PER_OUTPUT = 1.2, 2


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
    while len(sums) > 1 or sums[0].lanes > count:
        pairs = list(zip(sums[::2], sums[1::2], strict=False)) or [(sums[0], sums[0])]
        lanes = range(sums[0].lanes * min(len(sums), 2))
        sums = [a.shuffled(lanes[::2], b) + a.shuffled(lanes[1::2], b) for a, b in pairs]
    return sums[0]


def _dots(vectors: Vectors, pairs: list[tuple[Pointer, Pointer]], taps: Int) -> Vector:
    lanes = vectors.lanes
    whole = (taps - 1) // lanes * lanes
    rest = Mask.first(taps - whole, lanes)  # a NaN just beyond the window must not be read
    sums = [
        Variable((x + whole).load(lanes, rest) * (h + whole).load(lanes, rest)) for x, h in pairs
    ]
    for tap in loop(0, whole, lanes):
        for total, (x, h) in zip(sums, pairs, strict=True):
            total.value = total.value.plus_product((x + tap).load(lanes), (h + tap).load(lanes))
    return _totals([total.value for total in sums])


def _in_strands(
    vectors: Vectors, rates: Rates, place: Int, arrays: list[Pointer], scratch: Pointer
) -> None:
    (out, data, phases), lanes = arrays, vectors.lanes
    samples, sums = scratch + rates.samples, scratch + rates.sums
    strands, zero, one = Int.of(_STRAND_VECTORS * lanes), Int.of(0), Int.of(1)
    planar, across = [zero] * 3 + [one], [zero] * 3 + [strands, one]
    source = Side(data + place // rates.up, [*planar, rates.strand // rates.up * rates.down])
    copy_transposed(vectors, source, Side(samples, across), [one] * 3 + [rates.span, strands], X)
    cursor = _Cursor(rates, place % rates.up)
    for output in loop(rates.strand):
        sample, weights = cursor.advance()
        totals = [Variable(Vector.full(0, vectors)) for _ in range(_STRAND_VECTORS)]
        for tap in loop(rates.taps):
            weight = (phases + (weights + tap)).broadcast(lanes)
            for index, total in enumerate(totals):
                values = (samples + ((sample + tap) * strands + index * lanes)).load(lanes)
                total.value = total.value.plus_product(values, weight)
        for index, total in enumerate(totals):
            (sums + (output * strands + index * lanes)).store(total.value)
    target, counts = Side(out, [*planar, rates.strand]), [one] * 3 + [rates.strand, strands]
    copy_transposed(vectors, Side(sums, across), target, counts, CHANNEL)


def _as_dots(vectors: Vectors, rates: Rates, place: Int, arrays: list[Pointer], count: Int) -> None:
    (out, data, phases), cursor, split = arrays, _Cursor(rates, place), count - count % _TOGETHER
    for first, stop, together in ((Int.of(0), split, _TOGETHER), (split, count, 1)):
        for output in loop(first, stop, together):
            offsets = [cursor.advance() for _ in range(together)]
            pairs = [(data + sample, phases + weights) for sample, weights in offsets]
            (out + output).store(_dots(vectors, pairs, rates.taps))


@Routine
def resample_run(
    vectors: Vectors, rates: Rates, arrays: Words, scratch: Pointer, task: Int
) -> None:
    line, start = task // rates.runs, task % rates.runs * rates.run
    offsets = line * rates.outputs + start, line * rates.length, Int.of(0)
    starts = [scratch.like(arrays[index]) + offset for index, offset in enumerate(offsets)]
    count, place = minimum(rates.run, rates.outputs - start), rates.first + start * rates.down
    for is_whole in branches(count.equals(rates.strand * (_STRAND_VECTORS * vectors.lanes))):
        if is_whole:
            _in_strands(vectors, rates, place, starts, scratch)
        else:
            _as_dots(vectors, rates, place, starts, count)


class Polyphase(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        vectors, params = Vectors.of(cpu, problem.output.dtype), problem.params
        (lines, length), (up, taps) = (spec.shape for spec in problem.inputs.values())
        outputs, strands = problem.output.shape[1], _STRAND_VECTORS * vectors.lanes
        strand = round_up(_SHORTEST_STRAND, up)
        span = (params.first % up + (strand - 1) * params.down) // up + taps
        if (span + strand) * strands * vectors.itemsize > cpu.l2:
            strand = span = 0
        run, scratch = strand * strands or _RUN_WITHOUT_STRANDS, ScratchLayout(vectors.itemsize)
        runs, buffers = (
            ceil_div(outputs, run),
            [scratch.reserve(n * strands) for n in (span, strand)],
        )
        sizes = length, outputs, up, params.down, params.first, taps
        rates = Rates(*sizes, run, runs, strand, span, buffers[0], buffers[1])
        cycles = lines * outputs * (taps / vectors.lanes * _CYCLES_PER_VECTOR + _CYCLES_PER_OUTPUT)
        threads = problem.num_threads if cycles > cpu.costs.hand_off else 1
        task = resample_run.compile(vectors)
        self.adopt(Job(task, rates, 3, lines * runs, threads, scratch.nbytes, cycles / threads))
