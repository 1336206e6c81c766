"""Splits the loops of a convolution into ranges that follow the chunks of its inputs."""

import math
from collections.abc import Mapping

from opreg import Problem
from opreg._operators.common.chunking import finest_split, starts_of
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.roles import ROLES
from opreg.chunking import ChunkSizes

_GROWTH = 2  # an output chunk may hold this many times the elements of the largest input chunk
_SMALL = 2**18  # a chunk of fewer elements is not worth a second task

_Splits = list[list[range]]  # the ranges of each of several loops


def split_loops(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> tuple[_Splits, _Splits]:
    """Split each loop of the forward convolution like the input that has the most chunks along it.

    The first loops are over the batch, the groups, and a group's filters and channels. If either of
    the last two is split, each group is apart. The second are spatial: over the image if that is
    the output, and otherwise over the result.
    """
    g, roles = Geometry.of(problem), ROLES[problem.operator]
    is_to_image = roles.output == "image"
    batch, groups, filters, channels, *spatial = ([[0]] for _ in range(4 + g.rank))
    for name, role in roles.inputs.items():
        starts = list(map(starts_of, chunks[name]))
        is_grouped = len(starts) > g.rank + 2
        if is_grouped:
            groups.append(starts.pop(0))
        outer, inner = starts.pop(0), starts.pop(-1 if g.channels_last else 0)
        if role == "weight":
            channels.append(inner)
        else:
            batch.append(outer)
            is_across = (role == "image") != is_to_image
            for axis, own in enumerate(starts):
                spatial[axis].append(_across(g, axis, own[1:], is_to_image) if is_across else own)
        if is_grouped:
            filters.append(outer)
            continue
        within, size = (channels, g.channels) if role == "image" else (filters, g.filters)
        of_groups, of_one = _by_group(outer if role == "weight" else inner, g.groups, size)
        groups.append(of_groups)
        within.append(of_one)
    if any(len(starts) > 1 for starts in filters + channels):
        groups.append(list(range(g.groups)))
    sizes = g.batch, g.groups, g.filters, g.channels
    loops = list(map(finest_split, (batch, groups, filters, channels), sizes))
    places = list(map(finest_split, spatial, g.image if is_to_image else g.result))
    if roles.output != "weight":
        depth = _longest(loops[1]) * _longest(loops[3] if is_to_image else loops[2])
        largest = max(math.prod(map(max, sizes)) for sizes in chunks.values())
        pixels = max(_GROWTH * largest, _SMALL) // max(depth, 1)
        loops[0], *places = _halved([loops[0], *places], max(pixels, 1))
    return loops, places


def _across(g: Geometry, axis: int, starts: list[int], is_to_image: bool) -> list[int]:
    """Carry starts from the result to the image, or back, by the centres of the windows."""
    stride, step = g.stride[axis], g.data_dilate[axis]
    centre = (g.span[axis] - 1) // 2 - g.pad[axis][0]  # of the first window
    if is_to_image:
        return [-(-(start * stride + centre) // step) for start in starts]
    return [-((centre - start * step) // stride) for start in starts]


def _by_group(starts: list[int], groups: int, size: int) -> tuple[list[int], list[int]]:
    """Turn the starts on a channel axis into starts of groups, and starts within one group."""
    if groups == 1 or size == 0:
        return [0], starts
    step = _longest(finest_split([starts], groups * size))
    return [start // size for start in starts], list(range(0, size, step))


def _longest(ranges: list[range]) -> int:
    return max(map(len, ranges))


def _halved(axes: _Splits, pixels: int) -> _Splits:
    """Halve ranges until no chunk has more pixels. The batch goes first, as it needs no halo."""
    while math.prod(lengths := list(map(_longest, axes))) > pixels:
        axis = 0 if lengths[0] > 1 else lengths.index(max(lengths))
        most = -(-lengths[axis] // 2)
        halves = (
            (each[: len(each) // 2], each[len(each) // 2 :]) if len(each) > most else (each,)
            for each in axes[axis]
        )
        axes[axis] = [half for pair in halves for half in pair]
    return axes
