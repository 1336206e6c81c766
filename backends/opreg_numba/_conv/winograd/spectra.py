"""The tables that take a box of tiles into Winograd's domain and out of it."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._conv.winograd.axes import TiledAxis
from opreg_numba._conv.winograd.plan import TiledPlan
from opreg_numba._conv.winograd.transforms import Parts, Place, Role, Transform, compiled
from opreg_numba._micro.buffers import Buffer
from opreg_numba._runtime.tasks import offsets, steps

Offsets = NDArray[Any]


def _in_window(plan: TiledPlan, buffer: Buffer, is_source: bool) -> Iterator[Place]:
    """Yield, for each phase, where the tiles lie in a staged window."""
    tiles, values, phases = [], [], []
    for tiled, units, pitch in zip(plan.tiled_axes, plan.split.box, buffer.pitches, strict=True):
        step = pitch * (tiled.stride if is_source else tiled.target_phases)
        unit = tiled.outputs * tiled.interleave * step
        tiles.append(offsets(steps(units, unit), steps(tiled.tiles, step)))
        values.append(
            steps(tiled.products if is_source else tiled.outputs, tiled.interleave * step)
        )
        starts = tiled.source_starts if is_source else range(tiled.target_phases)
        phases.append([start * pitch for start in starts])
    for start in offsets(*phases):
        yield Place(start, offsets(*tiles), offsets(*values))


def product_count(plan: TiledPlan) -> int:
    return math.prod(tiled.products for tiled in plan.tiled_axes)


def source_transforms(plan: TiledPlan, role: Role = Role.PLAIN) -> list[Transform]:
    """From the staged source to its spectrum: one for each phase, or for those that share lanes."""
    spectra, channels = plan.spectra, plan.source.channels
    parts = Parts(spectra.sharing, channels if spectra.sharing > 1 else 0)
    matrices = (tiled.matrices.data for tiled in plan.tiled_axes)
    code = compiled(plan.work.vectors, matrices, role, parts)
    products = steps(product_count(plan) + 1, spectra.product_pitch)
    places = source_places(plan)
    tiles = steps(len(places[0].tiles), spectra.tile_pitch)
    return [
        Transform(
            code,
            places[first],
            Place(spectra.phase_starts[first], tiles, products),
            parts=np.array(
                [each.start - places[first].start for each in places[first : first + parts.number]]
            ),
        )
        for first in range(0, len(places), parts.number)
    ]


def source_places(plan: TiledPlan) -> list[Place]:
    return list(_in_window(plan, plan.source, True))


def target_places(plan: TiledPlan) -> list[Place]:
    return list(_in_window(plan, plan.target, False))


class Piece(NamedTuple):
    """The part of the kernel that joins one source phase to one target phase.

    Attributes:
        taps: For each axis, its taps of the kernel.
        products: The numbers of the products in which it is not zero.
    """

    source_phase: int
    target_phase: int
    taps: tuple[range, ...]
    products: Offsets

    def kernel_matrices(
        self, tiled_axes: list[TiledAxis]
    ) -> Iterator[tuple[tuple[float, ...], ...]]:
        for tiled, taps in zip(tiled_axes, self.taps, strict=True):
            rows = tiled.matrices.kernel[: tiled.products - (len(taps) < tiled.taps)]
            yield tuple(row[: len(taps)] for row in rows)


def pieces_of(tiled_axes: list[TiledAxis]) -> Iterator[Piece]:
    sources = [tiled.source_phases for tiled in tiled_axes]
    targets = [tiled.target_phases for tiled in tiled_axes]
    for phases in itertools.product(*(range(len(tiled.kernel_taps)) for tiled in tiled_axes)):
        taps = tuple(t.kernel_taps[phase] for t, phase in zip(tiled_axes, phases, strict=True))
        if not all(taps):
            continue
        products = [
            steps(tiled.products_of(phase), math.prod(t.products for t in tiled_axes[axis + 1 :]))
            for axis, (tiled, phase) in enumerate(zip(tiled_axes, phases, strict=True))
        ]
        # An axis has phases at one end at most, and clipping drops its phase at the other.
        source, target = (int(np.ravel_multi_index(phases, n, "clip")) for n in (sources, targets))
        yield Piece(source, target, taps, offsets(*products))
