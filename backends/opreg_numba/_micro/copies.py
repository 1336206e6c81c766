"""Copies a box between two strided layouts, transposing in registers where they differ.

Nothing outside the box is read or written: the last vector of a run overlaps the one before it,
and a run that is shorter than a vector takes narrower ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opreg_numba._jit.ir import (
    Index,
    Int,
    Pointer,
    Stride,
    Vector,
    joined,
    loop,
    minimum,
    mixed,
    only_if,
    overlapping,
    prefetch,
    select,
)
from opreg_numba._target.types import Vectors

BATCH, Z, Y, X, CHANNEL = range(5)
_UNROLLED_PIXELS = 4


class Side(NamedTuple):
    """One end of a copy, with its strides along the batch, z, y, x and the channels."""

    start: Pointer
    strides: list[Int]

    def at(self, indices: dict[int, Int]) -> Pointer:
        offset: Index = sum(index * self.strides[axis] for axis, index in indices.items())
        return self.start + offset

    def contiguous(self, axis: int) -> "Side":
        """Tell the compiler that the stride on an axis is 1."""
        return Side(self.start, [*self.strides[:axis], Int.of(1), *self.strides[axis + 1 :]])


def nest(
    counts: Sequence[Int], axes: Sequence[int], steps: Mapping[int, int] = {}
) -> Iterator[dict[int, Int]]:
    """Emit nested loops. An axis that has a step ends on a step that overlaps the one before."""

    def loops(axes: Sequence[int]) -> Iterator[dict[int, Int]]:
        if not axes:
            yield {}
            return
        for index in overlapping(counts[axes[0]], steps.get(axes[0], 1), may_be_empty=False):
            for inner in loops(axes[1:]):
                yield {axes[0]: index, **inner}

    # One test for all. To hoist one for each loop doubles the optimiser's time.
    is_filled = Int.of(0).equals(0)
    for axis in axes:
        is_filled &= counts[axis] > 0
    with only_if(is_filled):
        yield from loops(axes)


def with_rows_joined(counts: list[Int], one: Side, other: Side) -> list[Int]:
    """Count all rows as one, if they lie end to end on both sides. Short ones fill no vector."""
    first, second = (side.strides[Y].equals(counts[X] * side.strides[X]) for side in (one, other))
    rows = select(first & second, counts[Y], 1)
    return [*counts[:Y], select(first & second, 1, counts[Y]), counts[X] * rows, counts[CHANNEL]]


def fill(start: Pointer, count: Index, value: Vector) -> None:
    """Store whole vectors, so up to a vector more than `count`."""
    for first in loop(0, count, value.lanes):
        (start + first).store(value)


def widths(widest: int, run: Int) -> Iterator[int]:
    """Emit one branch for each vector width, taken when it is the widest that fits the run."""
    width = widest
    while width:
        with only_if((run >= width) if width == widest else (run >= width) & (run < 2 * width)):
            yield width
        width //= 2


def disjoint_vectors(lanes: int, run: Int) -> Iterator[tuple[Int, int]]:
    """Emit loops that cover a run once, as adding to it must. Yield each offset and width."""
    done = Int.of(0)
    for width in sorted({lanes, min(lanes, 4), 1}, reverse=True):
        stop = run // width * width
        for offset in loop(done, stop, width):
            yield offset, width
        done = stop


def copy_runs(vectors: Vectors, source: Side, target: Side, counts: list[Int], along: int) -> None:
    """Copy between layouts that are both contiguous along x, or both along the channels."""
    outer = [BATCH, Z, Y, X] if along == CHANNEL else [CHANNEL, BATCH, Z, Y]
    # Only the innermost of those loops is compiled for each width.
    for indices in nest(counts, outer[:-1]):
        for width in widths(vectors.lanes, counts[along]):
            last = counts[along] - width
            for index in loop(counts[outer[-1]]):
                reader, writer = (
                    side.at({**indices, outer[-1]: index}) for side in (source, target)
                )
                if along == CHANNEL:
                    prefetch(writer + (counts[along] + (vectors.line - 1)))  # for the next panel
                for first in loop(0, last, width) if width == vectors.lanes else [0] * (width > 1):
                    (writer + first).store((reader + first).load(width))
                (writer + last).store((reader + last).load(width))


def copy_vectors(vectors: Vectors, source: Side, target: Side, counts: list[Int]) -> None:
    """Copy pixels of exactly one vector each, to a layout that has no gaps between them."""
    lanes, step = vectors.lanes, Stride(source.strides[X], vectors.element)
    for pixels in widths(_UNROLLED_PIXELS, counts[X]):
        for indices in nest(counts, [BATCH, Z, Y, X], {X: pixels}):
            readers, writer = source.at(indices).walk(step), target.at(indices)
            for at, reader in zip(range(0, pixels * lanes, lanes), readers, strict=False):
                (writer + at).store(reader.load(lanes))


def copy_colours(vectors: Vectors, source: Side, target: Side, counts: list[Int]) -> None:
    """Copy three planes, which fill no square to transpose, to pixels that have no gaps."""
    for width in widths(vectors.lanes, counts[X]):
        picks = [(plane, pixel) for pixel in range(width) for plane in range(3)]
        for indices in nest(counts, [BATCH, Z, Y, X], {X: width}):
            reader, writer = source.at(indices), target.at(indices)
            planes = [(reader + plane * source.strides[CHANNEL]).load(width) for plane in range(3)]
            for first in range(0, len(picks), width):
                (writer + first).store(mixed(planes, picks[first : first + width]))


def copy_elements(source: Side, target: Side, counts: list[Int]) -> None:
    for indices in nest(counts, [BATCH, Z, Y, CHANNEL, X]):
        target.at(indices).store(source.at(indices).load(1))


class Phases(NamedTuple):
    """So many planes, `pitch` apart, which take the pixels of a row in turn."""

    number: int
    pitch: Int

    def place(self, pixel: Index) -> Int:
        return Int.of(pixel) % self.number * self.pitch + Int.of(pixel) // self.number


def deal_elements(source: Side, target: Side, counts: list[Int], phases: Phases) -> None:
    strides = [*source.strides[:X], source.strides[X] * phases.number, source.strides[CHANNEL]]
    for phase in loop(phases.number):
        pixels = (counts[X] + (phases.number - 1 - phase)) // phases.number
        plane = target._replace(start=target.start + phase * phases.pitch)
        own = [*counts[:X], pixels, counts[CHANNEL]]
        copy_elements(Side(source.at({X: phase}), strides), plane, own)


def copy_phases(
    vectors: Vectors, source: Side, target: Side, counts: list[Int], phases: Phases
) -> None:
    """Do as `deal_elements`, from a layout that is contiguous along x."""
    count = phases.number

    def deal(reader: Pointer, writers: list[Pointer], width: int) -> None:
        # As in `columns_of`, no shuffle crosses between the halves. Pinned, they stay two loads.
        if half := width // 2:
            upper = (reader + count * half).pinned()
            starts = range(0, count * half, half)
            parts = [joined([(side + at).load(half) for side in (reader, upper)]) for at in starts]
        else:
            parts, half = [(reader + at).load(1) for at in range(count)], 1
        for phase, writer in enumerate(writers):
            places = [divmod(pixel, half) for pixel in range(phase, count * half, count)]
            picks = [(part, side + lane) for side in range(0, width, half) for part, lane in places]
            writer.store(mixed(parts, picks))

    with only_if(counts[X] < count):
        deal_elements(source, target, counts, phases)
    for width in widths(vectors.lanes, counts[X] // count):
        last = counts[X] - count * width
        firsts, lasts = (
            [phases.place(start + phase).pinned() for phase in range(count)] for start in (0, last)
        )
        for indices in nest(counts, [CHANNEL, BATCH, Z, Y]):
            reader, writer = source.at(indices), target.at(indices)
            stop = (last + (count - 1)) // count
            for at in loop(0, stop, width) if width == vectors.lanes else [0]:
                deal(reader + at * count, [writer + place + at for place in firsts], width)
            deal(reader + last, [writer + place for place in lasts], width)


def copy_transposed(
    vectors: Vectors, source: Side, target: Side, counts: list[Int], along: int
) -> None:
    """Copy from a layout that is contiguous `along` x or the channels, to the other kind."""
    across = X + CHANNEL - along
    source, target = source.contiguous(along), target.contiguous(across)
    for side in widths(vectors.transposed, minimum(counts[X], counts[CHANNEL])):
        # The planar end is swept a few planes at a time, so that each is read or written in order.
        for indices in nest(counts, [BATCH, CHANNEL, Z, Y, X], {X: side, CHANNEL: side}):
            reader, writer = source.at(indices), target.at(indices)
            rows = [reader + row * source.strides[across] for row in range(side)]
            for index, column in enumerate(columns_of(rows)):
                (writer + index * target.strides[along]).store(column)


def columns_of(rows: list[Pointer]) -> Iterator[Vector]:
    """Load a square block and yield its columns.

    Each vector is loaded as two halves, from rows half a block apart, so that the shuffles that
    follow never cross between the halves.
    """
    side = len(rows)
    half = side // 2
    if not half:
        yield rows[0].load(1)
        return
    for first in (0, half):
        block = [
            (upper + first).load(half).shuffled(range(side), (lower + first).load(half))
            for upper, lower in zip(rows[:half], rows[half:], strict=True)
        ]
        for _ in range(half.bit_length() - 1):
            block = [
                left.shuffled(_zip_lanes(side, start), right)
                for left, right in zip(block[: half // 2], block[half // 2 :], strict=True)
                for start in (0, half // 2)
            ]
        yield from block


def _zip_lanes(side: int, start: int) -> list[int]:
    """Interleave two vectors from `start` of each half."""
    return [
        base + start + lane + operand
        for base in (0, side // 2)
        for lane in range(side // 4)
        for operand in (0, side)
    ]
