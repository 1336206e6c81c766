"""Guides the conformance kit to valid calls of Attention."""

import math
from typing import Any

import numpy as np

from opreg import Problem
from opreg.cases import HUNDREDS, SIZES, TENS, CaseGuide, Expectations, Knob, Knobs, Shapes
from opreg.extend import Array

_PRODUCTS = 500_000  # the most that one case usually has
_SIDES = {"queries": HUNDREDS, "keys": HUNDREDS, "width": TENS, "value_width": TENS}
# A mask's axes: batch, heads, queries and keys, or 1 where it broadcasts.
_MASK_AXES = ("qk", "bhqk", "b11k", "b1qk", "hqk", "k", "q1")


class AttentionGuide(CaseGuide):
    edges = tuple((name, 0) for name in ("batch", *_SIDES))
    long_axes = _SIDES
    typical = dict.fromkeys(_SIDES, 3)

    def __init__(self) -> None:
        self.knobs = {
            "dtype": Knob(("float32", "float32", "float64", "float16", "bfloat16")),
            **dict.fromkeys(("batch", "key_heads", "group"), Knob((1, 1, 2, 3))),
            **dict.fromkeys(_SIDES, Knob(SIZES)),
            **dict.fromkeys(("causal", "mask", "boolean_mask"), Knob((False, True))),
            "mask_axes": Knob(_MASK_AXES),
            "scale": Knob((None, 0.25, -0.1)),
        }

    def rank(self, knobs: Knobs) -> int:
        return 1

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        query = knobs["batch"], knobs["key_heads"] * knobs["group"], knobs["queries"]
        key = knobs["batch"], knobs["key_heads"], knobs["keys"]
        shapes: Shapes = {
            "query": (*query, knobs["width"]),
            "key": (*key, knobs["width"]),
            "value": (*key, knobs["value_width"]),
        }
        if knobs["mask"]:
            sizes = dict(zip("bhqk1", (*query, knobs["keys"], 1), strict=True))
            shapes["mask"] = tuple(sizes[axis] for axis in knobs["mask_axes"])
        return shapes, params

    def dtypes(self, knobs: Knobs) -> dict[str, str]:
        return {"mask": "bool"} if knobs["boolean_mask"] else {}

    def operands(
        self, problem: Problem, random: "np.random.Generator", is_whole: bool
    ) -> dict[str, Array]:
        """Hide a third of the keys, so that a short row is now and then hidden altogether."""
        if (mask := problem.inputs.get("mask")) is None:
            return {}
        is_seen = np.asarray(random.random(mask.shape) > 1 / 3)
        added = np.where(is_seen, random.integers(-2, 3, mask.shape), -np.inf)
        return {"mask": is_seen if mask.dtype == bool else added.astype(problem.output.dtype)}

    def cost(self, problem: Problem) -> float:
        keys, width = problem.inputs["value"].shape[2:]
        *rows, query_width = problem.inputs["query"].shape
        return float(math.prod(rows) * keys * (query_width + width + 8) / _PRODUCTS)

    def expectations(self, problem: Problem) -> Expectations:
        # Whether a NaN shows in a query that may see no key is left to the kernel.
        return Expectations(non_finite=[] if "mask" in problem.inputs else None)
