"""The inner loops of `Resample`: each row of the target from a few rows of the source."""

from typing import NamedTuple

from opreg_numba._jit.ir import (
    Index,
    Int,
    Variable,
    Vector,
    loop,
    maximum,
    minimum,
    overlapping,
    select,
)
from opreg_numba._jit.records import Output, Source, Table, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import widths
from opreg_numba._target.types import Vectors

UNROLLED_TAPS = (2, 4)  # linear and cubic


class Blend(NamedTuple):
    """A variant of `blend`.

    Attributes:
        taps: One of `UNROLLED_TAPS`, 0 to copy rows without weights, or None for any number.
    """

    vectors: Vectors
    taps: int | None


@Routine
def blend(
    variant: Blend,
    source: Source,
    target: Output,
    indices: Table,
    weights: Weights,
    taps: Int,
    length: Int,
    rows: Int,
    run: Int,
    stride: Int,
) -> None:
    """Write `run` elements of each of `rows` rows. On both sides, rows lie `stride` apart."""

    def row_of(entry: Index) -> Source:
        index = indices[entry]
        position = select(index < 0, index + length, index)
        return source + minimum(maximum(position, 0), length - 1) * stride

    for width in widths(variant.vectors.lanes, run):
        for row in loop(rows):
            first = row * taps
            readers = [row_of(first + tap) for tap in range(variant.taps or 1)]
            factors = [
                (weights + (first + tap)).broadcast(width)
                for tap in range(1 if variant.taps is None else variant.taps)
            ]
            for at in overlapping(run, width):
                values = [(reader + at).load(width) for reader in readers]
                total: Variable[Vector] = Variable(values[0] * factors[0] if factors else values[0])
                for value, factor in zip(values[1:], factors[1:], strict=True):
                    total.value = total.value.plus_product(value, factor)
                for entry in loop(first + 1, first + taps) if variant.taps is None else ():
                    value = (row_of(entry) + at).load(width)
                    total.value = total.value.plus_product(
                        value, (weights + entry).broadcast(width)
                    )
                (target + (row * stride + at)).store(total.value)
