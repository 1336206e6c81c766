"""Dispatch for the steps of a model, which the user did not call one by one."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from opreg import _registry
from opreg._config import Settings
from opreg._dispatch.choice import choose
from opreg._dispatch.search import Dispatch
from opreg._errors import NoKernelError
from opreg._problem import Problem


class Chosen(NamedTuple):
    """The kernel that runs a problem, by which rewrites, and whether a tuning decided."""

    kernel: str
    rewrites: tuple[str, ...]
    tuned: bool


def chosen_for(problem: Problem, settings: Settings) -> Chosen:
    """Say what `make_plan` would run, or raise `NoKernelError`. It is quicker than `explain`."""
    choice = choose(problem, settings)
    if isinstance(choice.outcome, NoKernelError):
        raise choice.outcome
    assert choice.outcome.route is not None
    return Chosen(choice.outcome.kernel.name, choice.outcome.route.names, choice.is_tuned)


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
