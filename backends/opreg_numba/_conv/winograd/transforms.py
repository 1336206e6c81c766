"""The compiled transforms of tiles, which take a vector of channels at a time."""

import functools
import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from opreg_numba._conv.winograd.judging import Evidence, Witness
from opreg_numba._conv.winograd.matrices import Matrix
from opreg_numba._conv.winograd.passes import passes
from opreg_numba._conv.winograd.places import Place, start_of, values_of
from opreg_numba._jit.ir import (
    Index,
    Int,
    Pointer,
    Variable,
    Vector,
    Word,
    Words,
    call,
    either,
    loop,
    only_if,
)
from opreg_numba._jit.records import NO_RECORDS, Code, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Activation, finish, lanewise_bias
from opreg_numba._micro.splitting import store_in_line
from opreg_numba._target.types import Vectors


class Role(Enum):
    """What a transform does beside storing its results."""

    PLAIN = auto()
    MEASURED = auto()  # stores each channel's largest magnitude, as one more value
    SPLIT = auto()  # the same, and stores the results as lines for the matrix tile
    FINAL = auto()  # proves positions, and ends in the epilogue
    FINAL_BY_CLASS = auto()  # the same, where runs of filters stand for different positions

    @property
    def measures(self) -> bool:
        return self in (Role.MEASURED, Role.SPLIT)


class Parts(NamedTuple):
    """Each vector of the source is put together from `number` places, `lanes` from each."""

    number: int = 1
    lanes: int = 0


_WHOLE = Parts()


class _Variant(NamedTuple):
    """One matrix for each axis that is transformed."""

    vectors: Vectors
    matrices: tuple[Matrix, ...]
    role: Role
    parts: Parts


class Transform(NamedTuple):
    """`parts` says how far each of a vector's `Parts` lies from the first."""

    code: Code
    source: Place
    target: Place
    activation: Activation = NO_RECORDS
    parts: Table = NO_RECORDS


def apply(
    where: Transform,
    source: Pointer,
    target: Pointer,
    tiles: Index,
    channels: Index,
    bias: Word = 0,
    addend: Word = 0,
    evidence: Words | int = 0,
    memory: Word = 0,
) -> None:
    """Emit a call of a compiled transform."""
    call(where.code, where, source, target, tiles, channels, bias, addend, evidence, memory)


def compiled(
    vectors: Vectors, matrices: Iterable[Matrix], role: Role = Role.PLAIN, parts: Parts = _WHOLE
) -> int:
    kept = tuple(matrix for matrix in matrices if matrix != ((1.0,),)) or (((1.0,),),)
    return _transform.compile(_Variant(vectors, kept, role, parts))


@Routine.light
def _transform(
    variant: _Variant,
    where: Transform,
    source: Pointer,
    target: Pointer,
    tiles: Int,
    channels: Int,
    bias: Pointer,
    addend: Pointer,
    evidence: Evidence,
    memory: Pointer,
) -> None:
    vectors, role, zero = variant.vectors, variant.role, Vector.full(0, variant.vectors)
    is_final = role in (Role.FINAL, Role.FINAL_BY_CLASS)
    for tile in loop(tiles):
        reader = source + start_of(where.source, tile, memory)
        corner = start_of(where.target, tile, memory)
        inputs = values_of(where.source, tile, memory) if role.measures else where.source.values
        outputs = values_of(where.target, tile, memory) if is_final else where.target.values
        witness = is_final and Witness(vectors, evidence, tile, role == Role.FINAL_BY_CLASS)
        for channel in loop(0, channels, vectors.lanes):
            reading, writing = (reader + channel).pinned(), (target + (corner + channel)).pinned()
            peak = Variable(zero)
            if witness:
                witness.start_vector()
            load = functools.partial(_load, variant, where, inputs, reading, peak)
            for indices, values in passes(vectors, variant.matrices, load):
                places = functools.partial(_places, outputs, indices)
                if witness:
                    witness.see(indices, channel, values)
                    sums = list(map(Variable, values))
                    biases = lanewise_bias(vectors, bias, channel)
                    with only_if(addend.is_present()):
                        for index, total in zip(indices, sums, strict=True):
                            added = either(
                                outputs[index].equals(where.target.values[index]), addend, target
                            )
                            total.value += (added + (corner + channel + outputs[index])).load(
                                vectors.lanes
                            )
                    finish(vectors, sums, writing, places, where.activation, biases)
                    continue
                for place, value in zip(places(writing), values, strict=True):
                    if role == Role.SPLIT:
                        store_in_line(value, place, channel)
                    else:
                        place.store(value)
            if role.measures:
                last: Int = where.target.values[math.prod(map(len, variant.matrices))]
                (writing + last).store(peak.value)


def _load(
    variant: _Variant,
    where: Transform,
    inputs: Words,
    start: Pointer,
    peak: Variable[Vector],
    index: Index,
) -> Vector:
    offset = inputs[index]
    lanes = variant.vectors.lanes
    value = (start + offset).load(lanes)
    for part in range(1, variant.parts.number):
        first = part * variant.parts.lanes
        other = (start + (where.parts[part] - first) + offset).load(lanes)
        value = value.shuffled([*range(first), *range(lanes + first, 2 * lanes)], other)
    if variant.role.measures:
        peak.value = peak.value.peak_with(value)
    return value


def _places(outputs: Words, indices: Sequence[Index], start: Pointer) -> Iterable[Pointer]:
    return (start + outputs[index] for index in indices)
