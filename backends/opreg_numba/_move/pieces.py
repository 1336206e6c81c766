"""Chooses how each piece of an `Assemble` is copied: its mover, its axes' order and its tile."""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from opreg.sizes import exceeds, largest, sizes_in, smallest
from opreg_numba._runtime.boxes import balanced
from opreg_numba._target.sizes import round_up

MAX_SHUFFLED = 4  # the widest step, and the most rows, that are shuffled in registers
_MIN_TRANSPOSED = 4
_SHORT_LOOP = 8
_MIN_TILE = 256  # elements, below which a call of a mover costs more than its work
_TILE_SIDE = 32  # more rows than this evict each other where their stride is a power of two


class Axis(NamedTuple):
    """One loop of a copy, with its strides in the source and in the target."""

    size: int
    source: int
    target: int


class Box(NamedTuple):
    """A piece in its simplest form, with the axes from the target's outermost to its innermost.

    Attributes:
        end: The last element of the target that it writes.
    """

    number: int
    source: int
    target: int
    end: int
    elements: int
    axes: list[Axis]


class Nest(NamedTuple):
    """How a box is copied.

    Attributes:
        mover: One of the patterns in `movers`.
        factor: The constant that this mover is compiled for.
        axes: The mover's columns, rows and planes, and then the loops around it.
        tile: How many columns, rows and planes one call of the mover takes.
    """

    mover: str
    factor: int
    axes: list[Axis]
    tile: list[int]


_UNIT = Axis(1, 0, 0)


def box_of(piece: Any, parts: int) -> Box:
    """Sort and merge the axes of a piece, each of whose items takes `parts` elements."""
    number, sizes, source, source_strides, target, target_strides = piece
    found = [(parts, 1, 1)] if parts > 1 else []
    for size, source_stride, target_stride in zip(
        sizes, source_strides, target_strides, strict=True
    ):
        if size > 1:
            sign = parts
            if target_stride < 0:
                source += (size - 1) * source_stride
                target += (size - 1) * target_stride
                sign = -parts
            found.append((size, source_stride * sign, target_stride * sign))
    found.sort(key=itemgetter(2), reverse=True)
    axes: list[Axis] = []
    end = target * parts
    for size, source_stride, target_stride in found:
        end += (size - 1) * target_stride
        if axes and axes[-1][1:] == (size * source_stride, size * target_stride):
            axes[-1] = Axis(size * axes[-1].size, source_stride, target_stride)
        else:
            axes.append(Axis(size, source_stride, target_stride))
    return Box(number, source * parts, target * parts, end, math.prod(sizes) * parts, axes)


def interleaved(boxes: list[Box]) -> Iterator[list[Box]]:
    """Group the boxes that share a stretch of the target, such as those of a channels-last join."""
    group: list[Box] = []
    end = -1
    for box in sorted(boxes, key=itemgetter(2)):
        if group and box.target > end:
            yield group
            group = []
        group.append(box)
        end = largest(end, box.end)
    if group:
        yield group


def _is_shuffled(factor: int) -> bool:
    """Each factor has its own code, which an open size would have to wait for."""
    return not sizes_in(factor) and -1 <= factor <= MAX_SHUFFLED


def _take_mover(axes: list[Axis]) -> tuple[str, int, Axis, Axis]:
    """Return a mover, its factor, its columns and its rows, and remove those two from `axes`."""
    last = axes.pop()
    if last.target == 1 and last.source == 1:
        return "runs", 0, last, axes.pop()
    if last.target == 1 and _is_shuffled(last.size) and axes[-1][1:] == (1, last.size):
        return "interleave", last.size, axes.pop(), last
    # Where another axis runs along the source, both go in one tile, so each line is read once.
    along = next((place for place, axis in enumerate(axes) if abs(axis.source) == 1), -1)
    other = axes.pop(along if abs(last.source) > 1 else -1)
    if last.target == 1 and _is_shuffled(last.source):
        return "pick", last.source, last, other
    if last.target == other.source == 1 and min(last.size, other.size) >= _MIN_TRANSPOSED:
        # The columns run along the planes, on whichever side the planes lie further apart.
        is_source_planar = abs(last.source) >= other.target
        return (
            ("from_planes", 0, other, last) if is_source_planar else ("to_planes", 0, last, other)
        )
    if last.size < min(_SHORT_LOOP, other.size):
        return "elements", 0, other, last
    return "elements", 0, last, other


def _part(size: int, limit: int, multiple: int = 1) -> Any:
    """Cut an axis into nearly equal parts of about `limit`, and return their size."""
    return smallest(round_up(balanced(size, limit), multiple), size)


def nest_of(box: Box, budget: int, line: int) -> Nest:
    """Plan a box in tiles of about `budget` elements, of which `line` fill a cache line."""
    axes, budget = [_UNIT, _UNIT, _UNIT, *box.axes], largest(budget, _MIN_TILE)
    mover, factor, columns, rows = _take_mover(axes)
    is_crossed = abs(rows.source) < abs(columns.source) or rows.target < columns.target
    side = _part(rows.size, _TILE_SIDE, line) if is_crossed and rows.source else 1
    width = _part(columns.size, budget // (rows.size if mover == "interleave" else side), line)
    height = rows.size if mover == "interleave" else side
    if mover != "interleave":  # if whole rows fit, more of them do
        taller = _part(rows.size, largest(budget // width, side), line if side > 1 else 1)
        height += (taller - height) * exceeds(width + 1, columns.size)
    has_choice = sum(axis is not _UNIT for axis in axes) > 1
    is_small = has_choice and axes[-1].size * rows.size * columns.size < _MIN_TILE
    planes = axes.pop(axes.index(max(axes)) if is_small else -1)
    depth = _part(planes.size, budget // (width * height))
    return Nest(mover, factor, [columns, rows, planes, *axes], [width, height, depth])
