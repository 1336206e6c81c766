"""Splits the loops of a convolution into ranges that follow the chunks of its inputs."""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from opreg import Problem
from opreg._operators.common.windows.boundaries import (
    finest_split,
    limit_chunk_size,
    longest,
    starts_in_image,
    starts_in_result,
)
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.roles import ROLES
from opreg.chunking import ChunkSizes


class LoopRanges(NamedTuple):
    """The ranges into which each loop of the forward convolution is split.

    Attributes:
        groups: If the filters or the channels within a group are split, each range is one group.
        spatial: Ranges of the image if that is the output, and otherwise of the result.
    """

    batch: list[range]
    groups: list[range]
    filters: list[range]
    channels: list[range]
    spatial: list[list[range]]


def split_loops(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> LoopRanges:
    """Split each loop like the input that has the most chunks along it."""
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
                if role == "result" and is_to_image:
                    found = starts_in_image(geometry, axis, found)
                elif role == "image" and not is_to_image:
                    found = starts_in_result(geometry, axis, found)
                spatial[axis].append(found)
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
    loops = LoopRanges(
        finest_split(batch, geometry.batch),
        finest_split(groups, geometry.groups),
        finest_split(filters, geometry.filters),
        finest_split(channels, geometry.channels),
        list(map(finest_split, spatial, geometry.image if is_to_image else geometry.result)),
    )
    if roles.output == "weight":
        return loops
    depth = longest(loops.groups) * longest(loops.channels if is_to_image else loops.filters)
    of_batch, of_spatial = limit_chunk_size(loops.batch, loops.spatial, depth, chunks.values())
    return loops._replace(batch=of_batch, spatial=of_spatial)


def _by_group(starts: list[int], groups: int, size: int) -> tuple[list[int], list[int]]:
    """Turn the starts on a channel axis into starts of groups, and starts within one group."""
    if groups == 1 or size == 0:
        return [0], starts
    step = longest(finest_split([starts], groups * size))
    return [start // size for start in starts], list(range(0, size, step))
