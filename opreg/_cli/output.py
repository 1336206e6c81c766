"""Prints tables, messages and JSON for the subcommands.

Text from a user or a plugin is printed literally, and is never read as markup or as terminal
control codes.
"""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from opreg._problem import TensorSpec
from opreg._util.progress import listener
from opreg._util.tables import Table, one_line, printable, text_table

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def print_text(text: str) -> None:
    print(_printable_lines(text))


def print_complaint(kind: str, message: str) -> None:
    print(f"{kind}: {_printable_lines(message)}", file=sys.stderr)


@contextmanager
def working_on(label: str) -> Iterator[None]:
    """On a terminal, show a status line while the block runs, with whatever is being compiled."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(label))) as status:
        token = listener.set(lambda news: status.update(Text(printable(f"{label}: {news}"))))
        try:
            yield
        finally:
            listener.reset(token)


def _json_ready(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _json_ready(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_json_ready, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)  # JSON has no infinity
    return value if isinstance(value, str | int | None) else str(value)


def spec_fields(spec: TensorSpec) -> dict[str, Any]:
    return {"shape": spec.shape, "dtype": spec.dtype.name}


def node_types(op_types: Sequence[str]) -> str:
    """Say what a step stands for, briefly, since an elementwise step may have dozens of nodes."""
    shown = [*op_types[:4], f"{len(op_types) - 4} more"] if len(op_types) > 5 else op_types
    return " + ".join(shown)


def print_json(value: Any) -> None:
    print(json.dumps(_json_ready(value), indent=2))


def print_table(table: Table, highlight: int | None = None) -> None:
    """Print a table: styled and wrapped on a terminal, and one plain line per row elsewhere."""
    heading, header, rows = table
    for line in heading:
        print(printable(line))
    if not sys.stdout.isatty():
        print(text_table([header, *rows]))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table as StyledTable
    from rich.text import Text

    styled = StyledTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        styled.add_column(title, overflow="fold")
    for index, row in enumerate(rows):
        style = "bold green" if index == highlight else None
        styled.add_row(*(Text(one_line(cell)) for cell in row), style=style)
    Console().print(styled)
