"""Remembers the part of dispatch that does not depend on a problem's sizes.

Whether a kernel takes float32, or a stride of 2, is the same for a signal of any length. So it is
judged once, and a call at a new size asks only what is left: facts such as `when.batch(1)`, and the
functions of `when.that`.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from opreg import _registry
from opreg._declare.conditions import Condition
from opreg._declare.kernel import Kernel
from opreg._declare.opt_in import missing_opt_ins
from opreg._problem import Problem
from opreg._registry import Registry
from opreg._util.plan_cache import PlanCache


class Namesakes(NamedTuple):
    """The kernels of one name, for an operator and for those that it can be rewritten to.

    Attributes:
        kernels: By their operators.
        rewrites: The names of those that may serve them unforced.
        bids: Whether they all have an estimate.
    """

    first: Kernel
    kernels: dict[str, Kernel]
    rewrites: frozenset[str]
    bids: bool

    @classmethod
    def of(cls, kernels: list[Kernel], granted: Iterable[tuple[str, str]] = ()) -> "Namesakes":
        rewrites = frozenset(rewrite for name, rewrite in granted if name == kernels[0].name)
        rewrites = rewrites.union(*(kernel.rewrites for kernel in kernels))
        by_operator = {kernel.operator: kernel for kernel in kernels}
        return cls(kernels[0], by_operator, rewrites, all(kernel.estimate for kernel in kernels))


@functools.lru_cache(maxsize=256)
def by_priority(
    registry: Registry, operator: str, backend: str | None, granted: frozenset[tuple[str, str]]
) -> list[list[Namesakes]]:
    """List the kernels of each priority in the order of their names, from the highest down."""
    operators = [operator]
    for name in operators:
        for rewrite in registry.operators[name].rewrites:
            target = registry.operator(rewrite.target or name).name
            if target not in operators:
                operators.append(target)
    by_name: dict[str, list[Kernel]] = {}
    for kernel in (kernel for name in operators for kernel in registry.kernels[name]):
        if backend in (None, kernel.name, kernel.backend):
            by_name.setdefault(kernel.name, []).append(kernel)
    ranked = sorted(by_name.values(), key=lambda same: (-same[0].priority, same[0].name))
    levels = itertools.groupby(ranked, lambda same: same[0].priority)
    return [[Namesakes.of(same, granted) for same in peers] for _, peers in levels]


def standing_refusals(registry: Registry, kernel: Kernel, problem: Problem) -> Iterator[str]:
    """Yield the reasons against a kernel that come from no condition of its own."""
    yield from missing_opt_ins(registry.operators[problem.operator], kernel, problem)
    dtype = problem.output.dtype
    if kernel.transform and problem.accuracy == "strict":
        yield "needs accuracy standard, as it is a transform, got strict"
    if kernel.transform and dtype.kind in "biu":
        yield f"needs a floating dtype, as it is a transform, got {dtype}"


class Screened(NamedTuple):
    """The requirements that each problem must still be asked, and whether the others hold."""

    left: list[Condition]
    passes: bool


class Screening:
    """What is known of each kernel, for all the problems that differ only in their sizes."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._found: dict[Kernel, Screened] = {}
        self._held: set[int] = set()  # the ids of conditions, as a backend's kernels share most

    def of(self, kernel: Kernel, problem: Problem) -> Screened:
        if kernel not in self._found:
            self._found[kernel] = self._screen(kernel, problem)
        return self._found[kernel]

    def _screen(self, kernel: Kernel, problem: Problem) -> Screened:
        operator = self._registry.operators[problem.operator]
        left: list[Condition] = []
        if kernel.name in self._registry.broken:
            return Screened(left, False)
        for condition in (each for each in kernel.requires if id(each) not in self._held):
            # One that raises is left too, so that dispatch blames it in its turn.
            with suppress(Exception):
                if not condition._is_about_sizes(operator, problem):
                    if not condition._holds(operator, problem):
                        return Screened(left, False)
                    self._held.add(id(condition))
                    continue
            left.append(condition)
        return Screened(left, not any(standing_refusals(self._registry, kernel, problem)))


_screenings: PlanCache[Screening] = PlanCache()
_registry.on_change(_screenings.clear)
_registry.on_change(by_priority.cache_clear)


def screening_for(registry: Registry, problem: Problem) -> Screening:
    key = (
        (registry, problem.operator, problem.params, problem.accuracy, problem.num_threads),
        (problem.output.dtype, len(problem.output.shape)),
        *[(name, spec.dtype) for name, spec in problem.inputs.items()],
    )
    screening = _screenings.get(key)
    if screening is None:
        _screenings.put(key, screening := Screening(registry), 0)
    return screening
