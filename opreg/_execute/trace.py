"""Records which kernel ran each call, and for how long."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter

from opreg._problem import Array, Problem
from opreg._util.tables import Rows, Table, duration


@dataclass(frozen=True)
class Call:
    """One finished call.

    Attributes:
        problem: The call, as a kernel sees it.
        kernel: The name of the kernel that ran.
        rewrites: The names of the rewrites by which it ran.
        seconds: How long it ran, with its nested calls and without planning.
        nested: The calls that the kernel itself made.
    """

    problem: Problem
    kernel: str
    rewrites: tuple[str, ...]
    seconds: float
    nested: tuple["Call", ...]

    @property
    def operator(self) -> str:
        return self.problem.operator

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """The inputs' shapes, in order."""
        return tuple(spec.shape for spec in self.problem.inputs.values())


def _total(calls: Iterable[Call]) -> float:
    return sum(call.seconds for call in calls)


def _profile(calls: Iterable[Call], whole: float, indent: str = "") -> Iterator[tuple[str, ...]]:
    """Yield a row for each problem and kernel, costliest first, with its nested calls below it."""
    groups: dict[tuple[Problem, str], list[Call]] = {}
    for call in calls:
        groups.setdefault((call.problem, call.kernel), []).append(call)
    for group in sorted(groups.values(), key=_total, reverse=True):
        first, seconds = group[0], _total(group)
        yield (
            indent + first.operator,
            first.kernel + (f" ({', '.join(first.rewrites)})" if first.rewrites else ""),
            str(len(group)),
            duration(seconds),
            duration(seconds / len(group)),
            f"{seconds / (whole or 1):.0%}",
            first.problem._signature(),
        )
        yield from _profile((inner for c in group for inner in c.nested), whole, indent + "  ")


class Trace(Rows[Call]):
    """The calls of a `trace` block, in the order in which they ended. It prints as a profile."""

    def __init__(self) -> None:
        self._rows: list[Call] = []
        self._is_open = True

    def table(self) -> Table:
        calls = list(self)
        return Table(
            (f"{len(calls)} call{'s' * (len(calls) != 1)} in {duration(_total(calls))}",),
            ("operator", "kernel", "calls", "total", "each", "share", "shapes"),
            list(_profile(calls, _total(calls))),
        )


open_traces: ContextVar[Sequence[Trace]] = ContextVar("opreg_traces", default=())


@contextmanager
def _recording_in(traces: Sequence[Trace]) -> Iterator[None]:
    token = open_traces.set(traces)
    try:
        yield
    finally:
        open_traces.reset(token)


def untraced() -> AbstractContextManager[None]:
    return _recording_in(())


def record(
    problem: Problem, kernel: str, rewrites: tuple[str, ...], run: Callable[[], Array]
) -> Array:
    """Run a call, and add it to every open trace."""
    nested = Trace()
    with _recording_in([nested]):
        start = perf_counter()
        result = run()
        seconds = perf_counter() - start
    call = Call(problem, kernel, rewrites, seconds, tuple(nested))
    for each in open_traces.get():
        if each._is_open:  # a task that was started inside the block may outlive it
            each._rows.append(call)
    return result


@contextmanager
def trace() -> Iterator[Trace]:
    """Record the calls that this thread or asyncio task makes inside a `with` block.

    Each has `.operator`, `.shapes`, `.kernel` and `.seconds`. Printing them gives a profile.

    >>> import opreg
    >>> with trace() as calls:
    ...     y = opreg.invoke("Convolution", [[[1.0, 2.0]]], [[[3.0]]], backend="numpy")
    >>> [(call.operator, call.shapes) for call in calls]
    [('Convolution', ((1, 1, 2), (1, 1, 1)))]
    """
    calls = Trace()
    try:
        with _recording_in([*open_traces.get(), calls]):
            yield calls
    finally:
        calls._is_open = False


def is_tracing() -> bool:
    """Say whether a `trace` is open, which must see each call by itself."""
    return bool(open_traces.get())
