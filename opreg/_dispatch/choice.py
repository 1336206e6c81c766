"""Chooses a kernel: the forced one, or else the tuned one, or else by priority and estimate."""

import functools
from typing import NamedTuple

from opreg import _registry
from opreg._config import Settings
from opreg._dispatch.bids import NO_BID
from opreg._dispatch.search import Dispatch, Verdict
from opreg._dispatch.stored import store
from opreg._dispatch.stored.entries import key_of
from opreg._errors import NoKernelError
from opreg._problem import Problem


class Choice(NamedTuple):
    """The outcome of dispatch.

    Attributes:
        outcome: The verdict of the kernel that runs, or the error that the call raises.
        stored: The kernel that the tuning store names for the problem, whether or not it runs.
        is_tuned: Whether the kernel runs because the store names it.
    """

    registry: _registry.Registry
    dispatch: Dispatch
    outcome: Verdict | NoKernelError
    stored: str | None
    is_tuned: bool


def stored_kernel(problem: Problem) -> str | None:
    """Return the kernel that a stored tuning names for a problem, if there is one."""
    entries = store.in_force()
    if not entries:
        return None
    winner = entries.get(key_of(_registry.current().operator(problem.operator), problem))
    return winner.kernel if winner else None


def choose(problem: Problem, settings: Settings) -> Choice:
    registry, stored = _registry.current(), None
    if settings.follows_tunings:
        stored = stored_kernel(problem)
        if registry is not _registry.current():  # the store has changed, which outdates plans
            return choose(problem, settings)
    dispatch = Dispatch(registry, problem)
    # Forcing a backend leaves the choice among its kernels open.
    may_follow_store = stored is not None and settings.backend in (None, stored.partition(".")[0])
    if stored and may_follow_store and (verdict := dispatch.force(stored)):
        return Choice(registry, dispatch, verdict, stored, is_tuned=True)
    try:
        return Choice(registry, dispatch, dispatch.choose(settings.backend), stored, is_tuned=False)
    except NoKernelError as error:
        return Choice(registry, dispatch, error, stored, is_tuned=False)


def estimated_seconds(problem: Problem) -> float | None:
    """Say how long a problem would take, by the estimate of the kernel that dispatch chooses.

    It is for a kernel or a door that hands its work to another kernel. Forcing and tunings play no
    part, as in `Dispatched`. If the chosen kernel gives no estimate, the best of a lower priority
    answers. If none does, the result is None.
    """
    return _winning_bid(_registry.current(), problem)


@functools.lru_cache(maxsize=256)
def _winning_bid(registry: _registry.Registry, problem: Problem) -> float | None:
    bids = (winner.bid for winner in Dispatch(registry, problem).winners())
    return next((seconds for seconds in bids if seconds != NO_BID), None)


_registry.on_change(_winning_bid.cache_clear)
