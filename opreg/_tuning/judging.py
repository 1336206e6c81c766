"""Finds the right result of a problem, and measures how far a kernel is from it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opreg._declare.operator import Operator
from opreg._errors import PluginError, blame, defined_at
from opreg._problem import Array, Problem
from opreg._tuning.deadline import finished_within
from opreg._tuning.operands import in_double, reference_inputs

REFERENCE_SECONDS = 10.0
Outputs = Sequence[Array]
_ROUNDING_STEPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def tolerance(dtype: np.dtype[Any], roundings: int) -> float:
    """Return the error allowed, as a share of the largest output.

    The half-precision formats are summed in float32, so they are allowed just so many roundings.
    """
    if dtype.kind in "biu":
        return 0
    if dtype.name in _ROUNDING_STEPS:
        return roundings * _ROUNDING_STEPS[dtype.name]
    return 5e-5 if dtype.name in ("float32", "complex64") else 1e-12


def _error_limit(operator: Operator, dtype: np.dtype[Any], expected: Array) -> float:
    """Return the largest relative error of a result that is right."""
    if dtype.kind in "biu" and operator._guide and (steps := operator._guide.steps_allowed):
        return steps / (float(np.abs(in_double(expected)).max(initial=0)) or 1)
    return tolerance(dtype, roundings=2)


@np.errstate(all="ignore")
def _relative_error(result: Array, expected: Array) -> float:
    """Return the largest error over the largest expected value. A misplaced NaN or Inf is inf."""
    if np.array_equal(result, expected):
        return 0.0
    is_finite = np.isfinite(expected.astype(result.dtype))
    if not np.array_equal(np.isfinite(result), is_finite):
        return math.inf
    found, wanted = in_double(result[is_finite]), in_double(expected[is_finite])
    largest = float(np.abs(found - wanted).max(initial=0))
    if result.dtype.kind in "biu":
        largest = max(largest, 1)  # they differ, even if by less than a double can tell
    return largest / (float(np.abs(wanted).max(initial=0)) or 1)


def error_and_limit(operator: Operator, result: Outputs, expected: Outputs) -> tuple[float, float]:
    """Return the relative error of the worst output, and the most that it may be."""
    pairs = [
        (_relative_error(found, wanted), _error_limit(operator, found.dtype, wanted))
        for found, wanted in zip(result, expected, strict=True)
    ]
    return max(pairs, key=lambda pair: (not pair[0] <= pair[1], pair[0]))


def _from_reference(
    operator: Operator, problem: Problem, operands: Mapping[str, Array]
) -> Outputs | None:
    reference, culprit = operator.reference, f"{operator.name}: its reference"
    if reference is None:
        return None
    arrays = reference_inputs(operator, operands)
    try:
        with np.errstate(all="ignore"):
            result = finished_within(
                REFERENCE_SECONDS, lambda: problem.split(reference(*arrays, **problem.params))
            )
    except Exception as error:
        raise blame(culprit, error, reference) from error
    if result is None:
        return None
    found, wanted = [np.shape(each) for each in result], [each.shape for each in problem.outputs]
    if found != wanted:
        raise PluginError(
            f"{culprit} returned shape {problem.join(found)}, not {problem.join(wanted)}"
            + defined_at(reference)
        )
    return list(map(np.asarray, result))


def truth_of(
    operator: Operator,
    problem: Problem,
    operands: Mapping[str, Array],
    poll: Callable[[], Mapping[str, Outputs]],
) -> tuple[Outputs, str]:
    """Return the right result and its source: the reference, or else a `poll` of the kernels."""
    expected = _from_reference(operator, problem, operands)
    if expected is not None:
        return expected, "the operator's reference"
    results = poll()

    def votes(name: str) -> int:
        judged = (error_and_limit(operator, other, results[name]) for other in results.values())
        return sum(error <= limit for error, limit in judged)

    elected = max(results, key=votes)
    why = (
        "the operator has no reference"
        if operator.reference is None
        else f"the reference takes over {REFERENCE_SECONDS:g} s"
    )
    return results[elected], f"{elected}, with which most kernels agree ({why})"
