"""A coarse map of the outputs that a transform cannot vouch for.

The target is cut into cells of a few positions each. A transform kernel marks cells, and the direct
kernel then computes those again. The map is an array of words: the number of marks, and then one
word for each cell, or for each run of cells if there are very many.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.direct.plan import MARKS, cells_of
from opreg_numba._jit.ir import Flag, Int, Words, only_if
from opreg_numba._jit.records import Size, Table
from opreg_numba._target.sizes import ceil_div


class Grid(NamedTuple):
    """The cells as compiled code reads them.

    Attributes:
        periods: For each axis, the outputs at one position of the direct kernel.
        sizes, pitches: For each axis, a cell's outputs, and the step in its number to the next.
        run: The cells that share a word.
        most: With more marks than this, it is quicker to compute everything again.
    """

    periods: Table
    sizes: Table
    pitches: Table
    run: Size
    words: Size
    most: Size


def grid_of(work: Correlation) -> Grid:
    cells = cells_of(work)
    sizes = [size * axis.period for size, axis in zip(cells.box, work.axes, strict=True)]
    pitches = [math.prod(cells.counts[axis + 1 : 4]) for axis in range(4)]
    run = ceil_div(cells.boxes, MARKS)
    words = ceil_div(cells.boxes, run)
    return Grid((*work.periods,), (*sizes,), (*pitches,), run, 1 + words, words // 3)


def _word(grid: Grid, position: Sequence[Int]) -> Int:
    cell = sum(at // grid.sizes[axis] * grid.pitches[axis] for axis, at in enumerate(position))
    return Int.of(cell // grid.run + 1)


def mark(grid: Grid, doubts: Words, position: Sequence[Int]) -> None:
    """Mark the cell of an output, which is given by its place along the batch, z, y and x."""
    word = _word(grid, position)
    with only_if(doubts[word].equals(0)), only_if(doubts.swap_if(word, 0, 1)):
        doubts.atomic_update("add", 0, 1)


def is_marked(grid: Grid, doubts: Words, position: Sequence[Int]) -> Flag:
    return doubts[_word(grid, position)] > 0


def count(doubts: Words) -> Int:
    return doubts.atomic_load(0)


def is_hopeless(grid: Grid, doubts: Words) -> Flag:
    return count(doubts) > Int.of(grid.most)
