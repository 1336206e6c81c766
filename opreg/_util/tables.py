"""Tables, in plain text and in HTML."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

Row = TypeVar("Row")


def printable(text: str) -> str:
    """Escape control characters, so that a plugin's text cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def one_line(text: str) -> str:
    """Make text fit for a table's cell: printable, and with its lines joined."""
    return printable(" ".join(map(str.strip, text.splitlines())) if "\n" in text else text)


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Align rows of cells in columns."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds / 1e-6:.1f} us"


class Table(NamedTuple):
    """Rows of cells under a header, and some lines of text above them."""

    heading: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def _elements(tag: str, style: str, texts: Sequence[str]) -> str:
    import html

    return "".join(f'<{tag} style="{style}">{html.escape(one_line(t))}</{tag}>' for t in texts)


class Tabular:
    """A result that prints as a table, in a terminal and in a notebook."""

    def table(self) -> Table:
        """Return the text to show."""
        raise NotImplementedError

    def __repr__(self) -> str:
        heading, header, rows = self.table()
        return "\n".join([*map(printable, heading), text_table([header, *rows])])

    def _repr_html_(self) -> str:
        heading, header, rows = self.table()
        style = "text-align: left; white-space: pre-wrap"
        body = "".join(f"<tr>{_elements('td', style, row)}</tr>" for row in rows)
        # The classes keep a notebook from reading dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{_elements("div", style, heading)}'
            f"<table><thead><tr>{_elements('th', style, header)}</tr></thead>"
            f"<tbody>{body}</tbody></table></div>"
        )


class Rows(Tabular, Sequence[Row]):
    """A tabular result that is also a sequence. A subclass defines `table()`."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def __len__(self) -> int:
        return len(self._rows)
