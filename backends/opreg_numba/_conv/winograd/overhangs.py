"""Orders a box's tiles in the spectra, so that those that need a product lie together.

Along an axis, a tile's last product goes only into its last output. So a tile that overhangs the
target does without it: a 7x7 image in tiles of 2x2 takes 225 products in place of 256.
"""

from collections.abc import Iterator
from typing import NamedTuple

from opreg_numba._conv.winograd.axes import Tiles
from opreg_numba._conv.winograd.edges import Along, each_tile, ends_inside, phases_along
from opreg_numba._conv.winograd.plan import TiledPlan
from opreg_numba._jit.ir import Int, Pointer, Variable, Words, loop, only_if, select
from opreg_numba._jit.records import Size, Table
from opreg_numba._runtime.job import ScratchLayout

# The tiles lie in this order, by the axes along which they overhang.
_ALONG_X, _NOWHERE, _ALONG_Y, _BOTH = range(4)
# For a product that is, or is not, the last along y and along x: the tiles that need it.
_NEEDED_BY = {
    (False, False): (_ALONG_X, _BOTH),
    (False, True): (_NOWHERE, _ALONG_Y),
    (True, False): (_ALONG_X, _NOWHERE),
    (True, True): (_NOWHERE, _NOWHERE),
}


class Overhangs(NamedTuple):
    """`axes` are the target's, in its first phase. `order` is where each tile's rank lies."""

    axes: list[Along]
    product_counts: Table
    order: Size


class Run(NamedTuple):
    """The next so many products, and the ranks of the tiles that need them."""

    products: Int
    first: Int
    stop: Int


def each_run(runs: Words) -> Iterator[Run]:
    size = len(Run._fields)
    for start in loop(0, len(_NEEDED_BY) * size, size):
        yield Run(*(runs[start + field] for field in range(size)))


def products_by_run(tiles: Tiles) -> list[list[int]]:
    """List the products of all the target's phases, in the order in which they are computed."""
    height, width = tiles.sides[2:]
    runs: dict[tuple[bool, bool], list[int]] = {kind: [] for kind in _NEEDED_BY}
    for product in range(tiles.target_phases * tiles.products):
        runs[product // width % height == height - 1, product % width == width - 1].append(product)
    return list(runs.values())


def overhangs_of(plan: TiledPlan, tiles: int, layout: ScratchLayout) -> Overhangs:
    sizes = zip(plan.tiles, plan.work.target.sizes, plan.split.box, strict=True)
    return Overhangs(
        axes=[next(phases_along(*axis, is_source=False)) for axis in sizes],
        product_counts=tuple(map(len, products_by_run(plan.tiles))),
        order=layout.reserve(tiles * 8 // plan.work.vectors.itemsize),
    )


def order_tiles(overhangs: Overhangs, box: Words, count: Int, memory: Pointer) -> Words:
    """Emit the ranking of a box's first `count` tiles, and return its runs."""
    axes, order = [overhangs.axes[number] for number in range(4)], Words(memory + overhangs.order)
    tile, bounds = Variable(Int.of(0)), Words.on_stack([0] * (_BOTH + 2))
    for starts in each_tile(axes, box):
        with only_if(tile.value < count):
            fits_y, fits_x = (ends_inside(axes[number], starts[number]) for number in (2, 3))
            sort = select(
                fits_y, select(fits_x, _NOWHERE, _ALONG_X), select(fits_x, _ALONG_Y, _BOTH)
            )
            order[tile.value] = sort
            bounds[sort + 1] += 1
        tile.value += 1
    for before in range(_BOTH + 1):
        bounds[before + 1] += bounds[before]
    runs = [
        Run(overhangs.product_counts[number], bounds[first], bounds[last + 1])
        for number, (first, last) in enumerate(_NEEDED_BY.values())
    ]
    for index in loop(count):
        sort = order[index]
        order[index] = bounds[sort]
        bounds[sort] += 1
    return Words.on_stack([field for run in runs for field in run])
