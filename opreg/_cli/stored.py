"""`opreg tunings`: lists, clears, exports and loads the choices that `tune` stored."""

from typing import Annotated, Any

import typer

from opreg import tunings
from opreg._cli.output import AsJson, print_json, print_table, print_text
from opreg._dispatch.stored.store import location
from opreg._util.tables import Table, duration

app = typer.Typer(
    help="Show, clear, export or load the choices that tune remembered.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

File = Annotated[str, typer.Argument(metavar="FILE", help="A JSON file of tuned choices.")]


def _row(entry: dict[str, Any]) -> tuple[str, ...]:
    inputs = [
        f"{'bound ' * (name in entry['constants'])}{name} {spec}"
        for name, spec in entry["inputs"].items()
    ]
    params = [f"{name}={value}" for name, value in entry["params"].items()]
    return (
        entry["kernel"],
        duration(entry["seconds"]),
        str(entry["num_threads"]),
        entry["accuracy"],
        f"{entry['operator']}({', '.join(inputs + params)})",
        entry["cpu"],
    )


@app.command()
def show(as_json: AsJson = False) -> None:
    """List the stored choices."""
    entries = tunings.show()
    if as_json:
        print_json(entries)
    elif not entries:
        print_text(f"No choices are stored in {location()}. `opreg tune` adds them.")
    else:
        header = ("kernel", "time", "threads", "accuracy", "call", "cpu")
        print_table(
            Table((f"{len(entries)} stored in {location()}",), header, list(map(_row, entries)))
        )


@app.command()
def clear() -> None:
    """Forget every choice."""
    tunings.clear()


@app.command()
def export(file: File) -> None:
    """Write every choice to a file."""
    tunings.export(file)


@app.command()
def load(file: File) -> None:
    """Add the choices of an exported file."""
    tunings.load(file)
