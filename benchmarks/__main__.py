"""Times opreg beside whichever peers are installed, and writes the figures to the manual."""

import argparse
import sys
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.markdown import Markdown
from rich.progress import track

from benchmarks.machine import describe_machine
from benchmarks.page import rewrite_section, split_page
from benchmarks.sections import Options, Report, Section
from benchmarks.sections.choice import quality_of_choice
from benchmarks.sections.cliffs import hunt
from benchmarks.sections.filters import beside_scipy
from benchmarks.sections.first_call import first_calls
from benchmarks.sections.models import start_up_and_memory, whole_models
from benchmarks.sections.network import whole_network
from benchmarks.sections.peers import MODES
from benchmarks.sections.pytorch import pytorch_models
from benchmarks.sections.quantized import quantized_models
from benchmarks.sections.scaling import scaling
from benchmarks.sections.scipy_functions import same_calls
from benchmarks.sections.speech import beside_onnx_runtime
from benchmarks.timing import BenchmarkError

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"

SECTIONS: dict[str, Section] = {
    **MODES,
    "models": partial(whole_models, 1),
    "models-2": partial(whole_models, 2),
    "int8": partial(quantized_models, 1),
    "int8-2": partial(quantized_models, 2),
    "start-up": start_up_and_memory,
    "torch": partial(pytorch_models, 1, False),
    "torch-2": partial(pytorch_models, 2, False),
    "torch-training": partial(pytorch_models, 1, True),
    "resnet": whole_network,
    "scipy-functions": same_calls,
    "scipy": beside_scipy,
    "first-call": first_calls,
    "scaling": scaling,
    "choice": quality_of_choice,
    "cliffs": hunt,
    "speech": beside_onnx_runtime,
}
# This section downloads a model, so it runs only when asked for by name.
BY_NAME_ONLY = ("speech",)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    default = f"the default is all but {', '.join(BY_NAME_ONLY)}"
    add("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; {default}")
    add("--rounds", type=_positive, default=4, help="the turns that each library takes on a layer")
    add("--problems", type=_positive, default=300, help="how many 'choice' and 'cliffs' draw")
    add("--seed", type=int, default=0, help="decides what they draw")
    add("--match", default="", help="run only layers or networks so named, and write nothing")
    add("--page", type=Path, default=PAGE, help="the page whose marked sections are rewritten")
    parsed = parser.parse_args(arguments)
    for name in parsed.sections:
        if name not in SECTIONS:
            parser.error(f"no section {name!r}; choose from {', '.join(SECTIONS)}")
    return parsed


def _publish(page: Path, name: str, report: Report) -> None:
    markdown = f"{report.markdown}\n\n<sub>{describe_machine()}</sub>"
    plot = page.parent / "plots" / f"{name}.svg"
    if report.svg is None:
        plot.unlink(missing_ok=True)
    else:
        plot.parent.mkdir(exist_ok=True)
        plot.write_text(report.svg, encoding="utf-8")
        markdown = f"![The ratios of the table below](plots/{plot.name})\n\n{markdown}"
    rewrite_section(page, name, markdown)


def main(arguments: list[str] | None = None) -> None:
    parsed, console = _parse(arguments), Console()
    names = parsed.sections or [name for name in SECTIONS if name not in BY_NAME_ONLY]
    try:
        for name in names:
            split_page(parsed.page, name)  # fails now rather than after minutes of timing
        for number, name in enumerate(names, 1):
            # The bar is redrawn only between steps, so that no thread runs beside the timing.
            label = f"{name} ({number} of {len(names)})"
            bar = partial(track, description=label, console=console, auto_refresh=False)
            options = Options(parsed.rounds, parsed.match, parsed.problems, parsed.seed, bar)
            report = SECTIONS[name](options)
            console.print(Markdown(report.markdown))
            if not parsed.match:
                _publish(parsed.page, name, report)
    except BenchmarkError as error:
        sys.exit(f"benchmark stopped: {error}")


if __name__ == "__main__":
    main()
