"""Finds the outputs whose rounding error may be large beside their own terms.

A transform mixes all the inputs of a tile, so its error follows the largest of them, even at an
output that has no tap on that one. It stays under

    rounding * peak * gain,

where `peak` is the largest magnitude in the tile's input, and `gain` is about the largest 2-norm of
a filter. A sum is never larger than the magnitudes of its terms together. So a position is proven
once the sum of any one filter there is large enough for that error to be allowed. The rest are
marked as doubts: a window of zeros, or the neighbours of a huge value, a NaN or an Inf.

So is a tile whose data is so coarse that a direct sum could be exact, as that of an impulse is.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

from opreg_numba._conv.direct import doubts
from opreg_numba._conv.direct.doubts import Grid
from opreg_numba._conv.winograd.places import Place, values_of
from opreg_numba._conv.winograd.searching import Search
from opreg_numba._jit.ir import (
    Index,
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    either,
    loop,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Size, Table, address_of
from opreg_numba._micro.staging import Extent
from opreg_numba._target.types import Vectors

# No value inside a tile is this many times the peak, or the peak times the gain. So if those
# products are finite, nothing has overflowed.
HEADROOM = 2.0**40
# Below this a weight's square underflows in float32, so smaller gains are not known.
_LEAST_GAIN = 1e-15


class Gain:
    """Sums up a panel's taps, a row of all its filters at a time, to bound what they magnify."""

    def __init__(self, vectors: Vectors, width: int) -> None:
        self._lanes, self._width = vectors.lanes, width
        # One vector of 48 lanes would be taken apart into single numbers at each turn of the loop.
        self._totals = {
            at: [Variable(Vector.full(0, vectors)) for _ in range(3)]
            for at in range(0, width, vectors.lanes)
        }

    def add(self, taps: Pointer, count: Index) -> None:
        for first in loop(0, count, self._width):
            for at, (total, magnitudes, squares) in self._totals.items():
                row = (taps + (first + at)).load(self._lanes)
                total.value += row
                magnitudes.value += abs(row)
                squares.value = squares.value.plus_product(row, row)

    def largest(self) -> Vector:
        gains = []
        for total, magnitudes, squares in self._totals.values():
            # Where taps mostly have one sign, so do the terms, and errors grow with their sum.
            agreement = total.value / (magnitudes.value + _LEAST_GAIN)
            norm = squares.value.intrinsic("sqrt")
            gains.append(norm + abs(total.value) * agreement * agreement + _LEAST_GAIN)
        return largest_lane(functools.reduce(Vector.peak_with, gains))


def largest_lane(values: Vector) -> Vector:
    """Return the largest magnitude, in one lane. A NaN counts as the largest."""
    while (lanes := values.lanes) > 1:
        half = (lanes + 1) // 2
        values = values.shuffled(range(half)).peak_with(values.shuffled(range(lanes - half, lanes)))
    return values


class Judge(NamedTuple):
    """What a task needs to judge a box.

    Attributes:
        axes: Of the target, and of a box of it as it would lie in scratch.
        strictness: Holds the least sum that proves a position, per unit of peak and gain, over
            `HEADROOM`. Then it holds the least peak, other than 0, for which that is so.
        peaks, order, tile_pitch, phase_starts, phases: Where in the source's spectrum the peak of
            each tile, source phase and channel lies.
        limits: Where in scratch each tile's peak lies, times `HEADROOM`.
        levels: Where each position's level lies: the largest gain for which it is proven. They are
            in the order [tile][target phase][output][class].
        starts: Where each target phase starts in that box.
        tiles, outputs: Where each tile starts from there, and each output from that.
        classes, class_size: The filters count as this many positions, if they stand for phases.
        sources, input_count: Where each source phase's tiles lie, and the inputs of one.
    """

    grid: Grid
    axes: list[Extent]
    strictness: Table
    peaks: Size
    order: Size
    tile_pitch: Size
    phase_starts: Table
    phases: Size
    limits: Size
    levels: Size
    starts: Table
    target_phases: Size
    tiles: Table
    outputs: Table
    output_count: Size
    classes: Size
    class_size: Size
    sources: list[Place]
    input_count: Size


def _per_tile(judge: Judge) -> Int:
    return Int.of(judge.target_phases * judge.output_count * judge.classes)


def start_group(
    vectors: Vectors, judge: Judge, memory: Pointer, peaks: Pointer, tiles: Int, channels: Int
) -> None:
    """Find each tile's peak among a group's channels, and forget what was proven before."""
    lanes, zero = vectors.lanes, Vector.full(0, vectors)
    for tile in loop(tiles):
        peak, rank = Variable(zero), Words(memory + judge.order)[tile]
        for phase in loop(judge.phases):
            row = peaks + (judge.peaks + rank * judge.tile_pitch + judge.phase_starts[phase])
            for first in loop(0, channels, lanes):
                own = either(Mask.first(channels - first, lanes), (row + first).load(lanes), zero)
                peak.value = peak.value.peak_with(own)
        largest = largest_lane(peak.value)
        least = (Pointer.at(judge.strictness.address, vectors.element) + 1).load(1)
        largest = either((largest > 0) & (largest < least), largest.like(math.inf), largest)
        (memory + (judge.limits + tile)).store(largest * HEADROOM)
    for first in loop(0, tiles * _per_tile(judge), lanes):
        (memory + (judge.levels + first)).store(zero)


