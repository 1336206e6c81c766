"""Pooling's gradient: adds each output's gradient to its window, or to the window's maximum.

Windows overlap, so a task takes whole planes. The lanes hold channels. With one channel, as in
channels-first data, a sum's lanes hold the taps along x.
"""

from collections.abc import Iterator
from typing import NamedTuple

from opreg_numba._jit.ir import (
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    either,
    loop,
    only_if,
    select,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import disjoint_vectors
from opreg_numba._micro.totals import MAX
from opreg_numba._pool.windows import Taps, Windows, list_rows, output_row, taps_of, task_ranges
from opreg_numba._target.types import Vectors


class GradientVariant(NamedTuple):
    """`is_planar` means one channel, and taps that are neighbours along x."""

    vectors: Vectors
    pool_type: str
    is_planar: bool


class GradientArrays(NamedTuple):
    target: Pointer
    grad: Pointer
    data: Pointer


class _Window(NamedTuple):
    """The taps of one window that meet data: those of `x`, in each of some listed rows."""

    row_offsets: Words
    rows: Int
    x: Taps

    def offsets(self) -> Iterator[Int]:
        for row in loop(self.rows):
            offset = self.row_offsets[row]
            yield from loop(offset + self.x.first, offset + self.x.stop, self.x.step)


def _add(target: Pointer, value: Vector) -> None:
    target.store(target.load(value.lanes) + value)


def _beats(value: Vector, peak: Variable[Vector]) -> Mask:
    """Raise the peak, and say where the value is the first NaN or a new maximum."""
    wins = ~(value <= peak.value) & ~peak.value.is_nan()
    peak.value = MAX.combined(peak.value, value)
    return wins


def _add_to_maximum(window: _Window, data: Pointer, target: Pointer, grad: Vector) -> None:
    peak = Variable(grad.like(MAX.nothing))
    if grad.lanes == 1:
        place = Variable(window.row_offsets[0] + window.x.first)
        for offset in window.offsets():
            place.value = select(_beats((data + offset).load(1), peak).any(), offset, place.value)
        _add(target + place.value, grad)
        return
    # Each lane has its own winner, so the taps are numbered, and visited again.
    number, winner = Variable(grad.like(0)), Variable(grad.like(0))
    for offset in window.offsets():
        wins = _beats((data + offset).load(grad.lanes), peak)
        winner.value = either(wins, number.value, winner.value)
        number.value += 1
    for offset in window.offsets():
        _add(target + offset, either(winner.value.compare("==", 0), grad, grad.like(0)))
        winner.value -= 1


def _add_along_rows(vectors: Vectors, window: _Window, target: Pointer, grad: Vector) -> None:
    for row in loop(window.rows):
        start = target + (window.row_offsets[row] + window.x.first)
        for at, width in disjoint_vectors(vectors.lanes, window.x.stop - window.x.first):
            _add(start + at, grad.shuffled([0] * width))


@Routine
def spread_gradient(
    variant: GradientVariant, job: Windows, arrays: GradientArrays, memory: Pointer, task: Int
) -> None:
    vectors, channels = variant.vectors, job.x.pitch
    for plane in loop(*task_ranges(job, task)[0]):
        data, target = (array + plane * job.planes.pitch for array in (arrays.data, arrays.target))
        for at, width in disjoint_vectors(vectors.lanes, job.planes.pitch):
            (target + at).store(Vector.full(0, vectors._replace(lanes=width)))
        for depth in loop(job.z.outputs):
            z = taps_of(job, job.z, depth)
            for row in loop(job.y.outputs):
                y = taps_of(job, job.y, row)
                offsets, rows = list_rows(job, z, y, memory)
                grads = output_row(job, arrays.grad, plane, depth, row)
                for column in loop(job.x.outputs):
                    window = _Window(offsets, rows, taps_of(job, job.x, column))
                    count, pixel = z.counted * y.counted * window.x.counted, column * channels
                    with only_if((rows > 0) & (window.x.first < window.x.stop)):
                        _spread_pixel(variant, job, window, (target, grads + pixel, data), count)


def _spread_pixel(
    variant: GradientVariant, job: Windows, window: _Window, at: tuple[Pointer, ...], count: Int
) -> None:
    (target, grads, data), vectors = at, variant.vectors
    blocks = [(Int.of(0), 1)] if variant.is_planar else disjoint_vectors(vectors.lanes, job.x.pitch)
    for channel, width in blocks:
        grad = (grads + channel).load(width)
        if variant.pool_type == "avg":
            grad /= grad.holding(count)
        if variant.pool_type == "max":
            _add_to_maximum(window, data + channel, target + channel, grad)
        elif variant.is_planar:
            _add_along_rows(vectors, window, target, grad)
        else:
            for offset in window.offsets():
                _add(target + channel + offset, grad)
