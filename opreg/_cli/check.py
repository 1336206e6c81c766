"""`opreg check`: runs the conformance kit on a backend or a kernel."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from opreg._cli.output import AsJson, print_json, print_text, working_on
from opreg._declare.kernel import Kernel
from opreg.testing._kit import cases_each, examine, select
from opreg.testing._report import LEGEND, Outcome, summary


def _examined(kernels: list[Kernel], seed: int, cases: int | None) -> Iterator[Outcome]:
    """Check each kernel and yield its outcome, showing progress on a terminal."""
    for number, kernel in enumerate(kernels, 1):
        with working_on(f"{number}/{len(kernels)} {kernel.name} on {kernel.operator}"):
            outcome = examine(kernel, seed, cases_each(cases, kernels))
        yield outcome


def run(
    backend: Annotated[
        str, typer.Argument(metavar="BACKEND", help="A backend or one kernel, from `opreg list`.")
    ],
    operator: Annotated[
        str | None, typer.Option(metavar="NAME", help="Check only this operator's kernels.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, metavar="N", help="Another seed tries other calls.")
    ] = 0,
    cases: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Random calls for each kernel, 6 to 16 by default. Edge cases come on top.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Test that a backend's kernels give the right results.

    Each kernel runs on random calls, and is compared with its operator's plain reference code.

    \b
    opreg check numpy
    opreg check numba.direct --operator Convolution
    """
    outcomes = []
    for outcome in _examined(select(backend, operator), seed, cases):
        outcomes.append(outcome)
        if not as_json:
            print_text(str(outcome))
            sys.stdout.flush()
    is_ok = all(outcome.failure is None for outcome in outcomes)
    if as_json:
        kernels = list(map(asdict, outcomes))
        print_json({"backend": backend, "seed": seed, "ok": is_ok, "kernels": kernels})
    else:
        if any(outcome.failure is None for outcome in outcomes):
            print_text(f"\n{LEGEND}\n")
        print_text(summary(outcomes, seed))
    if not is_ok:
        raise typer.Exit(1)
