"""Transforms a weight into the panels that Winograd's products read."""

import functools
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._conv.common import filters
from opreg_numba._conv.common.packed import Packer
from opreg_numba._conv.winograd import judging, spectra
from opreg_numba._conv.winograd.overhangs import products_by_run
from opreg_numba._conv.winograd.places import Place
from opreg_numba._conv.winograd.plan import WinogradPlan
from opreg_numba._conv.winograd.transforms import Transform, apply, compiled
from opreg_numba._jit.ir import Int, Pointer, loop, minimum, only_if
from opreg_numba._jit.records import Size, each
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.gather_tile import Product
from opreg_numba._micro.staging import Region
from opreg_numba._runtime.tables import offsets, steps
from opreg_numba._target.types import Vectors


class Recipe(NamedTuple):
    """Packs a panel, `block` channels at a time: gather the taps, then transform each piece.

    Attributes:
        spare_size: The scratch that holds those taps.
        gain: Where in the packed panel its gain lies, for judging the results.
    """

    region: Region
    pieces: list[Transform]
    length: Size
    channels: Size
    block: Size
    spare_size: Size
    gain: Size


class _Variant(NamedTuple):
    vectors: Vectors
    width: int


@Routine.plain
def _pack_panel(
    variant: _Variant, recipe: Recipe, weight: Pointer, count: Int, packed: Pointer, taps: Pointer
) -> None:
    gain = judging.Gain(variant.vectors, variant.width)
    for first in loop(0, recipe.channels, recipe.block):
        channels = minimum(recipe.block, recipe.channels - first)
        with only_if((channels < recipe.block) | (first.equals(0) & (count < variant.width))):
            staging.fill_zeros(variant.vectors, taps, recipe.spare_size)
        filters.move_weights(recipe.region, weight, taps, count, first)
        gain.add(taps, recipe.spare_size)
        for piece in each(recipe.pieces, recipe.length):
            apply(piece, taps, packed + first * variant.width, channels, variant.width)
    (packed + recipe.gain).store(gain.largest())


def _products(
    plan: WinogradPlan, pieces: list[spectra.Piece]
) -> tuple[list[Product], list[NDArray[Any]]]:
    """Lay out a packed panel as [target phase][product][source phase][channel][filter].

    Return the matrix products, and for each piece, where its products' weights lie.
    """
    width, channels, count = plan.panels.width, plan.work.channels, plan.tiles.products
    members: list[list[int]] = [[] for _ in range(plan.tiles.target_phases * count)]
    for number, piece in enumerate(pieces):
        for product in piece.products:
            members[piece.target_phase * count + product].append(number)

    @functools.cache
    def columns(*phases: int) -> Any:
        return offsets([plan.spectra.phase_starts[phase] for phase in phases], steps(channels, 1))

    items, packed = [], 0
    places: list[dict[int, int]] = [{} for _ in pieces]
    for index in chain(*products_by_run(plan.tiles)):
        numbers = members[index]
        table = columns(*(pieces[number].source_phase for number in numbers))
        spectrum = index % count * plan.spectra.product_pitch
        items.append(Product(spectrum, packed, index * width, len(table), table))
        for number in numbers:
            places[number][index] = packed
            packed += channels * width
        packed += _gap(plan)
    return items, [np.array([place[index] for index in sorted(place)]) for place in places]


def _gap(plan: WinogradPlan) -> int:
    """Keep the products' weights, which are written side by side, off the same cache sets."""
    line = plan.work.vectors.line
    return line if plan.work.channels * plan.panels.width % (8 * line) == 0 else 0


def packing_of(plan: WinogradPlan) -> tuple[list[Product], Packer]:
    """Return the matrix products on a packed panel, and what packs one by a `Recipe`."""
    work, width, pieces = plan.work, plan.panels.width, list(spectra.pieces_of(plan.tiles))
    items, places = _products(plan, pieces)
    block = filters.tap_region(work, plan.panels, is_inward=True)
    transforms = [
        Transform(
            compiled(work.vectors, piece.kernel_matrices(plan.tiles)),
            piece.place_in(block),
            Place(0, steps(block.channels, width), place),
        )
        for piece, place in zip(pieces, places, strict=True)
    ]
    spare_size, end = block.channels * work.taps * width, items[-1].b + items[-1].depth * width
    recipe = Recipe(
        block.region, transforms, len(transforms), work.channels, block.channels, spare_size, end
    )
    code = _pack_panel.compile(_Variant(work.vectors, width))
    bank = filters.bank_of(work, plan.panels, 1)
    return items, Packer(code, recipe, bank, end + work.vectors.line, 0, 0)
