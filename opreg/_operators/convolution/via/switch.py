"""The base of the `via` kernels: looks at a call's arrays, and picks one of several rewrites.

A problem only says "int64", so that is too early to know whether float32 would be exact. Each
rewrite is planned when a call first needs it.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import opreg
from opreg import Op, Problem, Rewrite
from opreg._operators.common.activations import finish
from opreg._operators.convolution.roles import ROLES
from opreg.extend import Adapter, Array, Dispatched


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
        places = (at for at, value in enumerate(inputs) if value is not None)
        place_of, ready = dict(zip(self.problem.inputs, places, strict=True)), [*inputs]
        operands = {
            name: inputs[at] if name in constants else self.pack(name, inputs[at])
            for name, at in place_of.items()
        }
        rewrite = self.choose(operands)
        if (op := self._ops.get(rewrite.name)) is None:
            op = self._ops[rewrite.name] = self.op_for(rewrite)
            self.workspace = max(self.workspace, op.workspace)
        key = rewrite.name, op.packing
        for name, operand in operands.items():
            if name in constants and key not in operand.derived:
                operand.derived[key] = op.pack(name, operand.array)
            ready[place_of[name]] = operand.derived[key] if name in constants else operand.array
        op.compute(out, *ready)


def bare(problem: Problem) -> Problem:
    """Restate a problem with no bias, residual or activation."""
    inputs = {name: problem.inputs[name] for name in ROLES[problem.operator].inputs}
    params = {"no_bias": True, "activation": None} if "no_bias" in problem.params else {}
    return opreg.restate(problem, inputs=inputs, params=params)


class BareSums(Adapter):
    """Runs an inner problem that is `bare`, and then finishes its sums in the output's dtype."""

    def run(self, out: Array, packed: dict[str, Any]) -> None:
        self.sum(out, packed)
        finish(out, self.outer.params, packed.get("bias"), packed.get("residual"))

    def sum(self, out: Array, packed: dict[str, Any]) -> None:
        super().run(out, packed)
