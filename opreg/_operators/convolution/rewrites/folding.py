"""Carries the gradient of a padded image back to the image: the adjoint of `padded_copy`.

Replicating turns [a, b] into [a, a, b, b], so the gradient [p, q, r, s] folds to [p + q, r + s].
Only slices are added, so a NaN on zero padding or on a hole of `data_dilate` is dropped.
"""

import itertools

from opreg._operators.common.windows import dilated, overlap
from opreg._operators.convolution import pad_modes
from opreg._operators.convolution.geometry import Geometry
from opreg.extend import Array


def _gather_edges(line: Array, start: int, length: int) -> tuple[Array, int]:
    """Add what lies beyond each end of the image to the nearest element, and cut it off."""
    low, high = (max(0, min(edge - start, len(line) - 1)) for edge in (0, length - 1))
    line[low] += line[:low].sum(axis=0)
    line[high] += line[high + 1 :].sum(axis=0)
    return line[low : high + 1], max(0, min(start + low, length - 1))


def _gather_periods(line: Array, period: int) -> Array:
    """Add every later period to the first, by halves, as a pad may have very many."""
    while len(line) > period:
        kept = -(-len(line) // (2 * period)) * period
        line[: len(line) - kept] += line[kept:]
        line = line[:kept]
    return line


def _fold_axis(
    line: Array, size: int, step: int, before: int, mode: str
) -> tuple[Array, list[tuple[slice, slice]]]:
    """Sum the far padding of axis 0 in place, so that only a few copies of the image are left.

    Return the shorter array, and pairs of slices: of the image, and of a copy of that slice.
    """
    length, start, elements = dilated(size, step), -before, range(size)
    if mode == "zeros":
        runs = [(elements, -start)]
    elif (period := pad_modes.period(length, mode)) is None:
        line, start = _gather_edges(line, start, length)
        runs = [(elements, -start)]
    else:
        line = _gather_periods(line, period)
        origins = -(start % period), period - start % period
        runs = [(elements, origin) for origin in origins]
        if mode == "reflect":
            runs += [(elements[-2:0:-1], origin + length - 1 + step) for origin in origins]
        elif mode == "symmetric":
            runs += [(elements[::-1], origin + length) for origin in origins]
    pairs = []
    for run, first_place in runs:  # a run's elements lie `step` apart on the line
        places, kept = overlap(first_place, step, len(run), len(line))
        if found := run[kept]:
            stop = found.stop if found.stop >= 0 else None
            pairs.append((slice(found.start, stop, found.step), places))
    return line, pairs


def fold(padded: Array, image: Array, geometry: Geometry, mode: str) -> None:
    """Fill `image` from `padded`, which is overwritten. Both are viewed channels-first."""
    pairs_by_axis = []
    for axis, size, step, (before, _) in zip(
        itertools.count(2), geometry.image, geometry.data_dilate, geometry.pad
    ):
        line, pairs = _fold_axis(padded.swapaxes(0, axis), size, step, before, mode)
        padded = line.swapaxes(0, axis)
        pairs_by_axis.append(pairs)
    image.fill(0)
    for box in itertools.product(*pairs_by_axis):
        target, source = zip(*box, strict=True)
        image[..., *target] += padded[..., *source]
