"""Remembers the part of dispatch that does not depend on a problem's sizes.

Whether a kernel takes float32, or a stride of 2, is the same for a signal of any length. So it is
judged once, and a call at a new size asks only what is left: facts such as `when.batch(1)`, and the
functions of `when.that`.
"""

import functools
import itertools
from collections.abc import Iterator
from contextlib import suppress

from opreg import _registry
from opreg._declare.conditions import Condition
from opreg._declare.kernel import Kernel
from opreg._declare.opt_in import missing_opt_ins
from opreg._problem import Problem
from opreg._registry import Registry
from opreg._util.plan_cache import PlanCache

# The kernels of one name, for an operator and for those that it can be rewritten to.
Namesakes = list[Kernel]


@functools.lru_cache(maxsize=256)
def by_priority(registry: Registry, operator: str, backend: str | None) -> list[list[Namesakes]]:
    """List the kernels of each priority in the order of their names, from the highest down."""
    operators = [operator]
    for name in operators:
        for rewrite in registry.operators[name].rewrites:
            target = registry.operator(rewrite.target or name).name
            if target not in operators:
                operators.append(target)
    by_name: dict[str, Namesakes] = {}
    for kernel in (kernel for name in operators for kernel in registry.kernels[name]):
        if backend in (None, kernel.name, kernel.backend):
            by_name.setdefault(kernel.name, []).append(kernel)
    ranked = sorted(by_name.values(), key=lambda same: (-same[0].priority, same[0].name))
    return [list(peers) for _, peers in itertools.groupby(ranked, lambda same: same[0].priority)]


def standing_refusals(registry: Registry, kernel: Kernel, problem: Problem) -> Iterator[str]:
    """Yield the reasons against a kernel that come from no condition of its own."""
    yield from missing_opt_ins(registry.operators[problem.operator], kernel, problem)
    dtype = problem.output.dtype
    if kernel.transform and problem.accuracy == "strict":
        yield "needs accuracy standard, as it is a transform, got strict"
    if kernel.transform and dtype.kind in "biu":
        yield f"needs a floating dtype, as it is a transform, got {dtype}"


class Screening:
    """What is known of each kernel, for all the problems that differ only in their sizes."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._found: dict[Kernel, tuple[list[Condition], bool]] = {}

    def of(self, kernel: Kernel, problem: Problem) -> tuple[list[Condition], bool]:
        """Return the requirements that each problem must be asked, and whether the others hold."""
        if kernel not in self._found:
            self._found[kernel] = self._screen(kernel, problem)
        return self._found[kernel]

    def _screen(self, kernel: Kernel, problem: Problem) -> tuple[list[Condition], bool]:
        operator = self._registry.operators[problem.operator]
        left: list[Condition] = []
        if kernel.name in self._registry.broken:
            return left, False
        for condition in kernel.requires:
            # One that raises is left too, so that dispatch blames it in its turn.
            with suppress(Exception):
                if not condition._is_about_sizes(operator, problem):
                    if condition._holds(operator, problem):
                        continue
                    return left, False
            left.append(condition)
        return left, not any(standing_refusals(self._registry, kernel, problem))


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
