"""Builds tables of offsets. One that depends on open sizes is a `Lattice`, or a tuple of them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opreg.sizes import Size, settled, sizes_in
from opreg_numba._jit.storing import Lattice


def steps(count: int, step: int, first: int = 0) -> Any:
    """Return `count` offsets, `step` apart."""
    if type(count) is not int or type(step) is not int or type(first) is not int:
        count, step, first = map(settled, (count, step, first))
        step = 0 if type(count) is int and count <= 1 else step
        if sizes_in((count, step, first)):
            return Lattice(first, [(count, step)])
    if count > 1 and step:
        return np.arange(first, first + count * step, step, dtype=np.int64)
    return np.array([first] * count, np.int64)


def count_of(table: Any) -> Any:
    """Do as `len`, which would fix an open size."""
    return table.count if type(table) is Lattice else len(table)


def listed(table: Any) -> list[Any]:
    """Return a table's offsets. This fixes their number."""
    if type(table) is not Lattice:
        return table.tolist() if isinstance(table, np.ndarray) else [*table]
    multiples = ([index * step for index in range(count)] for count, step in table.axes)
    return [sum(parts, table.first) for parts in itertools.product(*multiples)]


def _as_lattice(table: Any) -> Lattice | None:
    """Return a table as a lattice, if it is one or is evenly spaced."""
    if type(table) is Lattice:
        return table
    values = listed(table)
    if len(values) <= 1:
        return Lattice(sum(values), [] if values else [(0, 0)])
    step = values[1] - values[0]
    is_even = all(b - a == step for a, b in itertools.pairwise(values))
    return Lattice(values[0], [(len(values), step)]) if is_even else None


def offsets(*axes: Any) -> Any:
    """Return every sum of one offset from each axis: [0, 10] and [1, 2] give [1, 2, 11, 12]."""
    if Lattice in map(type, axes) or sizes_in(axes):
        lattices = [each for each in map(_as_lattice, axes) if each is not None]
        if len(lattices) < len(axes):
            return tuple(map(sum, itertools.product(*map(listed, axes))))
        wide = [a for each in lattices for a in each.axes if type(a[0]) is Size or a[0] != 1]
        first = sum(each.first for each in lattices)
        if sizes_in([first, wide]):
            return Lattice(first, wide)
        axes = [first], *itertools.starmap(steps, wide)
    table, shift = None, 0
    for along in axes:
        if len(along) == 1:  # as most are, which need not cost a call of NumPy
            shift += int(along[0])
        elif table is None:
            table = np.asarray(along, np.int64).ravel()
        else:
            table = np.add.outer(table, np.asarray(along, np.int64)).ravel()
    return np.array([shift], np.int64) if table is None else table + shift


def scaled(table: NDArray[Any], factor: int) -> Any:
    """Multiply a plain table by a number, which may be open."""
    if type(factor := settled(factor)) is int:
        return table * factor
    return tuple(offset * factor for offset in table.tolist())


def side_by_side(blocks: Sequence[Sequence[Any]]) -> tuple[Any, int]:
    """Make one table of the rows of several blocks of columns, and count those rows."""
    if all(isinstance(column, np.ndarray) for block in blocks for column in block):
        table = np.concatenate([np.stack(block, 1) for block in blocks])
        return table, len(table)
    rows = [row for block in blocks for row in zip(*map(listed, block), strict=True)]
    return tuple(itertools.chain(*rows)), len(rows)
