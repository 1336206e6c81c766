"""The conformance kit's calls of `Assemble` and `Resample`."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.common.cases import DTYPES, AxisGuide, ShapeGuide
from opreg._operators.moving.pieces import MAX_INPUTS
from opreg.cases import HUNDREDS, SIZES, Expectations, Knob, Knobs, Shapes, per_axis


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
    knobs = ShapeGuide.knobs | {
        "dtype": Knob(("float32", "float64", "uint8", "int16", "int64", "complex128", "bool")),
        "step": Knob((1, 1, 1, 0, -1, 2, 3, 4, 5), is_per_axis=True),
        "turn": Knob((0, 1, 2, 3)),
        "parts": Knob((1, 1, 2, 3, MAX_INPUTS + 1)),
        "joined axis": Knob((-1, 0, 1)),
    }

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


class ResampleGuide(AxisGuide):
    edges = (*AxisGuide.edges, ("rows", 0))
    long_axes = dict.fromkeys(("size", "rows"), HUNDREDS)
    knobs = AxisGuide.knobs | {
        "dtype": Knob((*DTYPES, "uint8", "int64")),
        "size": Knob((1, 2, 3, 5, *SIZES), is_per_axis=True),
        "axis": Knob((0, 0, -1, 1, -2)),
        "rows": Knob(SIZES),
        "index axes": Knob((1, 1, 1, 0, 2)),
        "taps": Knob((None, 1, 2, 2, 3, 4, 7)),  # None stands for a call without weights
    }

    def setting(self, name: str, value: Any) -> Knobs | None:
        return {"taps": 2 if value else None} if name == "weights" else None

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        (shapes, _), picks = super().call(knobs, params), (knobs["rows"], 2)[: knobs["index axes"]]
        if knobs["taps"] is None:
            return shapes | {"indices": picks}, params
        return shapes | dict.fromkeys(("indices", "weights"), (*picks, knobs["taps"])), params

    def dtypes(self, knobs: Knobs) -> dict[str, str]:
        return {"indices": "int64"}

    def expectations(self, problem: Problem) -> Expectations:
        taps = problem.inputs["weights"].shape[-1] if "weights" in problem.inputs else 1
        return Expectations(terms=taps, is_exact=True)
