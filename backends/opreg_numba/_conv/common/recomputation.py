"""A second try with direct sums, for a call that a faster method got wrong.

A transform mixes all the values of a tile, so one NaN or Inf would reach outputs that have no tap
on it. The kernels watch for that, and hand the call over to here.
"""

import functools
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

import opreg
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.packed import Packed


class Recomputation:
    """Runs a problem on a direct Op, which is planned and compiled only if it is ever needed."""

    def __init__(
        self,
        problem: opreg.Problem,
        work: Correlation,
        plan: Callable[[Correlation], Any],
        make_op: Callable[[opreg.Problem, Any], opreg.Op],
    ) -> None:
        self._op = functools.cache(lambda: make_op(problem, plan(work._replace(is_bound=False))))

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        plain = (each.plain if isinstance(each, Packed) else each for each in inputs)
        self._op().compute(out, *plain)
