"""`opreg check`: runs the conformance kit on a backend or a kernel."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from opreg._cli.call import Device
from opreg._cli.output import AsJson, print_json, print_text, working_on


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
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Test that a backend's kernels give the right results.

    Each kernel runs on random calls, and is compared with its operator's plain reference code.

    \b
    opreg check numpy
    opreg check numba.direct --operator Convolution
    opreg check array_api --device cuda
    """
    from opreg.testing._kit import cases_each, examine, refuse_if_none_ran, select
    from opreg.testing._report import LEGEND, summary

    kernels, outcomes = select(backend, operator), []
    for number, kernel in enumerate(kernels, 1):
        with working_on(f"{number}/{len(kernels)} {kernel.name} on {kernel.operator}"):
            found = examine(kernel, seed, cases_each(cases, kernels), device)
        outcomes += found
        if not as_json:
            print_text("\n".join(map(str, found)))
            sys.stdout.flush()
    refuse_if_none_ran(outcomes)
    is_ok = all(outcome.failure is None for outcome in outcomes)
    if as_json:
        reports = list(map(asdict, outcomes))
        print_json({"backend": backend, "seed": seed, "ok": is_ok, "kernels": reports})
    else:
        if any(outcome.failure is None for outcome in outcomes):
            print_text(f"\n{LEGEND}\n")
        print_text(summary(outcomes, seed))
    if not is_ok:
        raise typer.Exit(1)
