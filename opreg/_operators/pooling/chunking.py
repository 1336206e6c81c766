"""Pooling's chunking rule: each chunk of the output is a small pooling of a chunk and its halo."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from opreg import Problem
from opreg._operators.common.chunking import (
    Box,
    finest_split,
    folds_into,
    plan_of,
    selected,
    starts_of,
)
from opreg._operators.common.windows import laid_out
from opreg._operators.pooling.geometry import Geometry
from opreg.chunking import ChunkPlan, ChunkSizes, Term


class _Field(NamedTuple):
    """On one axis, the elements `image`, padded by `pad`, give the range `result` of the result."""

    image: range
    result: range
    pad: tuple[int, int]


# On one axis, each range of the output, with the fields whose small calls add up to it.
_Split = dict[range, list[_Field]]


def plan_chunks(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> ChunkPlan:
    """Split the output along the chunks of the data, and list the small calls of each chunk."""
    g = Geometry.of(problem)
    batch, *spatial = map(starts_of, chunks["data"])
    channels = spatial.pop(-1 if g.channels_last else 0)
    pooled = [_split_pooled(problem, axis, starts) for axis, starts in enumerate(spatial)]
    axes = laid_out(g.channels_last, _split(batch, g.batch), _split(channels, g.channels), pooled)
    terms = {}
    for box in product(*axes):
        by_axis = (split[part] for split, part in zip(axes, box, strict=True))
        terms[box] = [_term(problem, box, fields) for fields in product(*by_axis)]
    return plan_of(problem, terms)


def _split(starts: list[int], size: int) -> _Split:
    return {part: [_Field(part, part, (0, 0))] for part in finest_split([starts], size)}


def _split_pooled(problem: Problem, axis: int, starts: list[int]) -> _Split:
    """Split one spatial axis of the output, given where the data's chunks start on it."""
    g, is_backward = Geometry.of(problem), "grad" in problem.inputs
    size, stride, span, (before, after) = g.image[axis], g.stride[axis], g.span[axis], g.pad[axis]
    # A small call may not start after this window, since a kernel must fit its padded data once.
    last_fitting = (size + before + after - span) // stride

    def field_of(result: range) -> _Field:
        start = result.start * stride - before
        stop = min(result[-1] * stride - before + span, size + after)
        image = range(max(start, 0), min(stop, size))
        return _Field(image, result, (image.start - start, stop - image.stop))

    def fields_over(image: range) -> list[_Field]:
        """Return the field of the windows that overlap a range of the image, if any do."""
        first = max(0, -((span - 1 - image.start - before) // stride))
        stop = min(g.result[axis], (image[-1] + before) // stride + 1)
        return [field_of(range(min(first, last_fitting), stop))] if first < stop else []

    parts, is_global = finest_split([starts], size), problem.params.global_pool
    if is_global and problem.params.pool_type != "max":
        # With the rest of the image as padding, a chunk gives its share of the sum or the average.
        shares = [_Field(part, range(1), (part.start, size - part.stop)) for part in parts]
        return {share.image: [share] for share in shares} if is_backward else {range(1): shares}
    if is_backward:
        return {part: fields_over(part) for part in ([range(size)] if is_global else parts)}
    # A chunk of the result begins with the first window that is centred in a chunk of the data.
    firsts = (-(((span - 1) // 2 - before - start) // stride) for start in starts[1:])
    fitting = [first for first in firsts if first <= last_fitting]
    return {part: [field_of(part)] for part in finest_split([fitting], g.result[axis])}


def _term(problem: Problem, box: Box, fields: tuple[_Field, ...]) -> Term:
    image, result = selected(f.image for f in fields), selected(f.result for f in fields)
    reads = {name: result if name == "grad" else image for name in problem.inputs}
    spatial = fields[1:-1] if problem.params.layout == "channels_last" else fields[2:]
    params = {**problem.params, "pad": tuple(field.pad for field in spatial)}
    if problem.params.global_pool and any(map(any, params["pad"])):
        params |= {"global_pool": False, "count_include_pad": True}
    return Term(reads, params, folds_into(box, image) if "grad" in reads else None)
