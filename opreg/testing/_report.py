"""What the kit found, as data and as text."""

from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

from opreg.testing._case import Case


@dataclass(frozen=True)
class Failure:
    """The first check that a kernel failed, on the smallest case that was found.

    Attributes:
        matters: The knobs that the failure depends on: with any at its simplest, the case passes.
        snippet: Python that fails in the same way. Empty if there is no case to run.
    """

    check: str
    message: str
    case: str = ""
    matters: dict[str, Any] = field(default_factory=dict)
    snippet: str = ""


@dataclass
class Outcome:
    """How many cases one kernel passed without a rewrite and with one, and how many it refused."""

    kernel: str
    operator: str
    native: int = 0
    rewritten: int = 0
    refused: int = 0
    failure: Failure | None = None

    def __str__(self) -> str:
        title, failure = f"{self.kernel} on {self.operator}", self.failure
        if failure is None:
            counts = f"{self.native} native, {self.rewritten} rewritten, {self.refused} refused"
            return f"ok    {title}: {counts}"
        lines = [failure.message]
        if failure.snippet:
            matters = ", ".join(f"{name}={value!r}" for name, value in failure.matters.items())
            lines = [
                f"smallest case: {failure.case}",
                f"what matters: {matters or 'nothing; the simplest case fails'}",
                *lines,
                "to reproduce:",
                indent(failure.snippet, "    "),
            ]
        return f"FAIL  {title}: {failure.check}\n" + indent("\n".join(lines), "      ")


def snippet(kernel: str, case: Case, seed: int) -> str:
    arguments = [
        f"{kernel!r}, {case.operator!r}, {case.shapes!r},",
        f"params={case.params!r}, dtype={case.dtype!r},",
        f"accuracy={case.accuracy!r}, num_threads={case.num_threads}, seed={seed},",
    ]
    body = indent("\n".join(arguments), "    ")
    return f"import opreg.testing\nopreg.testing.check_case(\n{body}\n)"


def summary(outcomes: list[Outcome], seed: int) -> str:
    failed = sum(outcome.failure is not None for outcome in outcomes)
    return f"{len(outcomes) - failed} passed, {failed} failed (seed {seed})"
