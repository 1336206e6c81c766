"""Plain-text tables."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape control characters, so that a plugin's text cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Align rows of cells in columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
