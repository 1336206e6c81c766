"""The base of the `via` kernels: looks at a call's arrays, and picks one of several rewrites.

A problem only says "int64", so that is too early to know whether float32 would be exact. Each
rewrite is planned when a call first needs it.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

from opreg import Op, Problem, Rewrite
from opreg._operators.convolution.rewrites.adapter import argument_names
from opreg._operators.convolution.roles import ROLES
from opreg.extend import Array, Dispatched


class Operand:
    """One input in the caller's dtype. A bound one keeps what has been worked out from it."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.derived: dict[Hashable, Any] = {}


class Switch(Op, ABC):
    """Runs each call through the rewrite that `choose` returns for its operands.

    Attributes:
        factors: The names of the two inputs that are multiplied. A weight is the second.
    """

    casts_inputs = True

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.factors = tuple(ROLES[problem.operator].inputs)
        self._names = argument_names(problem)
        self._ops: dict[str, Op] = {}

    @abstractmethod
    def choose(self, operands: dict[str, Operand]) -> Rewrite:
        """Return a rewrite that applies to the problem. Its name must tell it from the others."""

    def op_for(self, rewrite: Rewrite) -> Op:
        inner = rewrite.restate(self.problem)
        assert inner is not None
        return rewrite.wrap(self.problem, inner, Dispatched(inner))

    def pack(self, name: str, array: Array) -> Operand:
        return Operand(array)

    def compute(self, out: Array, *inputs: Any) -> None:
        constants = self.problem.constants
        operands = {
            name: value if name in constants else self.pack(name, value)
            for name, value in zip(self._names, inputs, strict=True)
            if value is not None
        }
        rewrite = self.choose(operands)
        if (op := self._ops.get(rewrite.name)) is None:
            op = self._ops[rewrite.name] = self.op_for(rewrite)
            self.workspace = max(self.workspace, op.workspace)
        ready = {name: operand.array for name, operand in operands.items()}
        for name in constants:
            derived, key = operands[name].derived, (rewrite.name, op.packing)
            if key not in derived:
                derived[key] = op.pack(name, ready[name])
            ready[name] = derived[key]
        op.compute(out, *map(ready.get, self._names))
