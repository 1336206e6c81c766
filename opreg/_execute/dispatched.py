"""Lets an Op hand part of its work to whichever kernel dispatch chooses for it."""

from typing import Any

from opreg._config import Settings
from opreg._declare.op import Composite, Op
from opreg._execute.plan import make_plan
from opreg._problem import Array, Problem


class Dispatched(Composite):
    """The Op that dispatch chooses for a problem. Its calls are not traced."""

    def __init__(self, problem: Problem, backend: str | None = None) -> None:
        settings = Settings(backend, problem.accuracy, problem.num_threads, follows_tunings=False)
        self._plan = plan = make_plan(problem, settings)
        self.workspace, self.packing = plan.workspace, plan.packing
        self._op = plan.op_for({n: spec.dtype for n, spec in problem.inputs.items()})

    def pack(self, name: str, array: Array) -> Any:
        return self._plan.pack(name, array)

    def steps(self, memory: Array, out: Array, *inputs: Any) -> list[tuple[Op, list[Any]]]:
        return [(self._op, [out, *inputs])]

    def compute(self, out: Array, *inputs: Any) -> None:
        self._op.compute(out, *inputs)
