"""A second try with direct sums, for outputs that a faster method may have got wrong."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from numpy.typing import NDArray

import opreg
from opreg_numba._conv.common.plans import Plan


class Packings(NamedTuple):
    """A constant weight for a kernel that may need a second try.

    Attributes:
        own: Packed for that kernel.
        direct: Packed for the direct kernel, by its `packing`, once a call has needed it.
    """

    own: Any
    plain: NDArray[Any]
    direct: dict[Hashable, Any]


class Recomputation:
    """Runs a problem on a direct Op, which is planned and compiled only if it is ever needed."""

    def __init__(
        self,
        problem: opreg.Problem,
        plan: Callable[[], Plan],
        make_op: Callable[[opreg.Problem, Any], opreg.Op],
    ) -> None:
        self._make: Callable[[], opreg.Op] = lambda: make_op(problem, plan())
        self._op: opreg.Op | None = None

    def op(self) -> opreg.Op:
        self._op = self._op or self._make()
        return self._op

    def _repacked(self, weight: Packings) -> Any:
        op = self.op()
        if op.packing not in weight.direct:
            weight.direct[op.packing] = op.pack("weight", weight.plain)
        return weight.direct[op.packing]

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        own = (self._repacked(each) if isinstance(each, Packings) else each for each in inputs)
        self.op().compute(out, *own)
