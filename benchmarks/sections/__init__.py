"""The sections of the page. Each is a function from the run's options to a report."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from benchmarks.timing import BenchmarkError


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


_Named = TypeVar("_Named", bound=_HasName)


class Options(NamedTuple):
    """What every section is given.

    Attributes:
        match: Only the cases whose name contains this are run.
        problems: The number of random layers or calls.
        seed: Decides which are drawn.
        track: Iterates over a section's steps while showing its progress.
    """

    rounds: int
    match: str
    problems: int
    seed: int
    track: Callable[[Sequence[Any]], Iterable[Any]]

    def each(self, cases: Sequence[_Named]) -> Iterable[_Named]:
        matching = [case for case in cases if self.match.lower() in case.name.lower()]
        if not matching:
            names = "; ".join(dict.fromkeys(case.name for case in cases))
            raise BenchmarkError(f"no case's name contains {self.match!r}, among: {names}")
        return self.track(matching)


class Report(NamedTuple):
    """A section's figures, and its rows of the README's table."""

    markdown: str
    headlines: Sequence[Sequence[str]] = ()


Section = Callable[[Options], Report]
