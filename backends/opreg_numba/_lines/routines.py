"""The generated tasks, one for each operator."""

from collections.abc import Callable
from typing import NamedTuple

from opreg_numba._jit.ir import Int, Pointer, Variable, Vector, loop, maximum, minimum, select
from opreg_numba._jit.records import Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._lines.plan import Tiles
from opreg_numba._lines.tiles import ARRANGEMENTS, Spot, Term, Tile
from opreg_numba._micro import vector_math
from opreg_numba._micro.totals import MAX, MAX_OF_NUMBERS, MIN, PRODUCT, SUM
from opreg_numba._target.types import FLOAT64, Vectors

_TOTALS = {"max": MAX, "min": MIN, "prod": PRODUCT}
_TERMS: dict[str, Callable[[Vector], Vector]] = {"sum_abs": abs, "sum_square": lambda x: x * x}
# The mean of one part in 8 is within sqrt(7) deviations of the true mean, whatever the data.
_SAMPLE_PARTS, _SMALLEST_SAMPLE = 8, 64


class Variant(NamedTuple):
    """What is known at compile time.

    Attributes:
        kind: That of `_Reduce`, "log" for a softmax, or "center" for a normalisation. Or else "".
        by_line, by_position: Which of "scale" and "shift" have a value for each of those.
    """

    vectors: Vectors
    arrangement: str
    kind: str
    by_line: tuple[str, ...] = ()
    by_position: tuple[str, ...] = ()


class Work(NamedTuple):
    """One problem.

    Attributes:
        eps: One float64.
        period: After how many lines a scale or a shift repeats.
    """

    tiles: Tiles
    eps: Table
    period: Size


class Arrays(NamedTuple):
    target: Pointer
    source: Pointer
    scale: Pointer
    shift: Pointer


def _tile(variant: Variant, work: Work, arrays: Arrays, memory: Pointer, index: Int) -> Tile:
    kind = ARRANGEMENTS[variant.arrangement]
    return kind(variant.vectors, work.tiles, (arrays.target, arrays.source), memory, index)


def _mean(total: Vector, count: Int) -> Vector:
    return total / total.holding(count)


@Routine
def reduce(variant: Variant, work: Work, arrays: Arrays, memory: Pointer, index: Int) -> None:
    tile, term = _tile(variant, work, arrays, memory, index), _TERMS.get(variant.kind, lambda x: x)
    (totals,) = tile.totals(_TOTALS.get(variant.kind, SUM), lambda at: term(at.load(tile.source)))

    def finished(total: Vector) -> Vector:
        return _mean(total, work.tiles.length) if variant.kind == "mean" else total

    tile.write(arrays.target + tile.first, finished, totals)


@Routine
def softmax(variant: Variant, work: Work, arrays: Arrays, memory: Pointer, index: Int) -> None:
    """A NaN is left out of the maximum, but reaches its whole line through the sum."""
    tile = _tile(variant, work, arrays, memory, index)
    peaks = tile.tabulate(
        lambda x: x, *tile.totals(MAX_OF_NUMBERS, lambda at: at.load(tile.source))
    )

    def lowered(at: Spot) -> Vector:
        return at.load(tile.source) - at.of_line(peaks)

    def power(at: Spot) -> Vector:
        value = vector_math.exp_of_negative(lowered(at))
        at.store(tile.target, value)
        return value

    if variant.kind == "log":
        logs = _log_sums(tile, lowered)
        for at in tile.spots():
            at.store(tile.target, lowered(at) - at.of_line(logs))
    else:
        shares = tile.tabulate(lambda total: 1 / total, *tile.totals(SUM, power))
        for at in tile.spots():
            at.store(tile.target, at.load(tile.target) * at.of_line(shares))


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


def _rough_means(tile: Tile) -> Pointer:
    length = tile.plan.length
    sample = minimum(length, maximum(length // _SAMPLE_PARTS, _SMALLEST_SAMPLE))
    (sums,) = tile.totals(SUM, lambda at: at.load(tile.source), stop=sample)
    return tile.tabulate(lambda total: _mean(total, sample * tile.plan.group), sums)


def _repeated(tile: Tile, factors: Pointer, period: Int) -> Pointer:
    """Return the tile's entries of an array that repeats along the lines."""
    table, entry = tile.table(), Variable(tile.first % period)
    for line in loop(tile.count):
        (table + line).store((factors + entry.value).load(1))
        entry.value = select(entry.value + 1 < period, entry.value + 1, 0)
    return table


@Routine
def normalize(variant: Variant, work: Work, arrays: Arrays, memory: Pointer, index: Int) -> None:
    """The statistics are those of the distances from a rough mean, so an offset cannot cancel."""
    tile, count = _tile(variant, work, arrays, memory, index), work.tiles.length * work.tiles.group
    origins = _rough_means(tile) if variant.kind == "center" else None

    def distance(at: Spot) -> Vector:
        return (
            at.load(tile.source) if origins is None else at.load(tile.source) - at.of_line(origins)
        )

    def inverse_deviation(squares: Vector, distances: Vector | None = None) -> Vector:
        variance = _mean(squares, count)
        if distances is not None:
            variance = (variance - _mean(distances, count) * _mean(distances, count)).at_least(0)
        variance += Pointer.at(work.eps.address, FLOAT64).broadcast(tile.lanes)
        return 1 / vector_math.sqrt(variance)

    terms = [lambda at: distance(at) * distance(at)] + [distance] * (origins is not None)
    sums = tile.totals(SUM, *terms)
    slopes = tile.tabulate(inverse_deviation, *sums)
    if "scale" in variant.by_line:
        tile.write(slopes, Vector.__mul__, slopes, _repeated(tile, arrays.scale, work.period))
    offsets = None
    if origins is not None:
        offsets = tile.tabulate(lambda slope, rest: -slope * _mean(rest, count), slopes, sums[1])
    shifts = _repeated(tile, arrays.shift, work.period) if "shift" in variant.by_line else None
    for at in tile.spots():
        if offsets is None:
            value = distance(at) * at.of_line(slopes)
        else:
            value = at.of_line(offsets).plus_product(distance(at), at.of_line(slopes))
        if shifts is not None:
            value += at.of_line(shifts)
        if "scale" in variant.by_position:
            value *= at.of_position(arrays.scale)
        if "shift" in variant.by_position:
            value += at.of_position(arrays.shift)
        at.store(tile.target, value)
