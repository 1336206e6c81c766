"""The tables that take a box of tiles into Winograd's domain and out of it."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._conv.common.filters import TapBlock
from opreg_numba._conv.winograd.axes import Tiles
from opreg_numba._conv.winograd.matrices import Matrix
from opreg_numba._conv.winograd.places import Place
from opreg_numba._conv.winograd.plan import TiledPlan
from opreg_numba._conv.winograd.transforms import Parts, Role, Transform, compiled
from opreg_numba._runtime.tables import count_of, listed, offsets, steps


def places(plan: TiledPlan, is_source: bool) -> list[Place]:
    """Say, for each phase, where the tiles lie in the staged source or target."""
    buffer = plan.source if is_source else plan.target
    tiles, values, phases = [], [], []
    for tiled, units, pitch in zip(plan.tiles, plan.split.box, buffer.pitches, strict=True):
        step = pitch * (tiled.stride if is_source else tiled.target_phases)
        unit = tiled.outputs * tiled.interleave * step
        tiles.append(offsets(steps(units, unit), steps(tiled.tiles, step)))
        count = tiled.products if is_source else tiled.outputs
        values.append(steps(count, tiled.interleave * step))
        starts = tiled.source_starts if is_source else range(tiled.target_phases)
        phases.append([start * pitch for start in starts])
    tables = offsets(*tiles), offsets(*values)
    return [Place(start, *tables) for start in listed(offsets(*phases))]


def source_transforms(
    plan: TiledPlan, phases: list[Place], role: Role = Role.PLAIN, order: int = 0
) -> list[Transform]:
    """From the staged source to its spectrum: one for each phase, or for those that share lanes."""
    spectra, sharing = plan.spectra, plan.spectra.sharing
    products = steps(plan.tiles.products + 1, spectra.product_pitch)
    tiles = steps(count_of(phases[0].tiles), spectra.tile_pitch)
    parts, transforms = _parts(plan), []
    code = compiled(plan.work.vectors, (tiled.matrices.data for tiled in plan.tiles), role, parts)
    for first in range(0, len(phases), sharing):
        starts = [place.start - phases[first].start for place in phases[first:][:sharing]]
        spectrum = Place(spectra.phase_starts[first], tiles, products, order=order)
        transforms.append(Transform(code, phases[first], spectrum, parts=(*starts,)))
    return transforms


def _parts(plan: TiledPlan) -> Parts:
    """Say how a vector is put together from its phases, unless they lie side by side already."""
    sharing, channels, x = plan.spectra.sharing, plan.source.channels, plan.tiles[3]
    are_adjacent = x.stride > 1 and x.source_phases % sharing == 0
    if sharing == 1 or (are_adjacent and plan.source.pitches[3] == channels):
        return Parts()
    return Parts(sharing, channels)


class Piece(NamedTuple):
    """The part of the kernel that joins one source phase to one target phase.

    Attributes:
        taps: For each axis, its taps of the kernel.
        products: The numbers of the products in which it is not zero.
    """

    source_phase: int
    target_phase: int
    taps: tuple[range, ...]
    products: NDArray[Any]

    def kernel_matrices(self, tiles: Tiles) -> Iterator[Matrix]:
        for tiled, taps in zip(tiles, self.taps, strict=True):
            rows = tiled.matrices.kernel[: tiled.products - (len(taps) < tiled.taps)]
            yield tuple(row[: len(taps)] for row in rows)

    def place_in(self, block: TapBlock) -> Place:
        """Say where its taps lie in a staged block of the weight, whose channels count as tiles."""
        taps = offsets(*map(np.multiply, self.taps, block.tap_pitches))
        return Place(0, steps(block.channels, block.channel_pitch), taps)


def pieces_of(tiles: Tiles) -> Iterator[Piece]:
    sources = [tiled.source_phases for tiled in tiles]
    targets = [tiled.target_phases for tiled in tiles]
    for phases in itertools.product(*(range(len(tiled.kernel_taps)) for tiled in tiles)):
        taps = tuple(t.kernel_taps[phase] for t, phase in zip(tiles, phases, strict=True))
        if not all(taps):
            continue
        products = [
            steps(tiled.products_of(phase), math.prod(tiles.sides[axis + 1 :]))
            for axis, (tiled, phase) in enumerate(zip(tiles, phases, strict=True))
        ]
        # An axis has phases at one end at most, and clipping drops its phase at the other.
        source, target = (int(np.ravel_multi_index(phases, n, "clip")) for n in (sources, targets))
        yield Piece(source, target, taps, offsets(*products))
