"""The base of every rewrite's Op: convert each input, run the inner Op, convert its result.

The outer problem is the one that was asked for. The inner one is the simpler problem that the
rewrite made of it.
"""

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import numpy as np

from opreg import Op, Problem, _registry
from opreg._operators.activation.apply import activate
from opreg._util.arrays import conform
from opreg.extend import Array


def argument_names(problem: Problem) -> tuple[str, ...]:
    """Name the inputs of `compute`. An absent one keeps its place if a later one is present."""
    return _registry.current().operator(problem.operator)._argument_names(problem.inputs)


class Adapter(Op):
    """Runs `outer` on an Op for `inner`. Inputs are paired by name.

    Attributes:
        renamed: The inner name of each input whose name differs in the outer problem.
        prefills: Whether `out` first gets the finished bias, which is the value of every output
            that no window covers. `run` then need not write those outputs.
    """

    renamed: ClassVar[Mapping[str, str]] = {}
    prefills = False

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        self.outer, self.inner, self.op = outer, inner, op
        self._outer_names, self._inner_names = map(argument_names, (outer, inner))
        self._inner_name = {name: self.renamed.get(name, name) for name in outer.inputs}
        self.workspace, self.nbytes = op.workspace, op.nbytes
        self.packing: Hashable = op.packing

    def convert(self, name: str, array: Array) -> Array:
        """Turn one of the outer problem's inputs into the inner one's."""
        return array

    def finish(self, result: Array, out: Array) -> None:
        """Turn the inner problem's result into the outer one's."""
        out[...] = result

    def inner_view(self, out: Array) -> Array | None:
        """Return `out` if the inner Op can write straight to it, and otherwise None."""
        return None

    def channels_first(self, array: Array) -> Array:
        """View an image or a result of either layout as channels-first."""
        return np.moveaxis(array, -1, 1) if self.outer.params.layout == "channels_last" else array

    def converted(self, name: str, array: Array) -> Array:
        """Return `convert`'s array as an Op expects it: C-contiguous, in the inner dtype."""
        return conform(self.convert(name, array), self.inner.inputs[self._inner_name[name]].dtype)

    def pack(self, name: str, array: Array) -> Any:
        packed = self.op.pack(self._inner_name[name], self.converted(name, array))
        return (packed, array) if self.prefills and name == "bias" else packed

    def compute(self, out: Array, *inputs: Any) -> None:
        by_name = dict(zip(self._outer_names, inputs, strict=True))
        given = {name: by_name[name] for name in self._inner_name}
        if self.prefills:
            bias = given.get("bias", 0)
            if "bias" in self.outer.constants:
                given["bias"], bias = bias
            self._prefill(out, bias, given.get("residual"))
        self.run(out, given)

    def run(self, out: Array, given: dict[str, Any]) -> None:
        """Fill `out` from the outer problem's inputs, of which the constants are packed."""
        constants = self.outer.constants
        ready = {
            name: value if name in constants else self.converted(name, value)
            for name, value in given.items()
        }
        if (view := self.inner_view(out)) is not None:
            self.run_inner(view, ready)
            return
        result = np.empty(self.inner.output.shape, self.inner.output.dtype)
        self.run_inner(result, ready)
        with np.errstate(all="ignore"):
            self.finish(result, out)

    def run_inner(self, result: Array, ready: Mapping[str, Any]) -> None:
        """Call the inner Op on inputs that are converted or packed, under their outer names."""
        by_inner_name = {self._inner_name[name]: value for name, value in ready.items()}
        self.op.compute(result, *map(by_inner_name.get, self._inner_names))

    def _prefill(self, out: Array, bias: Array | int, residual: Array | None) -> None:
        values = np.array(bias, self.inner.output.dtype, ndmin=1)
        if residual is None:
            activate(values, self.outer.params)
        with np.errstate(all="ignore"):
            np.moveaxis(self.channels_first(out), 1, -1)[...] = values
            if residual is not None:
                out += residual
                activate(out, self.outer.params)
