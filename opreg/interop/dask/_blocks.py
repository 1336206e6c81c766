"""Turns inputs into Dask arrays, and finds which of their blocks hold the selected elements."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from opreg import DTypeError, ShapeError
from opreg.chunking import Copy, Selection


def check(name: str, array: Any) -> None:
    """Refuse a Dask array whose shape is unknown, or whose chunks are not plain NumPy arrays."""
    if hasattr(array, "expr"):
        raise DTypeError(
            f"{name} comes from Dask's query planning, which opreg does not support; "
            'set "array.query-planning" to False in Dask\'s config before dask.array is imported'
        )
    if any(map(math.isnan, array.shape)):
        raise ShapeError(
            f"{name} has unknown chunk sizes, so its shape is {array.shape}; "
            f"call {name}.compute_chunk_sizes() first"
        )
    chunk = meta_from_array(array)
    if isinstance(chunk, np.ma.MaskedArray):
        raise DTypeError(
            f"{name} has masked chunks, whose mask would be lost; pass dask.array.ma.filled({name})"
        )
    if not isinstance(chunk, np.ndarray | np.generic):
        raise DTypeError(f"{name} has chunks of type {type(chunk).__name__}, not NumPy arrays")


def as_blocks(array: Any) -> Any:
    """Return a Dask array with no needless empty chunk. A NumPy array is copied, as one block."""
    if not isinstance(array, da.Array):
        return da.from_array(array, chunks=-1)
    # Dask's own broadcasting and reshaping, which gradient rules use, trip over empty chunks.
    for axis, sizes in enumerate(array.chunks):
        kept = [at for at, size in enumerate(sizes) if size] or [0]
        if len(kept) < len(sizes):
            array = array.blocks[(*[slice(None)] * axis, kept)]
    return array


class Piece(NamedTuple):
    """What one block contributes to an input of a small call.

    Attributes:
        block: The block's key in the graph.
        box: The range that is taken from the block on each axis.
        places: Where that goes in the input.
        is_whole: Whether the box is the whole block.
    """

    block: tuple[Any, ...]
    box: tuple[range, ...]
    places: tuple[range, ...]
    is_whole: bool


class Grid:
    """The blocks of one array."""

    def __init__(self, array: Any) -> None:
        self._name, self._chunks = array.name, array.chunks
        self._edges = [[0, *accumulate(sizes)] for sizes in array.chunks]

    def pieces(self, selections: Sequence[Selection]) -> Iterator[Piece]:
        for found in product(*map(_by_block, selections, self._edges)):
            index = tuple(at for at, _ in found)
            box = tuple(copy.source for _, copy in found)
            places = tuple(copy.places for _, copy in found)
            sizes = zip(box, self._chunks, index, strict=True)
            is_whole = all(len(taken) == along[at] for taken, along, at in sizes)
            yield Piece((self._name, *index), box, places, is_whole)


def _by_block(selection: Selection, edges: list[int]) -> Iterator[tuple[int, Copy]]:
    for copy in selection.copies:
        first = bisect_right(edges, copy.source.start) - 1
        for at in range(first, bisect_left(edges, copy.source.stop)):
            yield at, copy.within(range(edges[at], edges[at + 1]))
