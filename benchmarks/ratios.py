"""Turns the times of races into a table of ratios, and into the README's headline."""

import statistics
from collections.abc import Mapping, Sequence

from benchmarks.page import milliseconds, table
from benchmarks.runtimes import OPREG

# For each case, such as a layer or a network, each library's seconds.
Races = Mapping[str, Mapping[str, float]]


def ratios_of(races: Races) -> list[float]:
    return [
        min(taken for library, taken in seconds.items() if library != OPREG) / seconds[OPREG]
        for seconds in races.values()
    ]


def _libraries(races: Races) -> list[str]:
    return list(next(iter(races.values())))


def mean_and_worst(ratios: Sequence[float]) -> list[str]:
    return [f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"]


def ratio_table(
    noun: str, columns: Mapping[str, Races], details: Mapping[str, Mapping[str, str]] = {}
) -> str:
    """Give the times of the first column's races, and then the ratios of every column's.

    `details` has further columns of text, each with a cell for every case.
    """
    first = next(iter(columns.values()))
    by_column = [ratios_of(races) for races in columns.values()]
    ratios = zip(*by_column, strict=True)
    rows = [
        [
            *(case, *(detail[case] for detail in details.values())),
            *map(milliseconds, seconds.values()),
            *(f"{ratio:.2f}" for ratio in of_case),
        ]
        for (case, seconds), of_case in zip(first.items(), ratios, strict=True)
    ]
    before = [*details, *(f"{library} ms" for library in _libraries(first))]
    totals = zip(("geometric mean", "worst"), *map(mean_and_worst, by_column), strict=True)
    for label, *figures in totals:
        rows.append([f"**{label}**", *[""] * len(before), *(f"**{each}**" for each in figures)])
    return table([noun, *before, *columns], rows, labels=1 + len(details))


def headline(work: str, races: Races) -> list[str]:
    """Return a row of the README's table, but for its last cell, the CPU."""
    peers = ", ".join(library for library in _libraries(races) if library != OPREG)
    return [work, peers, *mean_and_worst(ratios_of(races))]
