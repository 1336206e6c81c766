"""The conformance kit's calls of `Filter` and `Polyphase`."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.filters.inference import MODES
from opreg.cases import SIZES, CaseGuide, Expectations, Knob, Knobs, Shapes, per_axis

_PRODUCTS = 400_000


class FilterGuide(CaseGuide):
    knobs = {
        "dtype": Knob(("float32", "float64", "uint8", "int16", "int64")),
        "rank": Knob((1, 2, 2, 3, 4)),
        "form": Knob(("dense", "separable", "mean")),
        "length": Knob((*SIZES, 150), is_per_axis=True),
        "taps": Knob((1, 1, 2, 3, 5, 19), is_per_axis=True),
        "offset": Knob((0, 0, -1, -4, 2), is_per_axis=True),
        "growth": Knob((0, 0, 0, 3), is_per_axis=True),
        "mode": Knob(MODES, is_per_axis=True),
        "fold": Knob((0, 1, -1), is_per_axis=True),
        "has_fill": Knob((False, True)),
        "freedom": Knob(("none", "fuse", "reorder")),
        "skip_zeros": Knob((False, True)),
        "sums": Knob(("float64", "float32")),
    }

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        rank, form = knobs["rank"], knobs["form"]
        lengths, kernel, start, growth, modes = (
            per_axis(knobs[name], rank) for name in ("length", "taps", "offset", "growth", "mode")
        )
        shape = tuple(map(sum, zip(lengths, growth, strict=True)))
        passes = [axis for axis in reversed(range(rank)) if kernel[axis] > 1] or [0]
        if form == "mean":
            passes, shape = [kernel.index(max(kernel))], lengths
            kernel = tuple(taps if axis in passes else 1 for axis, taps in enumerate(kernel))
            start = tuple(first * (axis in passes) for axis, first in enumerate(start))
        params = params | {"kernel": kernel, "start": start, "shape": shape, "modes": modes}
        if knobs["dtype"] != "float32" or form == "mean":
            params.pop("sums", None)  # the kit's tolerance goes by the output's dtype
        shapes: Shapes = {"data": lengths}
        if form != "dense":
            params["passes"] = tuple(passes)
        if form == "separable":
            params["folds"] = [per_axis(knobs["fold"], rank)[a] * (kernel[a] % 2) for a in passes]
        if form != "mean":
            shapes["weights"] = kernel if form == "dense" else (sum(kernel[a] for a in passes),)
        return shapes | ({"fill": (1,)} if knobs["has_fill"] else {}), params

    def cost(self, problem: Problem) -> float:
        sizes = zip(problem.output.shape, problem.params.kernel, strict=True)
        return float(math.prod((size + 4) * taps for size, taps in sizes) / _PRODUCTS)

    def expectations(self, problem: Problem) -> Expectations:
        terms, is_mean = math.prod(problem.params.kernel), "weights" not in problem.inputs
        return Expectations(terms=terms, is_exact=not is_mean)


class PolyphaseGuide(CaseGuide):
    knobs = {
        "dtype": Knob(("float32", "float64")),
        "lines": Knob((1, 2, 5)),
        "up": Knob((1, 2, 3, 7)),
        "taps": Knob(SIZES),
        "count": Knob((*SIZES, 7000)),
        "down": Knob((1, 2, 3, 10)),
        "first": Knob((0, 1, 9)),
        "has_pairs": Knob((False, False, True)),
    }
    edges = (("lines", 0), ("count", 0))

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        last = knobs["first"] + max(knobs["count"] - 1, 0) * knobs["down"]
        pair = (2,) * knobs["has_pairs"]
        data = (knobs["lines"], last // knobs["up"] + knobs["taps"], *pair)
        return {"data": data, "phases": (knobs["up"], knobs["taps"], *pair)}, params

    def cost(self, problem: Problem) -> float:
        return float(problem.output.shape[-1] * 50 / _PRODUCTS)

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(terms=math.prod(problem.inputs["phases"].shape[1:]), is_exact=True)
