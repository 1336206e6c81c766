"""The conformance kit's calls of `Assemble`: views of the inputs, joined along one axis."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.activation.cases import ShapeGuide
from opreg._operators.assemble.pieces import MAX_INPUTS
from opreg.cases import Expectations, Knob, Knobs, Shapes, per_axis


def _view(sizes: list[int], steps: tuple[int, ...], turn: int) -> tuple[int, int, tuple[int, ...]]:
    """Return the length of a flat array, and the offset and strides of a view of it.

    The view takes every `step`th element on each axis, and its axes are rotated by `turn`.
    """
    length, offset, strides = 1, 0, [0] * len(sizes)
    for place in reversed(range(len(sizes))):
        axis = (place + turn) % len(sizes)
        strides[axis] = steps[axis] * length
        span = max(sizes[axis] - 1, 0) * abs(steps[axis])
        offset += span * length if steps[axis] < 0 else 0
        length *= span + 1
    return length, offset, tuple(strides)


class AssembleGuide(ShapeGuide):
    def __init__(self) -> None:
        knobs = {
            "dtype": Knob(("float32", "float64", "uint8", "int16", "int64", "complex128", "bool")),
            "step": Knob((1, 1, 1, 0, -1, 2, 3, 4, 5), is_per_axis=True),
            "turn": Knob((0, 1, 2, 3)),
            "parts": Knob((1, 1, 2, 3, MAX_INPUTS + 1)),
            "joined axis": Knob((-1, 0, 1)),
        }
        super().__init__(knobs)

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        rank = self.rank(knobs)
        sizes, steps = list(per_axis(knobs["size"], rank)), per_axis(knobs["step"], rank)
        if not knobs["ndim"]:
            return {"x0": (2,)}, {"pieces": ((0, (), 1, (), 0, ()),)}
        axis, shape = knobs["joined axis"] % rank, sizes.copy()
        widths = [sizes[axis] + part % 3 for part in range(knobs["parts"])]
        shape[axis] = sum(widths)
        target = tuple(math.prod(shape[each + 1 :]) for each in range(rank))
        shapes: Shapes = {}
        pieces = []
        for part, sizes[axis] in enumerate(widths):
            length, offset, strides = _view(sizes, steps, knobs["turn"] * (part + 1))
            number, start = part % MAX_INPUTS, sum(widths[:part]) * target[axis]
            shapes[f"x{number}"] = max((length,), shapes.get(f"x{number}", ()))
            pieces.append((number, tuple(sizes), offset, strides, start, target))
        return shapes, {"shape": tuple(shape), "pieces": tuple(pieces)}

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(is_exact=True)
