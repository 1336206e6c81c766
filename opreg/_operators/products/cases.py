"""Guides the conformance kit to valid products."""

import math
from typing import Any

import numpy as np

from opreg import Problem
from opreg._operators.common.cases import (
    DTYPE_KNOB,
    ELEMENTS,
    FINISH_KNOBS,
    PRODUCTS,
    expectations_of_sum,
)
from opreg._operators.products.inference import turned
from opreg.cases import (
    HUNDREDS,
    SIZES,
    TENS,
    CaseGuide,
    Expectations,
    Knob,
    Knobs,
    Shapes,
    per_axis,
)
from opreg.extend import Array

_SIDES = ("rows", "depth", "columns")
_LENGTHS = {"queries": HUNDREDS, "keys": HUNDREDS, "width": TENS, "value_width": TENS}
# A mask's axes: batch, heads, queries and keys, or 1 where it broadcasts.
_MASK_AXES = ("qk", "bhqk", "b11k", "b1qk", "hqk", "k", "q1")


class FullyConnectedGuide(CaseGuide):
    edges = (("size", 0), ("num_hidden", 0), ("size", 131), ("num_hidden", 131))
    long_axes = {"size": HUNDREDS, "num_hidden": HUNDREDS}
    typical = {"size": 3, "num_hidden": 3}
    knobs = {
        "dtype": DTYPE_KNOB,
        "rank": Knob((2, 2, 2, 3, 4, 1)),
        "size": Knob((*SIZES, 130), True),
        "num_hidden": Knob(SIZES),
        "flatten": Knob((True, False)),
        **FINISH_KNOBS,
    }

    def setting(self, name: str, value: Any) -> Knobs | None:
        if name == "ndim":
            return {"rank": value, "flatten": False} if value > 0 else {}
        return None

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        data, hidden = per_axis(knobs["size"], knobs["rank"]), knobs["num_hidden"]
        split = 1 if knobs["flatten"] else -1
        shapes = {"data": data, "weight": (hidden, math.prod(data[split:]))}
        if not knobs["no_bias"]:
            shapes["bias"] = (hidden,)
        if knobs["residual"]:
            shapes["residual"] = (*data[:split], hidden)
        return shapes, {name: value for name, value in params.items() if name != "no_bias"}

    def cost(self, problem: Problem) -> float:
        products = math.prod(problem.output.shape) * problem.inputs["weight"].shape[1]
        elements = max(math.prod(spec.shape) for spec in (*problem.inputs.values(), problem.output))
        return float(max(products / PRODUCTS, elements / ELEMENTS))

    def expectations(self, problem: Problem) -> Expectations:
        return expectations_of_sum(problem, problem.inputs["weight"].shape[1], "data")


class MatMulGuide(CaseGuide):
    edges = tuple((name, 0) for name in (*_SIDES, "batch"))
    long_axes = dict.fromkeys(_SIDES, HUNDREDS)
    typical = dict.fromkeys(_SIDES, 3)
    knobs = {
        "dtype": DTYPE_KNOB,
        "ndim": Knob((2, 3, 3, 4, 5)),
        "batch": Knob((1, 2, 3), True),
        "broadcast": Knob((None, None, "a", "b"), True),  # which input has size 1 there
        "shorter": Knob((None, None, "a", "b")),  # which lacks the first axis
        **dict.fromkeys(_SIDES, Knob(SIZES)),
        **dict.fromkeys(("transpose_a", "transpose_b"), Knob((False, True))),
    }

    def rank(self, knobs: Knobs) -> int:
        return max(int(knobs["ndim"]) - 2, 1)

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        batch, broadcast = (per_axis(knobs[n], knobs["ndim"] - 2) for n in ("batch", "broadcast"))
        shapes = {}
        for name, sides in (("a", _SIDES[:2]), ("b", _SIDES[1:])):
            own = [1 if who == name else size for size, who in zip(batch, broadcast, strict=True)]
            shape = (*own[knobs["shorter"] == name :], *(knobs[side] for side in sides))
            shapes[name] = turned(shape, knobs[f"transpose_{name}"])
        return shapes, params

    def cost(self, problem: Problem) -> float:
        return math.prod(problem.output.shape) * self.expectations(problem).terms / PRODUCTS

    def expectations(self, problem: Problem) -> Expectations:
        depth = turned(problem.inputs["a"].shape, problem.params.transpose_a)[-1]
        spoilt = [(name, value) for name in "ab" for value in (math.nan, math.inf)]
        return Expectations(terms=depth, is_exact=True, non_finite=spoilt)


class AttentionGuide(CaseGuide):
    edges = tuple((name, 0) for name in ("batch", *_LENGTHS))
    long_axes = _LENGTHS
    typical = dict.fromkeys(_LENGTHS, 3)
    knobs = {
        "dtype": Knob(("float32", "float32", "float64", "float16", "bfloat16")),
        **dict.fromkeys(("batch", "key_heads", "group"), Knob((1, 1, 2, 3))),
        **dict.fromkeys(_LENGTHS, Knob(SIZES)),
        **dict.fromkeys(("causal", "cached", "mask", "boolean_mask"), Knob((False, True))),
        "mask_axes": Knob(_MASK_AXES),
        "scale": Knob((None, 0.25, -0.1)),
    }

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
        return float(math.prod(rows) * keys * (query_width + width + 8) / PRODUCTS)

    def expectations(self, problem: Problem) -> Expectations:
        # Whether a NaN shows in a query that may see no key is left to the kernel.
        return Expectations(non_finite=[] if "mask" in problem.inputs else None)
