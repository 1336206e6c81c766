"""The conformance kit's calls of `Resample`. On a short axis, some indices fall outside it."""

from typing import Any

from opreg import Problem
from opreg._operators.common.axes.cases import DTYPES, AxisGuide
from opreg.cases import HUNDREDS, SIZES, Expectations, Knob, Knobs, Shapes


class ResampleGuide(AxisGuide):
    edges = (*AxisGuide.edges, ("rows", 0))
    long_axes = dict.fromkeys(("size", "rows"), HUNDREDS)

    def __init__(self) -> None:
        knobs = {
            "dtype": Knob((*DTYPES, "uint8", "int64")),
            "size": Knob((1, 2, 3, 5, *SIZES), is_per_axis=True),
            "axis": Knob((0, 0, -1, 1, -2)),
            "rows": Knob(SIZES),
            "index axes": Knob((1, 1, 1, 0, 2)),
            "taps": Knob((None, 1, 2, 2, 3, 4, 7)),  # None stands for a call without weights
        }
        super().__init__(knobs)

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
