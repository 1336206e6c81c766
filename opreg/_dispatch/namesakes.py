"""Lists the kernels that could run an operator, by priority and by name."""

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from opreg import _registry
from opreg._declare.kernel import Kernel
from opreg._registry import Registry


class Namesakes(NamedTuple):
    """The kernels of one name, for an operator and for those that it can be rewritten to.

    Attributes:
        kernels: By their operators.
        rewrites: The names of those that may serve them unforced.
        bids: Whether they all have an estimate.
        has_resizable_rivals: Whether there are other kernels of their priority, and all of that
            priority bid and are resizable.
    """

    first: Kernel
    kernels: dict[str, Kernel]
    rewrites: frozenset[str]
    bids: bool
    has_resizable_rivals: bool = False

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
        by_name.setdefault(kernel.name, []).append(kernel)
    ranked = sorted(by_name.values(), key=lambda same: (-same[0].priority, same[0].name))
    levels = []
    for _, group in itertools.groupby(ranked, lambda same: same[0].priority):
        peers = list(group)
        are_resizable = all(each.resizable and each.estimate for same in peers for each in same)
        has_rivals = are_resizable and len(peers) > 1
        wanted = [same for same in peers if backend in (None, same[0].name, same[0].backend)]
        levels.append(
            [
                Namesakes.of(same, granted)._replace(has_resizable_rivals=has_rivals)
                for same in wanted
            ]
        )
    return list(filter(None, levels))


_registry.on_change(by_priority.cache_clear)
