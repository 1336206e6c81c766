"""Says which kernel would run, and why the others would not."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from opreg import _registry
from opreg._config import Settings, current_settings
from opreg._declare.conditions import locating_facts
from opreg._declare.operator import split_arguments
from opreg._dispatch.bids import NO_BID, Fit
from opreg._dispatch.choice import Choice, choose
from opreg._dispatch.devices import described, device_of, first_present, locations_named
from opreg._dispatch.inference import problem_of_question
from opreg._dispatch.search import Verdict
from opreg._errors import ParamError, naming
from opreg._problem import HOST, Location, Problem
from opreg._util.arrays import is_description
from opreg._util.plan_cache import PlanCache
from opreg._util.tables import Table, Tabular, duration

_logger = logging.getLogger("opreg")
_logged: PlanCache[bool] = PlanCache()  # bound operators plan the same problem one by one
_registry.on_change(_logged.clear)


@dataclass(frozen=True)
class Candidate:
    """One row of an explanation: whether a kernel can run the call, and why it is chosen or not.

    Attributes:
        kernel: The kernel's name.
        eligible: Whether it would run if it were forced.
        reason: Why it is chosen, or why it is not.
        priority: The kernel's priority.
        rewrites: The names of the rewrites by which it would run.
        estimated_seconds: The time that it bids for the call. None if it gives no estimate, or
            would run only if forced.
    """

    kernel: str
    eligible: bool
    reason: str
    priority: float
    rewrites: tuple[str, ...]
    estimated_seconds: float | None = None


@dataclass(frozen=True, repr=False)
class Explanation(Tabular):
    """What `explain` returns. It prints as a table.

    Attributes:
        problem: The call, as a kernel sees it.
        chosen: The name of the kernel that would run. None if the call would fail.
        rewrites: The names of the rewrites by which it would run.
        candidates: Every kernel, with its `.kernel`, `.eligible` and `.reason`.
        tuned: Whether the choice came from the tuning store.
        skipped_tuning: Which kernel the store names and why it is passed over, if it is.
    """

    problem: Problem
    chosen: str | None
    rewrites: tuple[str, ...]
    candidates: tuple[Candidate, ...]
    tuned: bool
    skipped_tuning: str | None

    def table(self) -> Table:
        heading = [str(self.problem), f"chosen: {self.chosen or 'none'}{' (tuned)' * self.tuned}"]
        if self.skipped_tuning:
            heading.append(f"stored choice skipped: {self.skipped_tuning}")
        rows = []
        for row in self.candidates:
            mark, eligible = "*" * (row.kernel == self.chosen), "yes" if row.eligible else "no"
            time = "" if row.estimated_seconds is None else duration(row.estimated_seconds)
            rows.append((mark, row.kernel, str(row.priority), eligible, time, row.reason))
        header = ("", "kernel", "priority", "eligible", "estimate", "reason")
        if any(row.estimated_seconds is not None for row in self.candidates):
            return Table(heading, header, rows)
        return Table(heading, header[:4] + header[5:], [row[:4] + row[5:] for row in rows])


def _why_chosen(verdict: Verdict, seconds: float | None, backend: str | None, tuned: bool) -> str:
    if tuned:
        return "chosen: tuned, from the store"
    if backend:
        return "forced"
    if verdict.objection:
        return "chosen: no other kernel is preferred"
    if seconds is not None:
        return f"chosen: the lowest estimate at the highest priority (about {duration(seconds)})"
    return "chosen: the highest priority that applies"


def _why_passed_over(fit: Fit, backend: str | None, choice: Choice) -> str:
    winner = choice.winner
    if backend not in (None, fit.kernel.backend) or winner is None:
        return f"{backend} is forced"
    name = winner.kernel.name
    if choice.is_tuned:
        return f"the store names {name}"
    if fit.kernel.priority != winner.kernel.priority:
        return f"ranks below {name}"
    if winner.bid in (NO_BID, fit.bid):
        return f"ranks below {name}, by name"
    if fit.bid == NO_BID:
        return f"ranks below {name}, as it gives no estimate"
    ratio = fit.bid / winner.bid if winner.bid else math.inf
    return f"its estimate is {ratio:.2f} times that of {name}"


def _candidate(verdict: Verdict, backend: str | None, choice: Choice) -> Candidate:
    kernel, fit, objection = verdict
    if fit is None:
        return Candidate(kernel.name, False, objection, kernel.priority, ())
    seconds, rewrites = choice.dispatch.estimate(fit), fit.route.names
    if choice.winner and kernel.name == choice.winner.kernel.name:
        reason = _why_chosen(verdict, seconds, backend, choice.is_tuned)
    else:
        reason = objection or _why_passed_over(fit, backend, choice)
    if rewrites:
        reason += f"; can run by the rewrites: {', '.join(rewrites)}"
    return Candidate(kernel.name, True, reason, kernel.priority, rewrites, seconds)


def _skipped_tuning(choice: Choice, verdicts: list[Verdict], backend: str | None) -> str | None:
    if choice.stored is None or choice.is_tuned or choice.stored == backend:
        return None
    verdict = next((each for each in verdicts if each.kernel.name == choice.stored), None)
    if verdict is None:
        return f"{choice.stored} is not installed"
    why = f"gives way to {backend}, which is forced" if verdict.fit else verdict.objection
    return f"{choice.stored} {why}"


def explanation_of(problem: Problem, backend: str | None, choice: Choice) -> Explanation:
    winner, verdicts = choice.winner, choice.dispatch.verdicts()
    return Explanation(
        problem,
        winner.kernel.name if winner else None,
        winner.route.names if winner else (),
        tuple(_candidate(verdict, backend, choice) for verdict in verdicts),
        choice.is_tuned,
        _skipped_tuning(choice, verdicts, backend),
    )


def log_choice(problem: Problem, settings: Settings, choice: Choice) -> None:
    """Explain each new problem to the `opreg` logger, at DEBUG."""
    if _logger.isEnabledFor(logging.DEBUG) and not _logged.get((problem, settings)):
        _logged.put((problem, settings), True, 0)
        _logger.debug("%s", explanation_of(problem, settings.backend, choice))


def read_question(
    name: str,
    positional: tuple[Any, ...],
    keywords: Mapping[str, Any],
    settings: Settings,
    constants: Iterable[str],
    device: Any,
    *backends: str,
    is_run: bool = False,
) -> tuple[Problem, dict[str, Any]]:
    """Parse the arguments of `explain`, `compare` or `tune` into a problem and inputs by name.

    A call that `is_run` needs a device that this machine has.
    """
    operator = _registry.current().operator(name)
    if device is not None and "device" not in locating_facts(operator):
        keywords, device = {**keywords, "device": device}, None
    with naming(operator.name):
        given, params = split_arguments(operator, positional, keywords)
        options = [] if device is None else locations_named(device)
        arrays = [each for each in given.values() if not is_description(each)]
        if arrays and _is_among(own := device_of(arrays[0]).location, options):
            settings = settings._replace(location=own)  # so that NumPy does not read "torch:cpu"
        specs, settings = described(given, settings, *backends)
        found = settings.location or HOST
        if options and not arrays:
            meant = first_present(options).location if is_run else options[0]
            settings = settings._replace(location=meant)
        elif options and not (
            _is_among(found, options) or (HOST in options and found.kind == "cpu")
        ):
            raise ParamError(f"the arrays are on {found}, but device is {device}; give only shapes")
        return problem_of_question(operator, specs, params, settings, constants), given


def _is_among(location: Location, options: list[Location]) -> bool:
    return location in options or location._replace(number=None) in options


def explain(
    operator: str,
    /,
    *inputs: Any,
    backend: str | None = None,
    constants: Iterable[str] = (),
    device: Any = None,
    **params: Any,
) -> Explanation:
    """Say which kernel would run a call, and why. Nothing is run or compiled.

    Args:
        operator: The operator's name.
        *inputs: Arrays, `TensorSpec`s or shapes. Shapes alone are taken as float32.
        backend: A backend or a kernel to force, as in `invoke`.
        constants: The names of the inputs that are bound, to ask about a call through `bind`.
        device: Where shapes lie: "cuda", "cuda:1", or with a library, "cupy:cuda". This machine
            need not have it. A library's own device object serves too.
        **params: The operator's parameters.
    """
    settings = current_settings(backend)
    problem, _ = read_question(operator, inputs, params, settings, constants, device)
    return explanation_of(problem, settings.backend, choose(problem, settings))
