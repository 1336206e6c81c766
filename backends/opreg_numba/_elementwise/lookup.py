"""A program from one byte to another, as a table of its 256 results."""

from typing import NamedTuple

from opreg_numba._jit.integers import looked_up
from opreg_numba._jit.ir import Int, Pointer, Words, branches, overlapping
from opreg_numba._jit.routine import Routine
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.features import target_features
from opreg_numba._target.types import UINT8, Vectors

_PERMUTED = 64  # bytes


class Lookup(NamedTuple):
    """What the loop is compiled for. Without a permutation of bytes, it takes them one by one."""

    vectors: Vectors
    permutes: bool


def permutes_bytes(cpu: Cpu) -> bool:
    return cpu.vector_bytes == _PERMUTED and "AVX512VBMI" in target_features()


def _one_by_one(table: Pointer, source: Pointer, target: Pointer, length: Int) -> None:
    """The length is at least 4, since a block has at least a vector of floats."""
    for start in overlapping(length, 4):
        for at in range(4):
            (target + start + at).store((table + (source + start + at).byte()).load(1))


@Routine
def look_up(variant: Lookup, output: Int, sources: Words, results: Int, length: Int) -> None:
    """Stand in for `sweep`, with the table in the place of its numbers."""
    table, source, target = (Pointer.at(each, UINT8) for each in (results, sources[0], output))
    for is_short in branches(length < _PERMUTED) if variant.permutes else [True]:
        if is_short:
            _one_by_one(table, source, target, length)
            continue
        quarters = [(table + start).load(_PERMUTED) for start in range(0, 256, _PERMUTED)]
        for offset in overlapping(length, _PERMUTED):
            (target + offset).store(looked_up((source + offset).load(_PERMUTED), quarters))
