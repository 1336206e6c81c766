"""Pooling's chunking rule: each chunk of the output is a small pooling of a chunk and its halo."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, product
from typing import NamedTuple, TypeVar

import numpy as np

from opreg import Problem
from opreg._operators.common.windows.boundaries import finest_split, starts_in_result
from opreg._operators.pooling.geometry import Geometry
from opreg.chunking import ChunkPlan, ChunkSizes, OutputChunk, Selection, Term

_Item = TypeVar("_Item")


class _Field(NamedTuple):
    """On one axis, the elements `image`, padded by `pad`, give the range `result` of the result."""

    image: range
    result: range
    pad: tuple[int, int]


class _Part(NamedTuple):
    """On one axis, a range of the output, and the fields whose small calls add up to it."""

    output: range
    fields: list[_Field]


class _Axis(Geometry):
    """The geometry of one spatial axis alone."""

    @property
    def data_dilate(self) -> tuple[int, ...]:
        return (1,)

    @property
    def last_fitting(self) -> int:
        """The last window that lies inside the padded image.

        A small call may not start after it, since a kernel must fit its padded data once.
        """
        return (self.image[0] + sum(self.pad[0]) - self.span[0]) // self.stride[0]

    def field_of(self, result: range) -> _Field:
        size, (before, after) = self.image[0], self.pad[0]
        start = result.start * self.stride[0] - before
        stop = min(result[-1] * self.stride[0] - before + self.span[0], size + after)
        image = range(max(start, 0), min(stop, size))
        return _Field(image, result, (image.start - start, stop - image.stop))

    def fields_over(self, image: range) -> list[_Field]:
        """Return the field of the windows that overlap a range of the image, if any do."""
        stride, before = self.stride[0], self.pad[0][0]
        first = max(0, -((self.span[0] - 1 - image.start - before) // stride))
        stop = min(self.result[0], (image[-1] + before) // stride + 1)
        return [self.field_of(range(min(first, self.last_fitting), stop))] if first < stop else []


def plan_chunks(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> ChunkPlan:
    """Split the output along the chunks of the data, and list the small calls of each chunk."""
    geometry = Geometry.of(problem)
    batch, *spatial = ([0, *accumulate(sizes[:-1])] for sizes in chunks["data"])
    channels = spatial.pop(-1 if geometry.channels_last else 0)
    axes = _laid_out(
        geometry,
        _unpooled_parts(batch, geometry.batch),
        _unpooled_parts(channels, geometry.channels),
        [_spatial_parts(problem, axis, starts) for axis, starts in enumerate(spatial)],
    )
    planned = {}
    for numbered in product(*map(enumerate, axes)):
        index, parts = zip(*numbered, strict=True)
        box = tuple(part.output for part in parts)
        terms = [_term(problem, box, fields) for fields in product(*(p.fields for p in parts))]
        planned[index] = OutputChunk(box, terms)
    dtype = problem.output.dtype
    sum_dtype = np.dtype(np.float32) if dtype.name in ("float16", "bfloat16") else dtype
    return ChunkPlan([[part.output for part in parts] for parts in axes], planned, {}, sum_dtype)


def _laid_out(
    geometry: Geometry, batch: _Item, channels: _Item, spatial: Sequence[_Item]
) -> list[_Item]:
    return [batch, *spatial, channels] if geometry.channels_last else [batch, channels, *spatial]


def _unpooled_parts(starts: list[int], size: int) -> list[_Part]:
    return [_Part(each, [_Field(each, each, (0, 0))]) for each in finest_split([starts], size)]


def _spatial_parts(problem: Problem, index: int, starts: list[int]) -> list[_Part]:
    """Split one spatial axis of the output, given where the data's chunks start on it."""
    whole, is_backward = Geometry.of(problem), "grad" in problem.inputs
    axis = _Axis._make((each[index],) if isinstance(each, tuple) else each for each in whole)
    size, is_global = axis.image[0], problem.params.global_pool
    image = finest_split([starts], size)
    if is_global and problem.params.pool_type != "max":
        # With the rest of the image as padding, a chunk gives its share of the sum or the average.
        shares = [_Field(each, range(1), (each.start, size - each.stop)) for each in image]
        if is_backward:
            return [_Part(share.image, [share]) for share in shares]
        return [_Part(range(1), shares)]
    if is_backward:
        return [
            _Part(each, axis.fields_over(each)) for each in ([range(size)] if is_global else image)
        ]
    fitting = [start for start in starts_in_result(axis, 0, starts) if start <= axis.last_fitting]
    result = finest_split([fitting], axis.result[0])
    return [_Part(each, [axis.field_of(each)]) for each in result]


def _term(problem: Problem, box: tuple[range, ...], fields: tuple[_Field, ...]) -> Term:
    image = tuple(Selection.of(field.image) for field in fields)
    result = tuple(Selection.of(field.result) for field in fields)
    reads = {name: result if name == "grad" else image for name in problem.inputs}
    spatial = fields[1:-1] if problem.params.layout == "channels_last" else fields[2:]
    params = {**problem.params, "pad": tuple(field.pad for field in spatial)}
    if problem.params.global_pool and any(map(any, params["pad"])):
        params |= {"global_pool": False, "count_include_pad": True}
    if "grad" not in reads or image == tuple(map(Selection.of, box)):
        return Term(reads, params, None)
    return Term(reads, params, tuple(map(Selection.within, image, box)))
