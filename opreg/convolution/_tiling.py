"""States each tile of an operator's output as a sum of small calls of the same operator."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeVar

from opreg import Problem
from opreg.convolution._cuts import Chunks, cut
from opreg.convolution._geometry import Geometry
from opreg.convolution._reach import Part, Reach, reach_of_result, reaches_of_image
from opreg.convolution._roles import ROLES

_Item = TypeVar("_Item")


class Term(NamedTuple):
    """One call, which has no bias and no activation.

    Attributes:
        reads: The part of each input on each of its axes.
        folds: Where in the tile its output is to be added, unless it lies just as the tile does.
    """

    reads: dict[str, tuple[Part, ...]]
    params: dict[str, Any]
    folds: tuple[Part, ...] | None


class Tile(NamedTuple):
    """A range on each axis of the output, and the calls that add up to it. There may be none."""

    box: tuple[range, ...]
    terms: list[Term]


class Tiling:
    """The tiles of a problem whose inputs come in chunks.

    Attributes:
        axes: The tiles' ranges on each axis of the output.
        channel_axis: The axis along which a bias lies.
    """

    def __init__(self, problem: Problem, chunks: Mapping[str, Chunks]) -> None:
        self._problem, self._roles = problem, ROLES[problem.operator]
        self._geometry = geometry = Geometry.of(problem)
        self._cuts = cuts = cut(problem, chunks)
        self._pad_mode = mode = problem.params.get("pad_mode", "zeros")
        self._reaches = [
            [
                reaches_of_image(geometry, axis, tile, mode)
                if self._roles.output == "image"
                else [reach_of_result(geometry, axis, tile, mode)]
                for tile in tiles
            ]
            for axis, tiles in enumerate(cuts.spatial)
        ]
        filters = [_flat(*each, geometry.filters) for each in product(cuts.groups, cuts.filters)]
        channels = [_flat(*each, geometry.channels) for each in product(cuts.groups, cuts.channels)]
        self.axes = {
            "result": self._laid_out(cuts.batch, filters, cuts.spatial),
            "image": self._laid_out(cuts.batch, channels, cuts.spatial),
            "weight": self._laid_out(filters, cuts.channels, [[range(k)] for k in geometry.kernel]),
        }[self._roles.output]
        self.channel_axis = geometry.rank + 1 if geometry.channels_last else 1

    def tiles(self) -> dict[tuple[int, ...], Tile]:
        """Return the tiles by their index in the grid."""
        tiles = {}
        for numbered in product(*map(enumerate, self.axes)):
            index, box = zip(*numbered, strict=True)
            tiles[index] = Tile(box, [])
        for index, loops, reaches in self._steps():
            tiles[index].terms.append(self._term(tiles[index].box, loops, reaches))
        return tiles

    def _laid_out(self, outer: _Item, inner: _Item, spatial: Sequence[_Item]) -> tuple[_Item, ...]:
        is_last = self._geometry.channels_last
        return (outer, *spatial, inner) if is_last else (outer, inner, *spatial)

    def _steps(self) -> Iterator[tuple[tuple[int, ...], tuple[range, ...], tuple[Reach, ...]]]:
        """Walk the forward convolution's loops, and say to which tile each step adds."""
        cuts = self._cuts
        spatial = [
            [(at, reach) for at, reaches in enumerate(tiles) for reach in reaches]
            for tiles in self._reaches
        ]
        numbered_loops = map(enumerate, (cuts.batch, cuts.groups, cuts.filters, cuts.channels))
        for numbered, placed in product(product(*numbered_loops), product(*spatial)):
            (batch, group, filters, channels), loops = zip(*numbered, strict=True)
            place, reaches = zip(*placed, strict=True)
            flat_filters = group * len(cuts.filters) + filters
            if self._roles.output == "result":
                index = self._laid_out(batch, flat_filters, place)
            elif self._roles.output == "image":
                index = self._laid_out(batch, group * len(cuts.channels) + channels, place)
            else:
                index = self._laid_out(flat_filters, channels, [0] * len(place))
            yield index, loops, reaches

    def _term(
        self, box: tuple[range, ...], loops: tuple[range, ...], reaches: tuple[Reach, ...]
    ) -> Term:
        problem, geometry = self._problem, self._geometry
        batch, groups, filters, channels = loops
        flat_filters = Part.of(_flat(groups, filters, geometry.filters))
        flat_channels = Part.of(_flat(groups, channels, geometry.channels))
        taps = [Part.of(range(size)) for size in geometry.kernel]
        image = self._laid_out(Part.of(batch), flat_channels, [each.image for each in reaches])
        pixels = [Part.of(each.result) for each in reaches]
        by_role = {
            "image": image,
            "result": self._laid_out(Part.of(batch), flat_filters, pixels),
            "weight": self._laid_out(flat_filters, Part.of(channels), taps),
        }
        reads = {name: by_role[role] for name, role in self._roles.inputs.items()}
        if "weight" in reads and len(problem.inputs["weight"].shape) > len(image):
            reads["weight"] = (Part.of(groups), Part.of(filters), *reads["weight"][1:])
        changes = {
            "pad": tuple(each.pad for each in reaches),
            "num_group": len(groups),
            "num_filter": None,
            "data_shape": tuple(part.length for part in image),
            "adj": 0,
            "no_bias": None,
            "activation": None,
        }
        if self._pad_mode != "zeros":
            changes |= {"pad_mode": "zeros", "data_dilate": 1}
        params = {name: changes.get(name, value) for name, value in problem.params.items()}
        if self._roles.output != "image" or image == tuple(map(Part.of, box)):
            return Term(reads, params, None)
        return Term(reads, params, tuple(map(Part.within, image, box)))


def _flat(groups: range, inner: range, size: int) -> range:
    """Return the range of a channel axis that is some whole groups, or a part of one."""
    return range(groups.start * size + inner.start, groups[-1] * size + inner.stop)
