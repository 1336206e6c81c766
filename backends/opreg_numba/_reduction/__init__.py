"""Reductions, softmax and normalisation, on the lines of an (outer, length, inner) array.

A task takes a tile of neighbouring lines, small enough to stay in the cache between its passes.
Each operator is written once, in `op`, as totals of each line, arithmetic on those totals,
and a last pass that writes the result. `tiles` does those steps for each way that lines may lie.
"""

from opreg import Problem, when
from opreg.axes import Lines


def _is_one_run(problem: Problem) -> bool:
    lines = Lines.of(problem)
    return lines is not None and lines.group == 1 and lines.length > 0


REDUCE_CONDITIONS = [~when.kind("prod"), when.that("neighbouring axes, none empty", _is_one_run)]
NORMALIZE_CONDITIONS = [
    when.that("the axes of a layer, instance or group norm", lambda p: Lines.of(p) is not None)
]
