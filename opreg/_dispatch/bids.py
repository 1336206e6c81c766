"""Asks a kernel how long a call would take it. Among equal priorities, the lowest bid wins."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Real

from opreg._declare.kernel import Kernel
from opreg._errors import PluginError, blame, brief, defined_at
from opreg._problem import Problem, TensorSpec

NO_BID = math.inf
_NUMBERS = float | Real  # the first is only quicker to test


def bid(kernel: Kernel, problems: Sequence[Problem]) -> float:
    """Return a kernel's seconds for the first problem, which rewrites turn into the last."""
    if kernel.estimate is None or (bound := lower_bound(kernel, problems)) == NO_BID:
        return NO_BID
    # A bound that is too high thus has the same effect whether or not it saves an estimate.
    return max(bound, _ask(kernel, "estimate", kernel.estimate, problems))


def lower_bound(kernel: Kernel, problems: Sequence[Problem]) -> float:
    """Return what `bid` is at least."""
    return _ask(kernel, "lower bound", kernel.lower_bound, problems) if kernel.lower_bound else 0


def _ask(
    kernel: Kernel, what: str, ask: Callable[[Problem], float | None], problems: Sequence[Problem]
) -> float:
    try:
        seconds = ask(problems[-1])
    except PluginError:
        raise  # it asked about another problem, whose kernel is at fault
    except Exception as error:
        raise blame(f"{kernel.operator}: the {what} of {kernel.name}", error, ask) from error
    if seconds is None:
        return NO_BID
    if not isinstance(seconds, _NUMBERS) or not seconds >= 0:
        raise PluginError(
            f"{kernel.operator}: the {what} of {kernel.name} gave {brief(seconds)}, "
            f"not None or seconds from 0 up{defined_at(ask)}"
        )
    return float(seconds) * (_calls(problems[0], problems[-1]) if len(problems) > 1 else 1)


@functools.lru_cache(maxsize=8)  # each kernel asks in turn
def _calls(whole: Problem, part: Problem) -> int:
    """Count how often a kernel runs, if rewrites give it one group or one piece at a time."""

    def ratio(outer: TensorSpec, inner: TensorSpec) -> int:
        return round(math.prod(outer.shape) / max(math.prod(inner.shape), 1))

    shared = (ratio(spec, part.inputs[n]) for n, spec in whole.inputs.items() if n in part.inputs)
    return max(1, ratio(whole.output, part.output), *shared)
