"""Writes Markdown between the markers of a page, and leaves its prose alone."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.timing import BenchmarkError


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{3 if seconds < 1e-3 else 2}f}"


def line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """Lay out a table. The columns after the first `labels` hold numbers, aligned right."""
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    return "\n".join(map(line, (header, rule, *rows)))


def split_page(page: Path, section: str) -> tuple[str, str, str]:
    """Return the text before a generated section, in it, and after it. The markers stay outside."""
    opening, closing = f"<!-- bench {section} -->", "<!-- end -->"
    # A section that has lost its closing marker must not swallow the prose up to the next one's.
    pattern = f"(.*{re.escape(opening)})((?:(?!<!-- bench ).)*?)({closing}.*)"
    try:
        found = re.fullmatch(pattern, page.read_text(encoding="utf-8"), re.DOTALL)
    except OSError as error:
        raise BenchmarkError(f"cannot read {page}: {error.strerror}") from None
    if found is None:
        raise BenchmarkError(f"{page} needs the markers {opening} and {closing}")
    return found[1], found[2].strip(), found[3]


def rewrite_section(page: Path, section: str, markdown: str) -> None:
    before, _, after = split_page(page, section)
    draft = page.with_suffix(".tmp")
    draft.write_text(f"{before}\n\n{markdown}\n\n{after}", encoding="utf-8")
    draft.replace(page)


def rewrite_rows(page: Path, section: str, rows: Iterable[Sequence[str]]) -> None:
    """Replace the rows of a section's table that have these first cells, and append the others."""
    lines = split_page(page, section)[1].splitlines()
    by_label = {each.split(" | ")[0]: each for each in (*lines, *map(line, rows))}
    rewrite_section(page, section, "\n".join(by_label.values()))
