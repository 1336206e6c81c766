"""The convolutions' chunking rule: each chunk of the output is a sum of small convolutions."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import TypeVar

from opreg import Problem
from opreg._operators.common.layers.dtypes import sum_dtype
from opreg._operators.common.windows.receptive_fields import (
    ReceptiveField,
    field_of_result,
    fields_over_image,
)
from opreg._operators.convolution.chunking.loops import split_loops
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.roles import ROLES
from opreg.chunking import ChunkPlan, ChunkSizes, OutputChunk, Selection, Term

_Item = TypeVar("_Item")


def plan_chunks(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> ChunkPlan:
    """Split the output along the chunks of the inputs, and list the small calls of each chunk."""
    return _Planner(problem, chunks).plan()


class _Planner:
    def __init__(self, problem: Problem, chunks: Mapping[str, ChunkSizes]) -> None:
        self._problem, self._roles = problem, ROLES[problem.operator]
        self._geometry = geometry = Geometry.of(problem)
        self._split = split = split_loops(problem, chunks)
        self._pad_mode = mode = problem.params.get("pad_mode", "zeros")
        self._fields = [
            [
                fields_over_image(geometry, axis, chunk, mode)
                if self._roles.output == "image"
                else [field_of_result(geometry, axis, chunk, mode)]
                for chunk in ranges
            ]
            for axis, ranges in enumerate(split.spatial)
        ]
        filters = [_flat(*each, geometry.filters) for each in product(split.groups, split.filters)]
        channels = [
            _flat(*each, geometry.channels) for each in product(split.groups, split.channels)
        ]
        self._axes = {
            "result": self._laid_out(split.batch, filters, split.spatial),
            "image": self._laid_out(split.batch, channels, split.spatial),
            "weight": self._laid_out(
                filters, split.channels, [[range(k)] for k in geometry.kernel]
            ),
        }[self._roles.output]

    def plan(self) -> ChunkPlan:
        chunks = {}
        for numbered in product(*map(enumerate, self._axes)):
            index, box = zip(*numbered, strict=True)
            chunks[index] = OutputChunk(box, [])
        for index, loops, fields in self._steps():
            chunks[index].terms.append(self._term(chunks[index].box, loops, fields))
        channel_axis = self._geometry.rank + 1 if self._geometry.channels_last else 1
        addends = {"bias": (channel_axis,), "residual": tuple(range(len(self._axes)))}
        present = {name: axes for name, axes in addends.items() if name in self._problem.inputs}
        return ChunkPlan(self._axes, chunks, present, sum_dtype(self._problem))

    def _laid_out(self, outer: _Item, inner: _Item, spatial: Sequence[_Item]) -> tuple[_Item, ...]:
        is_last = self._geometry.channels_last
        return (outer, *spatial, inner) if is_last else (outer, inner, *spatial)

    def _steps(
        self,
    ) -> Iterator[tuple[tuple[int, ...], tuple[range, ...], tuple[ReceptiveField, ...]]]:
        """Yield each step of the split loops: its output chunk's index, ranges and fields."""
        split = self._split
        spatial = [
            [(at, field) for at, fields in enumerate(of_axis) for field in fields]
            for of_axis in self._fields
        ]
        numbered_loops = map(enumerate, (split.batch, split.groups, split.filters, split.channels))
        for numbered, placed in product(product(*numbered_loops), product(*spatial)):
            (batch, group, filters, channels), loops = zip(*numbered, strict=True)
            place, fields = zip(*placed, strict=True)
            flat_filters = group * len(split.filters) + filters
            if self._roles.output == "result":
                index = self._laid_out(batch, flat_filters, place)
            elif self._roles.output == "image":
                index = self._laid_out(batch, group * len(split.channels) + channels, place)
            else:
                index = self._laid_out(flat_filters, channels, [0] * len(place))
            yield index, loops, fields

    def _term(
        self, box: tuple[range, ...], loops: tuple[range, ...], fields: tuple[ReceptiveField, ...]
    ) -> Term:
        """Return the small call for one step of the loops, which adds to the chunk at `box`."""
        problem, geometry = self._problem, self._geometry
        batch, groups, filters, channels = loops
        flat_filters = Selection.of(_flat(groups, filters, geometry.filters))
        flat_channels = Selection.of(_flat(groups, channels, geometry.channels))
        taps = [Selection.of(range(size)) for size in geometry.kernel]
        image = self._laid_out(Selection.of(batch), flat_channels, [each.image for each in fields])
        pixels = [Selection.of(each.result) for each in fields]
        by_role = {
            "image": image,
            "result": self._laid_out(Selection.of(batch), flat_filters, pixels),
            "weight": self._laid_out(flat_filters, Selection.of(channels), taps),
        }
        reads = {name: by_role[role] for name, role in self._roles.inputs.items()}
        if "weight" in reads and len(problem.inputs["weight"].shape) > len(image):
            reads["weight"] = (Selection.of(groups), Selection.of(filters), *reads["weight"][1:])
        changes = {
            "pad": tuple(each.pad for each in fields),
            "num_group": len(groups),
            "num_filter": None,
            "data_shape": tuple(selection.length for selection in image),
            "adj": 0,
            "no_bias": None,
            "activation": None,
        }
        if self._pad_mode != "zeros":  # the selections already hold the padding and the holes
            changes |= {"pad_mode": "zeros", "data_dilate": 1}
        params = {name: changes.get(name, value) for name, value in problem.params.items()}
        if self._roles.output != "image" or image == tuple(map(Selection.of, box)):
            return Term(reads, params, None)
        return Term(reads, params, tuple(map(Selection.within, image, box)))


def _flat(groups: range, inner: range, size: int) -> range:
    """Return the range of the channel axis that holds `inner` of `groups`, each of `size`."""
    return range(groups.start * size + inner.start, groups[-1] * size + inner.stop)
