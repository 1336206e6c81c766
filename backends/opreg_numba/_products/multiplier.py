"""Multiplies blocks of matrices, through staged panels or, for a few rows, where they lie."""

from typing import NamedTuple

from opreg import Problem
from opreg_numba._jit.ir import Flag, Index, Int, Pointer, branches, call, only_if
from opreg_numba._jit.records import Code
from opreg_numba._micro.gather_tile import TileVariant
from opreg_numba._products.in_place import multiply_in_place
from opreg_numba._products.matrix import Matrix
from opreg_numba._products.panels import multiply_panels, stage
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.types import Vectors

FEW_ROWS = 5  # more repay staging


class Multiplier(NamedTuple):
    stage: Code
    on_panels: Code
    in_place: Code


def tile_for(problem: Problem, cpu: Cpu) -> TileVariant:
    return TileVariant(Vectors.computing(cpu, problem.output.dtype), *cpu.gather_tiles[0])


def multiplier_of(tile: TileVariant) -> Multiplier:
    """The right factor has the type of the source, and the other matrices that of the sums."""
    on_panels = multiply_panels.compile(tile._replace(vectors=tile.vectors.wide))
    return Multiplier(stage.compile(tile), on_panels, multiply_in_place.compile(tile.vectors))


class Factor:
    """Emits the products with one block of a right factor, which it first stages if told to.

    The two ways round differently, so `is_staged` must not depend on how tasks share the rows.
    """

    def __init__(
        self, code: Multiplier, b: Matrix, depth: Int, columns: Int, is_staged: Flag, room: Pointer
    ) -> None:
        self._code, self._b, self._is_staged, self._panels = code, b.passed(), is_staged, room
        self._depth = depth
        with only_if(is_staged):
            call(code.stage, room, self._b, depth, columns)

    def multiply(
        self, c: Matrix, a: Matrix, rows: Int, depth: Int, columns: Int, adds: Index
    ) -> None:
        """Set `c` to `a` times the block's first terms and columns, or add that if `adds` > 0."""
        code, pair, sizes = self._code, (c.passed(), a.passed()), (rows, depth, columns)
        for is_staged in branches(self._is_staged):
            if is_staged:
                call(code.on_panels, *pair, self._panels, *sizes, self._depth, adds)
            else:
                call(code.in_place, *pair, self._b, *sizes, adds)
