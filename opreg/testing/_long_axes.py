"""Cases in which one axis is longer than any usual block, and the others are short.

A kernel that works in blocks of 64 columns may lose the 65th. A case that is large on every axis
would find that too, but slowly.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from random import Random

from opreg._problem import as_dtype
from opreg.cases import Knobs
from opreg.testing._drawing import Drawer
from opreg.testing._space import Axis

# Tried in turn, for a kernel that has a limit or takes only whole vectors.
_LENGTHS = (531, 576, 512, 275, 256, 147, 128, 67, 64, 35, 32)
_ALLOWANCE = 8  # times the usual cost of a case, as these get few checks


def _at_every_rank(drawer: Drawer, start: Knobs) -> list[Knobs]:
    """Return the case, and its like with each other number of axes that the kernel takes."""
    space = drawer.space
    by_rank = {space.rank(start): start}
    for name, knob in space.knobs.items():
        for other in (start | {name: value} for value in knob.values):
            if space.rank(other) not in by_rank and drawer.is_inside(other):
                by_rank[space.rank(other)] = other
    return list(by_rank.values())


def _stretched(drawer: Drawer, axis: Axis, bases: Sequence[Knobs]) -> Iterator[Knobs]:
    """Yield the case with the longest such axis that any of the bases allows, if there is one."""
    lengths = [length for length in _LENGTHS if length <= axis.length]
    fitting = [base for base in bases if axis in drawer.space.long_axes(base)]
    for length, base in product(lengths, fitting):
        knobs = drawer.space.stretch(base, axis, length)
        case = drawer.case(knobs, tries_reference=False)
        # A parameter need not be a size at all.
        shapes = (case.problem.output.shape, *case.shapes.values()) if case else ()
        if any(size >= length for shape in shapes for size in shape) and drawer.is_inside(knobs):
            yield knobs
            return


def long_cases(
    drawer: Drawer, typical: Knobs, drawn: Sequence[Knobs], random: Random
) -> list[Knobs]:
    """Stretch each axis of a plain case in turn, and then some axes of the drawn cases."""
    space = drawer.space
    drawer.allow_slower(_ALLOWANCE)
    # A long sum in 16 bits may overflow, or round too often, in a kernel that is right.
    wide = [knobs for knobs in drawn if as_dtype(knobs["dtype"]).itemsize != 2]
    sizes = {axis.knob for knobs in wide for axis in space.long_axes(knobs)}
    short = {name: value for name, value in space.typical.items() if name in sizes}
    variants = [(knobs | short, knobs) for knobs in wide]
    bases = [*_at_every_rank(drawer, typical), *(k for pair in variants for k in pair)]
    axes = dict.fromkeys(axis for base in bases for axis in space.long_axes(base))
    mixed = [(axis, pair) for pair in variants for axis in space.long_axes(pair[0])]
    mixed = random.sample(mixed, min(len(mixed), len(drawn) ** 2 // 4))
    wanted = [*((axis, bases) for axis in axes), *mixed]
    return [knobs for axis, among in wanted for knobs in _stretched(drawer, axis, among)]
