"""Says which kernel would run, and why the others would not."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from opreg import _registry
from opreg._config import settings
from opreg._dispatch import Dispatch, Verdict
from opreg._errors import NoKernelError, naming
from opreg._inference import problem_of_question
from opreg._operator import split_arguments
from opreg._problem import Problem
from opreg._tables import printable, text_table


@dataclass(frozen=True)
class Candidate:
    """How one kernel stands with a problem.

    Attributes:
        kernel: The kernel's name.
        eligible: Whether forcing it would run.
        reason: Why it is chosen, or why it is not.
        priority: The kernel's priority.
        rewrites: The names of the rewrites by which it would run.
    """

    kernel: str
    eligible: bool
    reason: str
    priority: float
    rewrites: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` returns. It prints as a table.

    Attributes:
        problem: The call, as a kernel sees it.
        chosen: The name of the kernel that would run. None if the call would fail.
        rewrites: The names of the rewrites by which it would run.
        candidates: Every kernel, with its `.kernel`, `.eligible` and `.reason`.
    """

    problem: Problem
    chosen: str | None
    rewrites: tuple[str, ...]
    candidates: tuple[Candidate, ...]

    def _heading(self) -> str:
        return f"{self.problem}\nchosen: {printable(self.chosen or 'none')}"

    def _table(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [("", "kernel", "priority", "eligible", "reason")]
        for row in self.candidates:
            mark, eligible = "*" * (row.kernel == self.chosen), "yes" if row.eligible else "no"
            rows.append((mark, row.kernel, str(row.priority), eligible, row.reason))
        return rows

    def __repr__(self) -> str:
        return f"{self._heading()}\n{text_table(self._table())}"


def _candidate(verdict: Verdict, winner: Verdict | None, backend: str | None) -> Candidate:
    kernel = verdict.kernel
    if winner is not None and kernel.name == winner.kernel.name:
        why = (
            "no other kernel is preferred"
            if verdict.objection
            else "the highest priority that applies"
        )
        reason = "forced" if backend else f"chosen: {why}"
    elif verdict.objection:
        reason = verdict.objection
    elif backend not in (None, kernel.backend) or winner is None:
        reason = f"{backend} is forced"
    else:
        reason = f"ranks below {winner.kernel.name}"
    rewrites = verdict.route.names if verdict.route else ()
    if rewrites:
        reason += f"; can run by the rewrites: {', '.join(rewrites)}"
    return Candidate(kernel.name, verdict.route is not None, reason, kernel.priority, rewrites)


def explain(
    operator: str,
    /,
    *inputs: Any,
    backend: str | None = None,
    constants: Iterable[str] = (),
    **params: Any,
) -> Explanation:
    """Say which kernel would run a call, and why. Nothing is run or compiled.

    Args:
        operator: The operator's name.
        *inputs: Arrays, `TensorSpec`s or shapes. Shapes alone are taken as float32.
        backend: A backend or a kernel to force, as in `invoke`.
        constants: The names of the inputs that are bound, to ask about a call through `bind`.
        **params: The operator's parameters.
    """
    registry, chosen = _registry.current(), settings(backend)
    declared = registry.operator(operator)
    with naming(declared.name):
        given, params = split_arguments(declared, inputs, params)
        problem = problem_of_question(declared, given, params, chosen, constants)
    dispatch = Dispatch(registry, problem)
    registry.check_backend(declared.name, chosen.backend)
    try:
        winner = dispatch.choose(chosen.backend)
    except NoKernelError:
        winner = None
    candidates = (_candidate(verdict, winner, chosen.backend) for verdict in dispatch.verdicts())
    rewrites = winner.route.names if winner and winner.route else ()
    return Explanation(problem, winner.kernel.name if winner else None, rewrites, tuple(candidates))
