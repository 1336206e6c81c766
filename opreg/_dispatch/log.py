"""The `opreg` logger, which explains each new problem at DEBUG."""

import logging

from opreg import _registry
from opreg._config import Settings
from opreg._dispatch.choice import Choice
from opreg._dispatch.explain import explanation_of
from opreg._problem import Problem
from opreg._util.plan_cache import PlanCache

_logger = logging.getLogger("opreg")
_logged: PlanCache[bool] = PlanCache()  # bound operators plan the same problem one by one
_registry.on_change(_logged.clear)


def log_choice(problem: Problem, settings: Settings, choice: Choice) -> None:
    if _logger.isEnabledFor(logging.DEBUG) and not _logged.get((problem, settings)):
        _logged.put((problem, settings), True, 0)
        _logger.debug("%s", explanation_of(problem, settings.backend, choice))
