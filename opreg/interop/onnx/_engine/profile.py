"""Times each step of a run, under the names of the model's nodes.

`opreg.trace` knows only the calls of operators. This adds the nodes that they stand for, and the
nodes that run outside the registry.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import onnx_ir as ir

from opreg import trace
from opreg.interop.onnx._lowering.recorder import Step
from opreg.interop.onnx._reading.graphs import origins

OUTSIDE = "outside the registry"


@dataclass
class Timing:
    """The total for one step on one kernel. A step in a loop is called many times."""

    nodes: Sequence[ir.Node]
    operator: str | None
    kernel: str
    calls: int = 0
    seconds: float = 0.0

    def fields(self) -> dict[str, Any]:
        stated = (each for node in self.nodes for each in origins(node))
        nodes = [{"node": name, "op_type": kind} for kind, name in stated]
        totals = {"kernel": self.kernel, "calls": self.calls, "seconds": self.seconds}
        return {"nodes": nodes, "operator": self.operator} | totals


class Profile:
    def __init__(self) -> None:
        self._timings: dict[tuple[ir.Node, str | None, str], Timing] = {}
        self._counted = 0.0

    def _add(
        self, nodes: Sequence[ir.Node], operator: str | None, kernel: str, seconds: float
    ) -> None:
        key = nodes[0], operator, kernel
        timing = self._timings.setdefault(key, Timing(nodes, operator, kernel))
        timing.calls += 1
        timing.seconds += seconds
        self._counted += seconds

    @contextmanager
    def replaying(self, steps: Sequence[Step]) -> Iterator[None]:
        with trace() as calls:
            yield
        for step, call in zip(steps, calls, strict=True):
            self._add([step.node], call.operator, call.kernel, call.seconds)

    @contextmanager
    def hosting(self, nodes: Sequence[ir.Node]) -> Iterator[None]:
        """Time nodes outside the registry, without the steps of their subgraphs."""
        start, counted = perf_counter(), self._counted
        yield
        self._add(nodes, None, OUTSIDE, perf_counter() - start - (self._counted - counted))

    def costliest_first(self) -> list[Timing]:
        return sorted(self._timings.values(), key=lambda timing: -timing.seconds)


open_profile: ContextVar[Profile | None] = ContextVar("opreg_profile", default=None)


@contextmanager
def profiling() -> Iterator[Profile]:
    token = open_profile.set(profile := Profile())
    try:
        with trace():  # so that each step is made ready as a call of its own
            yield profile
    finally:
        open_profile.reset(token)
