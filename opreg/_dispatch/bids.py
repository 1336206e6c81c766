"""Asks a kernel how long a call would take it. Among equal priorities, the lowest bid wins."""

import math
from collections.abc import Callable
from numbers import Real

from propcache import cached_property

from opreg._declare.conditions import Estimate
from opreg._declare.kernel import Kernel
from opreg._dispatch.routes import Route
from opreg._errors import PluginError, blame, brief, defined_at
from opreg._problem import fixed

NO_BID = math.inf
_NUMBERS = float | Real  # the first is only quicker to test


class Fit:
    """A kernel that can run a problem, and the shortest chain of rewrites by which it does.

    Args:
        bidder: Gives the bid, if that is not the kernel's estimate for this very problem.
    """

    def __init__(
        self, kernel: Kernel, route: Route, bidder: Callable[[], float] | None = None
    ) -> None:
        self.kernel, self.route, self._bidder = kernel, route, bidder

    @cached_property
    def bid(self) -> float:
        """The kernel's seconds for the caller's problem, or `NO_BID`."""
        if self._bidder is not None:
            return self._bidder()
        kernel, route = self.kernel, self.route
        if kernel.estimate is None or (bound := lower_bound(kernel, route)) == NO_BID:
            return NO_BID
        # The bound stands in for a lower estimate, so that skipping a kernel by it changes nothing.
        return max(bound, _ask(kernel, "estimate", kernel.estimate, route))


def lower_bound(kernel: Kernel, route: Route) -> float:
    """Return what a kernel's bid is at least."""
    return _ask(kernel, "lower bound", kernel.lower_bound, route) if kernel.lower_bound else 0


def _ask(kernel: Kernel, what: str, ask: Estimate, route: Route) -> float:
    try:
        seconds = ask(fixed(route.problems[-1]))
    except PluginError:
        raise  # it asked about another problem, whose kernel is at fault
    except Exception as error:
        raise blame(f"{kernel.operator}: the {what} of {kernel.name}", error, ask) from error
    if seconds is None:
        return NO_BID
    # False, as from `is_small and 1e-6`, would count as no time at all, and always win.
    if not isinstance(seconds, _NUMBERS) or type(seconds) is bool or not seconds >= 0:
        raise PluginError(
            f"{kernel.operator}: the {what} of {kernel.name} gave {brief(seconds)}, "
            f"not None or seconds from 0 up{defined_at(ask)}"
        )
    return float(seconds) * route.calls
