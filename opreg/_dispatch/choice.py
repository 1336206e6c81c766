"""Chooses a kernel: the forced one, or else the tuned one, or else by priority and estimate."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from opreg import _registry
from opreg._config import Settings
from opreg._dispatch.bids import NO_BID, Fit
from opreg._dispatch.search import Dispatch
from opreg._dispatch.stored import store
from opreg._dispatch.stored.files import tuning_for
from opreg._dispatch.typical import expecting
from opreg._errors import NoKernelError
from opreg._problem import Problem, fixed


class Choice(NamedTuple):
    """The outcome of dispatch.

    Attributes:
        winner: The kernel that runs, or None if the call fails.
        stored: The kernel that the tuning store names for the problem, whether or not it runs.
        is_tuned: Whether the kernel runs because the store names it.
    """

    registry: _registry.Registry
    dispatch: Dispatch
    winner: Fit | None
    stored: str | None
    is_tuned: bool

    def winner_or_raise(self, backend: str | None) -> Fit:
        if self.winner is None:
            raise NoKernelError(self.dispatch.failure(backend))
        return self.winner


def choose(problem: Problem, settings: Settings) -> Choice:
    registry = _registry.current()
    entries = store.in_force() if settings.follows_tunings else None
    if registry is not _registry.current():  # the store has changed, which outdates plans
        return choose(problem, settings)
    tuning = tuning_for(entries, registry.operator(problem.operator), problem) if entries else None
    dispatch, stored = Dispatch(registry, problem), tuning.kernel if tuning else None
    # Forcing a backend leaves the choice among its kernels open.
    may_follow_store = stored is not None and settings.backend in (None, stored.partition(".")[0])
    if stored and may_follow_store and (fit := dispatch.force(stored)):
        return Choice(registry, dispatch, fit, stored, is_tuned=True)
    return Choice(registry, dispatch, dispatch.choose(settings.backend), stored, is_tuned=False)


def estimated_seconds(problem: Problem) -> float | None:
    """Say how long a problem would take, by the estimate of the kernel that dispatch chooses.

    It is for a kernel or a door that hands its work to another kernel. Forcing and tunings play no
    part, as in `Dispatched`. If the chosen kernel gives no estimate, the best of a lower priority
    answers. If none does, the result is None.
    """
    with expecting(None):
        return _winning_bid(_registry.current(), fixed(problem))


@functools.lru_cache(maxsize=256)
def _winning_bid(registry: _registry.Registry, problem: Problem) -> float | None:
    bids = (winner.bid for winner in Dispatch(registry, problem).winners())
    return next((seconds for seconds in bids if seconds != NO_BID), None)


_registry.on_change(_winning_bid.cache_clear)


class Chosen(NamedTuple):
    """The kernel that runs a problem, by which rewrites, and whether a tuning decided."""

    kernel: str
    rewrites: tuple[str, ...]
    tuned: bool


def chosen_for(problem: Problem, settings: Settings) -> Chosen:
    """Say what `make_plan` would run, or raise `NoKernelError`. It is quicker than `explain`."""
    choice = choose(problem, settings)
    winner = choice.winner_or_raise(settings.backend)
    return Chosen(winner.kernel.name, winner.route.names, choice.is_tuned)


def step_settings(problem: Problem, settings: Settings, undoing: Sequence[str] = ()) -> Settings:
    """Return the settings for one step of a model. A forced backend need not have its operator.

    Args:
        undoing: The rewrites that undo what the caller did to the step, such as fusing it. A
            plugin's kernel that would win the step as the model states it may then use them.
    """
    registry = _registry.current()
    if settings.backend is not None:
        kernels = _registry.kernels(problem.operator)
        is_offered = any(settings.backend in (each.name, each.backend) for each in kernels)
        return settings if is_offered else settings._replace(backend=None)
    guests = {k for plugin in registry.plugins if not plugin.is_builtin for k in plugin.kernels}
    rivals = [kernel for kernel in registry.kernels[problem.operator] if kernel in guests]
    if not rivals or choose(problem, settings).is_tuned:
        return settings
    granted = itertools.product((kernel.name for kernel in rivals), undoing)
    winner = next(Dispatch(registry, problem, granted).winners(), None)
    if winner and winner.kernel in rivals:
        return settings._replace(backend=winner.kernel.name)
    return settings
