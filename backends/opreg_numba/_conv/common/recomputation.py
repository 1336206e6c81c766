"""A second try with direct sums, for what a faster method may get wrong."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from numpy.typing import NDArray

import opreg
from opreg_numba._conv.common.plans import Plan
from opreg_numba._runtime.job import JobOp


class Packings(NamedTuple):
    """A constant weight for a kernel that may need a second try.

    Attributes:
        own: Packed for that kernel, or None if the weight always needs direct sums.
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
        make_op: Callable[[opreg.Problem, Any], JobOp],
    ) -> None:
        self._make: Callable[[], JobOp] = lambda: make_op(problem, plan())
        self._op: JobOp | None = None

    def op(self) -> JobOp:
        self._op = self._op or self._make()
        return self._op

    def _repacked(self, weight: Packings) -> Any:
        op = self.op()
        if op.packing not in weight.direct:
            weight.direct[op.packing] = op.pack("weight", weight.plain)
        return weight.direct[op.packing]

    def packings(self, own: Any, plain: NDArray[Any]) -> Packings:
        """Hold a constant weight. One that has no form of its own is packed for direct sums now."""
        weight = Packings(own, plain, {})
        if own is None:
            self._repacked(weight)
        return weight

    def repacked(self, arguments: Iterable[Any]) -> list[Any]:
        """Return a call's arguments as the direct Op takes them."""
        return [self._repacked(each) if isinstance(each, Packings) else each for each in arguments]

    def compute(self, *arguments: Any) -> None:
        self.op().compute(*self.repacked(arguments))
