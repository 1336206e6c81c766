"""The generated task and the Op of `Reduce`, of `Softmax`, and of `LayerNorm` and `Normalize`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opreg import Problem
from opreg.axes import Lines
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    loop,
    maximum,
    minimum,
    only_if,
    repeat,
    select,
)
from opreg_numba._jit.records import Output, Size, Source, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import vector_math
from opreg_numba._micro.totals import MAX, MAX_OF_NUMBERS, MIN, SUM
from opreg_numba._reduction.plan import Tiles, arrangement, plan_tiles
from opreg_numba._reduction.tiles import ARRANGEMENTS, Spot, Term, Tile
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout, threads_for
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import times
from opreg_numba._target.types import FLOAT32, FLOAT64, Vectors

_EXTREMES = {"max": MAX, "min": MIN}
_TERMS: dict[str, Callable[[Vector], Vector]] = {"sum_abs": abs}
_TERMS |= dict.fromkeys(("sum_square", "norm"), lambda x: x * x)
# A line whose total overflows is divided by this, and one whose squares vanish is multiplied by it.
# Three quarters of the largest exponent bring either well inside the range, and round nothing.
_RESCALE = {FLOAT32: 2.0**96, FLOAT64: 2.0**768}
# The mean of one part in 8 is within sqrt(7) deviations of the true mean, whatever the data.
_SAMPLE_PARTS, _SMALLEST_SAMPLE = 8, 64


class Variant(NamedTuple):
    """What is known at compile time.

    Attributes:
        kind: That of `Reduce`, "log" for a softmax, or "center" for a normalisation. Or else "".
        by_line, by_position: Which of "gamma" and "beta" have a value for each of those.
        has_eps: Whether a normalisation's `eps` is above 0, so that vanishing squares do no harm.
    """

    vectors: Vectors
    arrangement: str
    kind: str
    by_line: tuple[str, ...] = ()
    by_position: tuple[str, ...] = ()
    has_eps: bool = False


class Work(NamedTuple):
    """One problem.

    Attributes:
        root_of_eps: One float64.
        period: After how many lines gamma and beta repeat.
    """

    tiles: Tiles
    root_of_eps: Table
    period: Size


class Arrays(NamedTuple):
    target: Output
    source: Source
    gamma: Source
    beta: Source


def _tile(variant: Variant, work: Work, arrays: Arrays, memory: Pointer, index: Int) -> Tile:
    kind = ARRANGEMENTS[variant.arrangement]
    return kind(variant.vectors, work.tiles, (arrays.target, arrays.source), memory, index)


def _mean(total: Vector, count: Int) -> Vector:
    return total / total.holding(count)


def _in_range(
    tile: Tile,
    take_totals: Callable[[Pointer], list[Pointer]],
    minds_zero: bool,
    rescale: Callable[[Pointer], None] = lambda _: None,
) -> tuple[Pointer, list[Pointer]]:
    """Return a table of a factor for each line, and the totals of the lines times their factors.

    The factors are 1, unless the first total overflows or, if `minds_zero`, may have vanished. Then
    `rescale` is called, and the totals are taken once more.
    """
    far, is_first = _RESCALE[tile.vectors.element], Variable(Int.of(1))
    factors = tile.tabulate(lambda: Vector.full(1, tile.vectors))

    def factor(total: Vector) -> Vector:
        usual = vector_math.where(total < 1 / far, total.like(far), 1) if minds_zero else 1
        return vector_math.where(abs(total) < math.inf, usual, total.like(1 / far))

    for again in repeat():
        totals = take_totals(factors)
        is_outside = tile.has_any(lambda total: factor(total).compare("!=", 1), totals[0])
        with only_if(is_outside & (is_first.value > 0)):
            tile.write(factors, factor, totals[0])
            rescale(factors)
            again.value, is_first.value = Int.of(1), Int.of(0)
    return factors, totals


@Routine.light
def reduce(variant: Variant, work: Work, arrays: Arrays, memory: Pointer, index: Int) -> None:
    tile, kind = _tile(variant, work, arrays, memory, index), variant.kind
    target, term = arrays.target + tile.first, _TERMS.get(kind, lambda x: x)
    if kind in _EXTREMES:
        tile.write(target, term, *tile.totals(_EXTREMES[kind], lambda at: at.load(tile.source)))
        return

    def sums(factors: Pointer) -> list[Pointer]:
        return tile.totals(SUM, lambda at: term(at.load(tile.source) * at.of_line(factors)))

    def finished(total: Vector, factor: Vector) -> Vector:
        if kind == "mean":
            return _mean(total, work.tiles.length) / factor
        if kind == "norm":
            return vector_math.sqrt(total) / factor
        return total / factor / factor if kind == "sum_square" else total / factor

    factors, totals = _in_range(tile, sums, minds_zero=kind == "norm")
    tile.write(target, finished, *totals, factors)


@Routine.light
def softmax(variant: Variant, work: Work, arrays: Arrays, memory: Pointer, index: Int) -> None:
    """A NaN is left out of the maximum, but reaches its whole line through the sum."""
    tile = _tile(variant, work, arrays, memory, index)
    (maxima,) = tile.totals(MAX_OF_NUMBERS, lambda at: at.load(tile.source))
    peaks = tile.tabulate(lambda x: x, maxima)  # in the data's type
    waits = not variant.vectors.is_narrow  # the powers in the result's place, unless that rounds

    def lowered(at: Spot) -> Vector:
        return at.load(tile.source) - at.of_line(peaks)

    def power(at: Spot) -> Vector:
        value = vector_math.exp_of_negative(lowered(at))
        if waits:
            at.store(tile.target, value)
        return value

    if variant.kind == "log":
        logs = _log_sums(tile, lowered)
        for at in tile.spots():
            at.store(tile.target, lowered(at) - at.of_line(logs))
    else:
        shares = tile.tabulate(lambda total: 1 / total, *tile.totals(SUM, power))
        for at in tile.spots():
            value = at.load(tile.target) if waits else power(at)
            at.store(tile.target, value * at.of_line(shares))


def _log_sums(tile: Tile, lowered: Term) -> Pointer:
    """Tabulate log(sum(exp)). The peaks' ones are counted apart, or would swamp a tiny rest."""

    def rest(at: Spot) -> Vector:
        value = lowered(at)
        return vector_math.where(value >= 0, 0, vector_math.exp_of_negative(value))

    def ones(at: Spot) -> Vector:
        value = lowered(at)
        return vector_math.where(value >= 0, value.like(1), 0)

    def logarithm(small: Vector, count: Vector) -> Vector:
        return vector_math.log1p((count - 1 + small).converted(tile.vectors.element))

    return tile.tabulate(logarithm, *tile.totals(SUM, rest, ones))


