"""Runs many prepared calls in a row, at the least cost for each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opreg._config import local_settings
from opreg._errors import PluginError, blame, too_large
from opreg._execute.plan import Plan
from opreg._execute.trace import open_traces


class Call(NamedTuple):
    """A plan, its `compute_for`, and the arguments for that: the output, and then the inputs."""

    plan: Plan
    compute: Callable[..., object]
    arguments: list[Any]


def run_in_order(calls: Sequence[Call]) -> None:
    """Run calls whose plans were made under the same settings."""
    if open_traces.get() or not calls:
        for plan, _, (out, *inputs) in calls:
            plan.run(inputs, out)
        return
    plan = calls[0].plan
    token = local_settings.set(plan.inner_settings)
    try:
        for plan, compute, arguments in calls:  # noqa: B007
            compute(*arguments)
    except PluginError:
        raise
    except MemoryError as error:
        raise too_large(plan.problem, error) from None
    except Exception as error:
        raise blame(plan.culprit, error) from error
    finally:
        local_settings.reset(token)
