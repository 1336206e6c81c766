"""Writes Markdown between the markers of a page, and leaves its prose alone."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.timing import BenchmarkError


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{3 if seconds < 1e-3 else 2}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """Lay out a table. The columns after the first `labels` hold numbers, aligned right."""
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, rule, *rows))
    return "\n".join(f"| {line} |" for line in lines)


def split_page(page: Path, section: str) -> tuple[str, str]:
    """Return the page's text before and after a generated section, with the markers kept."""
    opening, closing = f"<!-- bench {section} -->", "<!-- end -->"
    # A section that has lost its closing marker must not swallow the prose up to the next one's.
    pattern = f"(.*{re.escape(opening)})(?:(?!<!-- bench ).)*?({closing}.*)"
    try:
        found = re.fullmatch(pattern, page.read_text(encoding="utf-8"), re.DOTALL)
    except OSError as error:
        raise BenchmarkError(f"cannot read {page}: {error.strerror}") from None
    if found is None:
        raise BenchmarkError(f"{page} needs the markers {opening} and {closing}")
    return found[1], found[2]


def rewrite_section(page: Path, section: str, markdown: str) -> None:
    before, after = split_page(page, section)
    draft = page.with_suffix(".tmp")
    draft.write_text(f"{before}\n\n{markdown}\n\n{after}", encoding="utf-8")
    draft.replace(page)
