"""Chooses where to cut a problem into tiles, so that they follow the chunks of its inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from opreg import Problem
from opreg.convolution._geometry import Geometry
from opreg.convolution._roles import ROLES, Role

Chunks = Sequence[Sequence[int]]

# An output chunk may hold this many times the elements of the largest input chunk.
_GROWTH = 2
# A chunk of fewer elements is not worth a second task.
_SMALL = 2**18


class Cuts(NamedTuple):
    """The ranges on each axis of the forward convolution's loops.

    Attributes:
        groups: Single ones, wherever a group's filters or channels are cut.
        spatial: Of the image if that is the output, and otherwise of the result.
    """

    batch: list[range]
    groups: list[range]
    filters: list[range]
    channels: list[range]
    spatial: list[list[range]]


def cut(problem: Problem, chunks: Mapping[str, Chunks]) -> Cuts:
    """Cut each axis as the input does that has the most chunks on it."""
    geometry, roles = Geometry.of(problem), ROLES[problem.operator]
    is_to_image = roles.output == "image"
    batch, groups, filters, channels = ([[0]] for _ in range(4))
    spatial = [[[0]] for _ in range(geometry.rank)]
    for name, role in roles.inputs.items():
        starts = [[0, *accumulate(sizes[:-1])] for sizes in chunks[name]]
        is_grouped = len(starts) > geometry.rank + 2
        if is_grouped:
            groups.append(starts.pop(0))
        outer, inner = starts.pop(0), starts.pop(-1 if geometry.channels_last else 0)
        if role == "weight":
            channels.append(inner)
        else:
            batch.append(outer)
            for axis, found in enumerate(starts):
                spatial[axis].append(_facing(geometry, axis, found, role, is_to_image))
        if is_grouped:
            filters.append(outer)
            continue
        within, size = (
            (channels, geometry.channels) if role == "image" else (filters, geometry.filters)
        )
        of_groups, of_one = _by_group(outer if role == "weight" else inner, geometry.groups, size)
        groups.append(of_groups)
        within.append(of_one)
    if any(len(starts) > 1 for starts in filters + channels):
        groups.append(list(range(geometry.groups)))
    cuts = Cuts(
        _finest(batch, geometry.batch),
        _finest(groups, geometry.groups),
        _finest(filters, geometry.filters),
        _finest(channels, geometry.channels),
        list(map(_finest, spatial, geometry.image if is_to_image else geometry.result)),
    )
    if roles.output == "weight":
        return cuts
    largest = max(math.prod(map(max, each)) for each in chunks.values())
    depth = _longest(cuts.groups) * _longest(cuts.channels if is_to_image else cuts.filters)
    return _limited(cuts, max(_GROWTH * largest, _SMALL) // max(depth, 1))


def _facing(
    geometry: Geometry, axis: int, starts: list[int], role: Role, is_to_image: bool
) -> list[int]:
    """Carry cuts between the image and the result, through the middle of the kernel."""
    if (role == "image") == is_to_image:
        return starts
    stride, step = geometry.stride[axis], geometry.data_dilate[axis]
    shift = (geometry.span[axis] - 1) // 2 - geometry.pad[axis][0]
    if is_to_image:
        return [0, *(-(-(start * stride + shift) // step) for start in starts[1:])]
    return [0, *(-((shift - start * step) // stride) for start in starts[1:])]


def _by_group(starts: list[int], groups: int, size: int) -> tuple[list[int], list[int]]:
    """Restate the cuts of a channel axis as cuts between groups, and cuts within each."""
    if groups == 1 or size == 0:
        return [0], starts
    longest = _longest(_finest([starts], groups * size))
    return [start // size for start in starts], list(range(0, size, longest))


def _finest(choices: Iterable[list[int]], size: int) -> list[range]:
    inside = max(({start for start in starts if 0 < start < size} for starts in choices), key=len)
    return [range(*ends) for ends in pairwise([0, *sorted(inside), size])]


def _longest(ranges: list[range]) -> int:
    return max(map(len, ranges))


def _limited(cuts: Cuts, pixels: int) -> Cuts:
    """Halve the tiles until none has more pixels. The batch goes first, as it has no overlap."""
    axes = [cuts.batch, *cuts.spatial]
    while math.prod(lengths := list(map(_longest, axes))) > max(pixels, 1):
        axis = 0 if lengths[0] > 1 else lengths.index(max(lengths))
        most = -(-lengths[axis] // 2)
        halves = (
            (each[: len(each) // 2], each[len(each) // 2 :]) if len(each) > most else (each,)
            for each in axes[axis]
        )
        axes[axis] = [half for pair in halves for half in pair]
    return cuts._replace(batch=axes[0], spatial=axes[1:])
