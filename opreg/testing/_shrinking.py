"""Makes a case as small as possible while something stays true of it, such as that it fails."""

from collections.abc import Callable, Iterator
from typing import Any

from opreg.cases import Knobs

_MAX_TRIES = 400
_LADDER = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257)  # where tiles often end


def _simpler(value: Any, simplest: Any) -> Iterator[Any]:
    """Yield values to try in the place of `value`, the boldest simplification first."""
    if value == simplest:
        return
    yield simplest
    if isinstance(value, tuple):
        yield from (item for item in value if not isinstance(item, tuple))
        for index, item in enumerate(value):
            for smaller in _simpler(item, 1 if simplest is None else simplest):
                yield (*value[:index], smaller, *value[index + 1 :])
    elif type(value) is int:
        floor = simplest if type(simplest) is int and simplest < value else 0
        steps = sorted({*_LADDER, value // 2, value * 3 // 4, value - 1})
        yield from (step for step in steps if floor < step < value)


def shrink(knobs: Knobs, simplest: Knobs, keeps: Callable[[Knobs], bool]) -> Knobs:
    """Simplify one knob at a time, until none can be simplified."""
    tried = {repr(knobs)}
    before = None
    while knobs is not before:
        before = knobs
        for name in simplest:
            for value in _simpler(knobs[name], simplest[name]):
                candidate = knobs | {name: value}
                if repr(candidate) in tried or len(tried) > _MAX_TRIES:
                    continue
                tried.add(repr(candidate))
                if keeps(candidate):
                    knobs = candidate
                    break
    return knobs
