"""Divides a problem into tasks. A box is the block of output positions that one task computes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from opreg.sizes import largest
from opreg_numba._target.sizes import ceil_div


class Split(NamedTuple):
    """A task takes one box of positions, some groups, and some of each group's filter panels.

    Attributes:
        extents: The problem's size along the batch, z, y, x, the groups and the panels.
        sizes: One task's size along each of those.
    """

    extents: tuple[int, ...]
    sizes: tuple[int, ...]

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.extents, self.sizes))

    @property
    def box(self) -> tuple[int, ...]:
        return self.sizes[:4]

    @property
    def boxes(self) -> int:
        return math.prod(map(ceil_div, self.extents[:4], self.sizes))

    @property
    def tasks(self) -> int:
        return math.prod(map(ceil_div, self.extents, self.sizes))


def balanced(extent: int, most: int) -> int:
    """Return the size of near-equal parts of at most `most`: 100 in parts of up to 64 gives 50."""
    if type(extent) is int and (extent <= 1 or (type(most) is int and most >= extent)):
        return extent
    return ceil_div(extent, ceil_div(extent, largest(most, 1)))


def run_box(extents: Sequence[int], volume: int) -> tuple[int, ...]:
    """Return a box of about this volume that is a run of consecutive positions.

    On a 56x56 image a volume of 12 gives a part of one row, and 192 gives three whole rows. Such a
    box can only be cut short at its end, so at an edge nothing is computed in vain.
    """
    box = []
    for extent in reversed(extents):
        box.append(balanced(extent, volume))
        volume = volume // extent
    return tuple(reversed(box))


def run_boxes(
    extents: Sequence[int], volumes: Iterable[int], threads: int
) -> list[tuple[int, ...]]:
    """List such boxes of these volumes, and one that gives each thread a box."""
    volumes = (*volumes, min(max(volumes), ceil_div(math.prod(extents), threads)))
    return list(dict.fromkeys([run_box(extents, volume) for volume in volumes]))


def shares(
    groups: int, panels: int, boxes: int, threads: int, chunks: Iterable[int]
) -> Iterator[tuple[int, int]]:
    """Yield the (groups, panels) of one task: a chunk of whole groups, or a part of one group."""
    for chunk in dict.fromkeys(balanced(groups, chunk) for chunk in chunks):
        yield chunk, panels
    if panels > 1 and boxes * groups % threads and boxes * groups < 8 * threads:
        yield 1, ceil_div(panels, threads // math.gcd(boxes * groups, threads))