class Evidence(NamedTuple):
    """What the last transform of one panel and one target phase is given, to prove positions.

    Attributes:
        gain: The largest of the group's panels so far.
        first_filter: The panel's, within its group.
    """

    judge: Judge
    limits: Pointer
    levels: Pointer
    gain: Pointer
    first_filter: Size


def evidence_for(judge: Judge, memory: Pointer, gain: Pointer, phase: Int, first: Int) -> Words:
    levels = memory + (judge.levels + phase * judge.output_count * judge.classes)
    return Words.on_stack([address_of(judge), memory + judge.limits, levels, gain, first])


class Witness:
    """Emits the proofs of one tile."""

    def __init__(self, vectors: Vectors, evidence: Evidence, tile: Int, has_classes: bool) -> None:
        self._evidence, self._has_classes, judge = evidence, has_classes, evidence.judge
        self._gain = evidence.gain.load(1)
        strictness = Pointer.at(judge.strictness.address, vectors.element).load(1)
        least = (evidence.limits + tile).load(1) * self._gain * strictness
        # An infinite sum must not pass an infinite limit, so that becomes a NaN.
        self._least = least.plus_product(least, 0).shuffled([0] * vectors.lanes)
        self._levels = evidence.levels + tile * _per_tile(judge)
        self._nowhere = Pointer.on_stack(1, vectors.element)
        self._unproven = Variable(Int.of(1))

    def start_vector(self) -> None:
        """Begin on more filters. They are not looked at if the last ones proved every position."""
        self._is_needed = self._unproven.value > 0
        self._unproven.value = Int.of(self._has_classes)

    def see(self, outputs: Iterable[Index], first_lane: Int, sums: Iterable[Vector]) -> None:
        with only_if(self._is_needed):
            for output, value in zip(outputs, sums, strict=True):
                self._see_one(output, first_lane, value)

    def _see_one(self, output: Index, first_lane: Int, sums: Vector) -> None:
        proves, judge = abs(sums) >= self._least, self._evidence.judge
        if not self._has_classes:
            either(proves.any(), self._levels + output, self._nowhere).store(self._gain)
            self._unproven.value = select(proves.any(), self._unproven.value, 1)
            return
        for number in loop(judge.classes):
            start = number * judge.class_size - (self._evidence.first_filter + first_lane)
            own = Mask.first(start + judge.class_size, sums.lanes) & ~Mask.first(start, sums.lanes)
            level = self._levels + (output * judge.classes + number)
            either((proves & own).any(), level, self._nowhere).store(self._gain)


def doubt_coarse_tiles(
    vectors: Vectors,
    judge: Judge,
    memory: Pointer,
    source: Pointer,
    tiles: Int,
    channels: Int,
    weight_steps: Pointer,
) -> None:
    """Undo the proofs of each tile whose products with the coarsest filter could all be exact."""
    lanes, zero = vectors.lanes, Vector.full(0, vectors._replace(lanes=1))
    for tile in loop(tiles):
        peak = (memory + (judge.limits + tile)).load(1) * (1 / HEADROOM)
        with only_if((peak > 0).any()):
            # Adding this rounds a value to a grid that is a little finer than that needs.
            rounder, search = (peak * weight_steps.load(1) * 0.25).shuffled([0] * lanes), Search()
            for phase in search.loop(judge.phases):
                place: Place = judge.sources[phase]  # type: ignore[call-overload]
                start, inputs = (
                    source + (place.start + place.tiles[tile]),
                    values_of(place, tile, memory),
                )
                for index in search.loop(judge.input_count):
                    # From the middle, since a corner may be padding.
                    pixel = start + inputs[(index + judge.input_count // 2 + 1) % judge.input_count]
                    for first in search.loop(channels, lanes):
                        values = abs((pixel + first).load(lanes))
                        is_on_grid = (values + rounder - rounder).compare("==", values)
                        search.end_if((Mask.first(channels - first, lanes) & ~is_on_grid).any())
            with only_if(~search.has_found):
                for position in loop(tile * _per_tile(judge), (tile + 1) * _per_tile(judge)):
                    (memory + (judge.levels + position)).store(zero)


def mark_unproven(
    vectors: Vectors,
    judge: Judge,
    memory: Pointer,
    gain: Pointer,
    tiles: Int,
    box: Words,
    found: Words,
) -> None:
    """Mark each position of the target that is not proven for the gain of its whole group."""
    lanes, levels, count = vectors.lanes, memory + judge.levels, tiles * _per_tile(judge)
    for first in loop(0, count, lanes):
        with only_if((~((levels + first).load(lanes) >= gain.broadcast(lanes))).any()):
            for index in loop(first, minimum(first + lanes, count)):
                with only_if((~((levels + index).load(1) >= gain.load(1))).any()):
                    _mark(judge, index // judge.classes, box, found)


def _mark(judge: Judge, index: Int, box: Words, found: Words) -> None:
    """Mark a position, unless it is one of those by which the tiles overhang the target."""
    rest, output = index // judge.output_count, index % judge.output_count
    tile, phase = rest // judge.target_phases, rest % judge.target_phases
    offset = judge.starts[phase] + judge.tiles[tile] + judge.outputs[output]
    position, is_inside = [], offset >= 0
    for number in range(4):
        axis = judge.axes[number]
        position.append(box[number] * axis.scale + axis.offset + offset // axis.pitch)
        is_inside &= position[-1].is_index_of(axis.size)
        offset %= axis.pitch
    with only_if(is_inside):
        doubts.mark(judge.grid, found, position)
