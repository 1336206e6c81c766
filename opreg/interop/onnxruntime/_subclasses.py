"""Puts opreg's class under a subclass that was written on ONNX Runtime's, before `enable()`."""

import functools
from typing import Any


def _blank(kind: type) -> Any:
    return object.__new__(kind)


@functools.cache
def rebased(kind: Any, base: Any) -> Any:
    """Return a class in which the methods of `base` come after the subclass's own."""

    def reduce(session: Any, protocol: int) -> Any:
        """A pickle finds a class by its name, which leads to the subclass."""
        make, arguments, *rest = super(mixed, session).__reduce_ex__(protocol)
        if make is mixed:
            return kind, arguments, *rest
        return (_blank, (kind,), *rest) if arguments == (mixed,) else (make, arguments, *rest)

    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    meta = type("Meta", tuple(dict.fromkeys([type(base), type(kind)])), {})
    mixed: Any = meta(kind.__name__, (kind, base), names | {"__reduce_ex__": reduce})
    return mixed
