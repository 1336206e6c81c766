"""Times opreg beside other libraries, and writes the figures to the manual and the README."""

import argparse
import sys
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.markdown import Markdown
from rich.progress import track

from benchmarks.machine import describe_cpu, describe_machine
from benchmarks.page import rewrite_rows, rewrite_section, split_page
from benchmarks.sections import Options, Report, Section
from benchmarks.sections.choice import quality_of_choice
from benchmarks.sections.cliffs import hunt
from benchmarks.sections.models import float_networks, quantized_networks
from benchmarks.sections.new_sizes import cost_of_a_new_size
from benchmarks.sections.packages import whole_jobs
from benchmarks.sections.pytorch import pytorch_models
from benchmarks.sections.rules import cost_of_the_rules
from benchmarks.sections.scaling import scaling
from benchmarks.sections.scipy_functions import same_calls
from benchmarks.sections.serving import streams_of_requests
from benchmarks.sections.single_layers import convolutions, deconvolutions
from benchmarks.sections.start_up import start_up_and_memory
from benchmarks.timing import BenchmarkError

ROOT = Path(__file__).parents[1]
PAGE, README = "docs/performance.md", "README.md"

SECTIONS: dict[str, Section] = {
    "networks": float_networks,
    "int8": quantized_networks,
    "serving": streams_of_requests,
    "start-up": start_up_and_memory,
    "new-sizes": cost_of_a_new_size,
    "pytorch": pytorch_models,
    "scipy": same_calls,
    "layers": convolutions,
    "deconvolution": deconvolutions,
    "rules": cost_of_the_rules,
    "scaling": scaling,
    "choice": quality_of_choice,
    "cliffs": hunt,
    "packages": whole_jobs,
}
_ON_REQUEST = "packages"  # it needs an environment of its own


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default, all but the last")
    add("--rounds", type=_positive, default=4, help="the turns that each library takes on a case")
    add("--problems", type=_positive, default=300, help="how many 'choice' and 'cliffs' draw")
    add("--seed", type=int, default=0, help="decides what they draw")
    add("--match", default="", help="run only the cases so named, and write nothing")
    add("--root", type=Path, default=ROOT, help=f"the folder of {PAGE} and {README}")
    parsed = parser.parse_args(arguments)
    for name in parsed.sections:
        if name not in SECTIONS:
            parser.error(f"no section {name!r}; choose from {', '.join(SECTIONS)}")
    return parsed


def _publish(root: Path, name: str, report: Report) -> None:
    rewrite_section(root / PAGE, name, f"{report.markdown}\n\n<sub>{describe_machine()}</sub>")
    rewrite_rows(root / README, "headline", ([*row, describe_cpu()] for row in report.headlines))


def main(arguments: list[str] | None = None) -> None:
    parsed, console = _parse(arguments), Console()
    names = parsed.sections or [name for name in SECTIONS if name != _ON_REQUEST]
    try:
        # A missing marker fails now, rather than after minutes of timing.
        for page, name in [(README, "headline"), *((PAGE, name) for name in names)]:
            split_page(parsed.root / page, name)
        for number, name in enumerate(names, 1):
            # The bar is redrawn only between steps, so that no thread runs beside the timing.
            label = f"{name} ({number} of {len(names)})"
            bar = partial(track, description=label, console=console, auto_refresh=False)
            options = Options(parsed.rounds, parsed.match, parsed.problems, parsed.seed, bar)
            report = SECTIONS[name](options)
            console.print(Markdown(report.markdown))
            if not parsed.match:
                _publish(parsed.root, name, report)
    except BenchmarkError as error:
        sys.exit(f"benchmark stopped: {error}")


if __name__ == "__main__":
    main()
