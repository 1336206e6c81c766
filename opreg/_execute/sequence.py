"""Runs many prepared calls in a row, at the least cost for each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opreg._config import local_settings
from opreg._declare.op import NO_MEMORY, Batch, Composite, Op
from opreg._execute.plan import Plan
from opreg._execute.trace import open_traces
from opreg._problem import Array

_CACHE_LINE = 64


class Call(NamedTuple):
    """A plan, its `op_for`, and the arguments for that Op: the output, and then the inputs.

    Attributes:
        is_fixed: Whether the arguments are the same arrays in every run.
    """

    plan: Plan
    op: Op
    arguments: list[Any]
    is_fixed: bool


def _unfolded(op: Op, arguments: list[Any], memory: Array) -> list[tuple[Op, list[Any]]]:
    """List the steps inside a `Composite`, as far as `memory` holds their scratch."""
    if not isinstance(op, Composite) or op.scratch > len(memory):
        return [(op, arguments)]
    own, steps = NO_MEMORY, []
    if op.scratch:
        own, memory = memory[: op.scratch], memory[-(-op.scratch // _CACHE_LINE) * _CACHE_LINE :]
    for inner, given in op.steps(own, *arguments):
        steps += _unfolded(inner, given, memory)
    return steps


class CallSequence:
    """Calls whose plans were made under the same settings, to be run many times.

    Args:
        memory: Bytes that the calls may use in turn, for the scratch of a `Composite`.
    """

    def __init__(self, calls: Sequence[Call], memory: Array = NO_MEMORY) -> None:
        self._calls = calls
        self._steps: list[tuple[Plan, Callable[..., object], Sequence[Any]]] = []
        batch: Batch | None = None
        for plan, whole, given, is_fixed in calls:
            if not is_fixed:
                batch = None
                self._steps.append((plan, whole.compute, given))
                continue
            try:
                for op, arguments in _unfolded(whole, given, memory):
                    if batch is None or not batch.add(op, arguments):
                        batch = op.start_batch(arguments)
                        self._steps.append(
                            (plan, op.compute, arguments) if batch is None else (plan, batch, ())
                        )
            except Exception as error:
                plan._raise_blamed(error)

    def run(self) -> None:
        """Make the calls, on whatever their lists of arguments now hold."""
        if open_traces.get() or not self._calls:
            for plan, _, (out, *inputs), _ in self._calls:
                plan.run(inputs, out)
            return
        plan = self._calls[0].plan
        token = local_settings.set(plan.inner_settings)
        try:
            for plan, compute, arguments in self._steps:  # noqa: B007
                compute(*arguments)
        except Exception as error:
            plan._raise_blamed(error)
        finally:
            local_settings.reset(token)
