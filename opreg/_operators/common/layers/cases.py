"""What the conformance kit draws for every layer, and what it may demand of a sum of products."""

import math

from opreg import Problem
from opreg._operators.activation.params import ACTIVATION_KNOB, SLOPE_KNOB, is_exact
from opreg.cases import Expectations, Knob

DTYPE_KNOB = Knob(
    ("float32", "float32", "float64", "float16", "bfloat16", "complex64", "complex128", "int64")
)
FINISH_KNOBS = {
    "activation": ACTIVATION_KNOB,
    "slope": SLOPE_KNOB,
    "no_bias": Knob((True, False, False)),
    "residual": Knob((False, False, True)),
}


def expectations_of_sum(problem: Problem, terms: int, data: str) -> Expectations:
    """Describe outputs that each sum `terms` products, of the input named `data` and another."""
    activation = problem.params.get("activation")
    # A kernel may give NaN where the sum is Inf, and an activation makes only the Inf finite.
    values = (math.nan,) if activation else (math.nan, math.inf)
    spoilt = [name for name in (data, "residual") if name in problem.inputs]
    return Expectations(
        terms=terms,
        is_exact=is_exact(activation),
        without_activation={"activation": None} if activation else {},
        non_finite=[(name, value) for name in spoilt for value in values],
        factors=(data, "weight") if "weight" in problem.inputs else None,
    )
