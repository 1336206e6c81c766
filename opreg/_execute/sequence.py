"""Runs many prepared calls in a row, at the least cost for each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opreg._config import local_settings
from opreg._declare.op import Batch
from opreg._errors import PluginError, blame, too_large
from opreg._execute.plan import Plan
from opreg._execute.trace import open_traces


class Call(NamedTuple):
    """A plan, its `compute_for`, and the arguments for that: the output, and then the inputs.

    Attributes:
        is_fixed: Whether the arguments are the same arrays in every run.
    """

    plan: Plan
    compute: Callable[..., object]
    arguments: list[Any]
    is_fixed: bool


class CallSequence:
    """Calls whose plans were made under the same settings."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = calls
        self._steps: list[tuple[Plan, Callable[..., object], Sequence[Any]]] = []
        batch: Batch | None = None
        for plan, compute, arguments, is_fixed in calls:
            op = plan.op_behind(compute) if is_fixed else None
            if op is not None and batch is not None and batch.add(op, arguments):
                continue
            batch = None if op is None else op._start_batch(arguments)
            self._steps.append((plan, compute, arguments) if batch is None else (plan, batch, ()))

    def run(self) -> None:
        if open_traces.get() or not self._calls:
            for plan, _, (out, *inputs), _ in self._calls:
                plan.run(inputs, out)
            return
        plan = self._calls[0].plan
        token = local_settings.set(plan.inner_settings)
        try:
            for plan, compute, arguments in self._steps:  # noqa: B007
                compute(*arguments)
        except PluginError:
            raise
        except MemoryError as error:
            raise too_large(plan.problem, error) from None
        except Exception as error:
            raise blame(plan.culprit, error, plan.function) from error
        finally:
            local_settings.reset(token)