def _rough_means(tile: Tile, data: Term) -> Pointer:
    length = tile.plan.length
    sample = minimum(length, maximum(length // _SAMPLE_PARTS, _SMALLEST_SAMPLE))
    (sums,) = tile.totals(SUM, data, stop=sample)
    return tile.tabulate(lambda total: _mean(total, sample * tile.plan.group), sums)


def _repeated(tile: Tile, factors: Pointer, period: Int) -> Pointer:
    """Return the tile's entries of an array that repeats along the lines."""
    table, entry = tile.table(), Variable(tile.first % period)
    for line in loop(tile.count):
        (table + line).store((factors + entry.value).load(1))
        entry.value = select(entry.value + 1 < period, entry.value + 1, 0)
    return table


@Routine.light
def normalize(variant: Variant, work: Work, arrays: Arrays, memory: Pointer, index: Int) -> None:
    """The statistics are those of the distances from a rough mean, so an offset cannot cancel."""
    tile, count = _tile(variant, work, arrays, memory, index), work.tiles.length * work.tiles.group
    address = Variable(Int.of(tile.source))
    origins: list[Pointer] = []

    def distance(at: Spot) -> Vector:
        value = at.load(tile.source.like(address.value))
        return value - at.of_line(*origins) if origins else value

    def sums(_: Pointer) -> list[Pointer]:
        if variant.kind == "center":
            origins.append(_rough_means(tile, distance))
        return tile.totals(SUM, lambda at: distance(at) * distance(at), *[distance] * len(origins))

    def rescale(factors: Pointer) -> None:
        """The scaled lines wait in the result's place, so the other passes need no factor."""
        for at in tile.spots():
            at.store(tile.target, at.load(tile.source) * at.of_line(factors))
        address.value = Int.of(tile.target)

    def inverse_deviation(factor: Vector, squares: Vector, rest: Vector | None = None) -> Vector:
        variance = _mean(squares, count)
        if rest is not None:
            variance = (variance - _mean(rest, count) * _mean(rest, count)).at_least(0)
        least = Pointer.at(work.root_of_eps.address, FLOAT64).broadcast(tile.lanes) * factor
        return 1 / vector_math.sqrt(variance.plus_product(least, least)).at_least(least)

    factors, totals = _in_range(tile, sums, not variant.has_eps, rescale)
    slopes = tile.tabulate(inverse_deviation, factors, *totals)
    if "gamma" in variant.by_line:
        tile.write(slopes, Vector.__mul__, slopes, _repeated(tile, arrays.gamma, work.period))
    rests = tile.tabulate(lambda rest: _mean(rest, count), totals[1]) if origins else None
    shifts = _repeated(tile, arrays.beta, work.period) if "beta" in variant.by_line else None
    for at in tile.spots():
        value = distance(at) if rests is None else distance(at) - at.of_line(rests)
        slope = at.of_line(slopes)
        if "gamma" in variant.by_position:
            value, slope = value * slope, at.of_position(arrays.gamma)
        if "beta" in variant.by_position:
            value = at.of_position(arrays.beta).plus_product(value, slope)
        elif shifts is not None:
            value = at.of_line(shifts).plus_product(value, slope)
        else:
            value *= slope
        at.store(tile.target, value)


def _op(
    routine: Routine, kind: str, lines: Lines | None, problem: Problem, cpu: Cpu, eps: float = 0
) -> JobOp:
    assert lines is not None  # the kernel requires it
    vectors, costs = Vectors.computing(cpu, problem.output.dtype), cpu.costs
    per_vector = costs.copied_vector if routine is reduce else costs.elementwise_vector
    cycles = times(math.prod(lines[:3]), per_vector / vectors.lanes)
    threads = threads_for(cycles, problem, cpu)
    scratch = ScratchLayout(vectors.itemsize)
    tiles = plan_tiles(lines, threads, vectors, cpu, scratch)
    factors = tuple(problem.inputs)[1:]
    by_line, by_position = (factors, ()) if lines.period else ((), factors)
    variant = Variant(vectors, arrangement(lines), kind, by_line, by_position, eps > 0)
    work = Work(tiles, np.array([math.sqrt(eps)]).view(np.int64), lines.period or 1)
    task = routine.compile(variant)
    return JobOp(Job(task, work, tiles.count, threads, scratch, cycles // threads))


def reduction(kind: str, lines: Lines | None, problem: Problem, cpu: Cpu) -> JobOp:
    """Return the Op that makes one number of each line of a problem's data."""
    return _op(reduce, kind, lines, problem, cpu)


def reduce_op(problem: Problem, cpu: Cpu) -> JobOp:
    return reduction(problem.params.kind, Lines.of(problem), problem, cpu)


def softmax_op(problem: Problem, cpu: Cpu) -> JobOp:
    kind = "log" if problem.params.log else ""
    return _op(softmax, kind, Lines.along(problem), problem, cpu)


def normalize_op(problem: Problem, cpu: Cpu) -> JobOp:
    lines = Lines.along(problem) if problem.operator == "LayerNorm" else Lines.of(problem)
    kind = "center" if problem.params.get("center", True) else ""
    return _op(normalize, kind, lines, problem, cpu, problem.params.eps)
