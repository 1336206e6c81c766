"""The Op that most rewrites share: convert each input, run the inner Op, convert its result."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from opreg import Op, Problem
from opreg._problem import Array
from opreg._util.arrays import conform

_CEILINGS = {"relu": None, "relu6": 6}


def bytes_per_call(problem: Problem) -> int:
    """Return the size of the output and of the inputs that are not constant."""
    fresh = [spec for name, spec in problem.inputs.items() if name not in problem.constants]
    return sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in (*fresh, problem.output))


def activated(values: Any, activation: str | None) -> Any:
    """Apply a fused activation, for the values that a rewrite works out itself."""
    return values if activation is None else np.clip(values, 0, _CEILINGS[activation])


class Adapter(Op):
    """Runs `outer` on an Op for `inner`, whose inputs are the same in number.

    They are paired in order, unless a subclass sets `inner_name` otherwise.
    """

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        self.outer, self.inner, self.op = outer, inner, op
        self.inner_name = dict(zip(outer.inputs, inner.inputs, strict=True))
        self.workspace, self.nbytes = op.workspace, op.nbytes
        self.packing: Hashable = op.packing

    def convert(self, name: str, array: Array) -> Array:
        """Turn one of the outer problem's inputs into the inner one's."""
        return array

    def finish(self, result: Array, out: Array) -> None:
        """Turn the inner problem's result into the outer one's."""
        out[...] = result

    def inner_view(self, out: Array) -> Array | None:
        """Return `out` as the inner result, if the two are the same memory."""
        return out if self.inner.output == self.outer.output else None

    def channels_first(self, array: Array) -> Array:
        """View an image or a result of either layout as channels-first."""
        return np.moveaxis(array, -1, 1) if self.outer.params.layout == "channels_last" else array

    def _converted(self, name: str, array: Array) -> Array:
        return conform(self.convert(name, array), self.inner.output.dtype)

    def pack(self, name: str, array: Array) -> Any:
        return self.op.pack(self.inner_name[name], self._converted(name, array))

    def compute(self, out: Array, *inputs: Any) -> None:
        converted = {
            self.inner_name[name]: (
                value if name in self.outer.constants else self._converted(name, value)
            )
            for name, value in zip(self.outer.inputs, inputs, strict=True)
        }
        view = self.inner_view(out)
        result = (
            np.empty(self.inner.output.shape, self.inner.output.dtype) if view is None else view
        )
        self.op.compute(result, *map(converted.get, self.inner.inputs))
        if view is None:
            with np.errstate(all="ignore"):
                self.finish(result, out)


class Copying(Adapter):
    """An adapter that rearranges the inputs and the result, even where their shapes stay."""

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self.workspace += bytes_per_call(inner)

    def inner_view(self, out: Array) -> None:
        return None
