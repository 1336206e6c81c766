"""Chooses where the output's chunks begin, so that they follow the chunks of the inputs.

An axis is split by a list of starts: [0, 4, 8] splits a size of 10 into 0:4, 4:8 and 8:10.
"""

import math
from collections.abc import Iterable
from itertools import pairwise

from opreg._operators.common.windows.geometry import WindowGeometry
from opreg.chunking import ChunkSizes

# An output chunk may hold this many times the elements of the largest input chunk.
_GROWTH = 2
# A chunk of fewer elements is not worth a second task.
_SMALL = 2**18


def starts_in_result(geometry: WindowGeometry, axis: int, starts: list[int]) -> list[int]:
    """For each start in the image, return the first output whose window is centred at or after."""
    stride, step = geometry.stride[axis], geometry.data_dilate[axis]
    centre = _first_centre(geometry, axis)
    return [0, *(-((centre - start * step) // stride) for start in starts[1:])]


def starts_in_image(geometry: WindowGeometry, axis: int, starts: list[int]) -> list[int]:
    """For each start in the result, return the element of the image at its window's centre."""
    stride, step = geometry.stride[axis], geometry.data_dilate[axis]
    centre = _first_centre(geometry, axis)
    return [0, *(-(-(start * stride + centre) // step) for start in starts[1:])]


def _first_centre(geometry: WindowGeometry, axis: int) -> int:
    return (geometry.span[axis] - 1) // 2 - geometry.pad[axis][0]


def finest_split(choices: Iterable[list[int]], size: int) -> list[range]:
    """Split an axis by whichever list of starts gives the most ranges."""
    inside = max(({start for start in starts if 0 < start < size} for starts in choices), key=len)
    return [range(*ends) for ends in pairwise([0, *sorted(inside), size])]


def longest(ranges: list[range]) -> int:
    return max(map(len, ranges))


def limit_chunk_size(
    batch: list[range], spatial: list[list[range]], channels: int, inputs: Iterable[ChunkSizes]
) -> tuple[list[range], list[list[range]]]:
    """Halve the ranges until no output chunk of `channels` is much larger than an input's chunk.

    The batch is halved first, because chunks of the batch need no halo.
    """
    largest = max(math.prod(map(max, sizes)) for sizes in inputs)
    pixels = max(_GROWTH * largest, _SMALL) // max(channels, 1)
    axes = [batch, *spatial]
    while math.prod(lengths := list(map(longest, axes))) > max(pixels, 1):
        axis = 0 if lengths[0] > 1 else lengths.index(max(lengths))
        most = -(-lengths[axis] // 2)
        halves = (
            (each[: len(each) // 2], each[len(each) // 2 :]) if len(each) > most else (each,)
            for each in axes[axis]
        )
        axes[axis] = [half for pair in halves for half in pair]
    return axes[0], axes[1:]
