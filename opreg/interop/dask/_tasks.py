"""What the workers run. No task writes to its arguments, so any can be run again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

import opreg
from opreg import DTypeError
from opreg.activation import finish
from opreg.chunking import Selection
from opreg.extend import Array, as_array

_LOSSY_KINDS = {*product("fc", "biu"), ("c", "f")}


def _slices(ranges: Iterable[range]) -> tuple[slice, ...]:
    return tuple(
        slice(each.start, None if each.stop < 0 else each.stop, each.step) for each in ranges
    )


def copy_box(box: tuple[range, ...], block: Array) -> Array:
    """Copy a box out of a block, as a view would keep all of the block in memory."""
    return np.array(block[_slices(box)], subok=True)


def _checked(name: str, piece: Any, dtype: np.dtype[Any]) -> Array:
    """Refuse a chunk that would lose something when cast to the dtype that its array declares."""
    array = as_array(name, piece)
    if (array.dtype.kind, dtype.kind) in _LOSSY_KINDS:
        raise DTypeError(f"{name} has a chunk of {array.dtype}, which is not the dtype it declares")
    return array


@dataclass(frozen=True)
class Assembly:
    """How one input of a call is put together: the places that each of its pieces fills."""

    shape: tuple[int, ...]
    places: tuple[tuple[range, ...], ...]

    def join(self, name: str, given: Iterable[Any], dtype: np.dtype[Any]) -> Array:
        pieces = [_checked(name, piece, dtype) for piece in given]
        if self.places == (tuple(map(range, self.shape)),) and pieces[0].shape == self.shape:
            return np.asarray(pieces[0], dtype)
        joined = np.zeros(self.shape, dtype)
        for places, piece in zip(self.places, pieces, strict=True):
            joined[_slices(places)] = piece
        return joined


@dataclass(frozen=True)
class Call:
    """Runs an operator on inputs that it joins from pieces, which it is given in order."""

    operator: str
    assemblies: dict[str, Assembly]
    params: dict[str, Any]
    config: dict[str, Any]
    dtypes: dict[str, np.dtype[Any]]

    def __call__(self, *pieces: Array) -> Array:
        rest = iter(pieces)
        inputs: dict[str, Any] = {
            name: assembly.join(name, islice(rest, len(assembly.places)), self.dtypes[name])
            for name, assembly in self.assemblies.items()
        }
        with opreg.config(**self.config):
            return opreg.invoke(self.operator, **inputs, **self.params)


def fold(selections: tuple[Selection, ...], shape: tuple[int, ...], padded: Array) -> Array:
    """Undo padding in a gradient: add each place of `padded` to the element that it copied."""
    chunk = np.zeros(shape, padded.dtype)
    with np.errstate(all="ignore"):
        for copies in product(*(selection.copies for selection in selections)):
            places, source = zip(*copies, strict=True)
            repeated = tuple(at for at, each in enumerate(places) if len(each) > len(source[at]))
            found = padded[_slices(places)]
            chunk[_slices(source)] += found.sum(repeated, keepdims=True) if repeated else found
    return chunk


def add(first: Array, *others: Array) -> Array:
    total = first.copy()
    with np.errstate(all="ignore"):
        for other in others:
            total += other
    return total


@dataclass(frozen=True)
class Finish:
    """Adds inputs such as the bias to a finished sum, activates it, and rounds it to `dtype`.

    Attributes:
        axes: The axes of the sum that each of those inputs has.
    """

    assemblies: dict[str, Assembly]
    axes: Mapping[str, tuple[int, ...]]
    params: dict[str, Any]
    dtype: np.dtype[Any]

    def __call__(self, total: Array, *pieces: Array) -> Array:
        rest, addends = iter(pieces), []
        for name, assembly in self.assemblies.items():
            addend = assembly.join(name, islice(rest, len(assembly.places)), total.dtype)
            missing = [axis for axis in range(total.ndim) if axis not in self.axes[name]]
            addends.append(np.expand_dims(addend, missing))
        if addends or self.params.get("activation"):
            finish(total := total.copy(), self.params, *addends)
        with np.errstate(all="ignore"):
            return total.astype(self.dtype, copy=False)
