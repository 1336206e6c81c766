"""Ops that hand their work to another: a rewrite's `Adapter`, and `Dispatched`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from opreg import _registry
from opreg._config import Settings
from opreg._declare.op import Batch, Call, Op
from opreg._execute.plan import make_plan
from opreg._problem import Array, Problem
from opreg._util.arrays import conform


def _argument_names(problem: Problem) -> tuple[str, ...]:
    return _registry.current().operator(problem.operator)._argument_names(problem.inputs)


class Adapter(Op):
    """Runs the problem `outer`, which was asked for, on an Op for the simpler problem `inner`.

    The class itself is a `Rewrite`'s `wrap`. It pairs the inputs by name, and gives each array the
    shape and the dtype that the other problem has for it. For anything more, define `convert` and
    `restore`. Constants are converted only once.

        class Transposed(Adapter):
            def convert(self, name, array):
                return array.T

            def restore(self, result, out):
                out[...] = result.T

    Add the bytes of any copies to `workspace`. If what `convert` makes of a constant depends on
    the other inputs' sizes, add those to `packing`.

    Attributes:
        renamed: The inner name of each input whose name differs in the outer problem.
    """

    renamed: ClassVar[Mapping[str, str]] = {}

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        self.outer, self.inner, self.op = outer, inner, op
        self._places = [(n, at) for at, n in enumerate(_argument_names(outer)) if n in outer.inputs]
        outer_names = {self.renamed.get(name, name): name for name in outer.inputs}
        self._arguments = [
            outer_names.get(name, name) if name in inner.inputs else ""
            for name in _argument_names(inner)
        ]
        self._restores = type(self).restore is not Adapter.restore
        self.workspace, self.nbytes = op.workspace, op.nbytes
        kept = (inner.inputs.get(self.renamed.get(name, name)) for name in outer.constants)
        self.packing = (op.packing, *[spec and (spec.shape, spec.dtype) for spec in kept])

    def convert(self, name: str, array: Array) -> Array:
        """Return the inner problem's values for an input, in any shape, strides and dtype."""
        return array

    def restore(self, result: Array, out: Array) -> None:
        """Write the inner problem's result to the outer one's. Several outputs come one by one."""
        out[...] = result.reshape(out.shape)

    def inner_view(self, out: Array) -> Array | None:
        """View `out` as the inner result, if the inner Op can write straight to it."""
        spec = self.inner.output
        return None if self._restores or out.dtype != spec.dtype else out.reshape(spec.shape)

    def pack(self, name: str, array: Array) -> Any:
        """Return an input as the inner Op takes it, or as it is if the inner problem lacks it.

        This is called once for a constant, and in each call for any other input.
        """
        inner_name = self.renamed.get(name, name)
        if inner_name not in self.inner.inputs:
            return array
        spec = self.inner.inputs[inner_name]
        array = conform(self.convert(name, array), spec.dtype).reshape(spec.shape)
        return self.op.pack(inner_name, array) if inner_name in self.inner.constants else array

    def compute(self, out: Array, *inputs: Any) -> None:
        constants = self.outer.constants
        packed = {
            name: inputs[at] if name in constants else self.pack(name, inputs[at])
            for name, at in self._places
        }
        self.run(out, packed)

    def run(self, out: Any, packed: dict[str, Any]) -> None:
        """Fill `out`, given what `pack` returned for each input, by its outer name."""
        if type(out) is tuple:
            results: Any = tuple(np.empty(spec.shape, spec.dtype) for spec in self.inner.outputs)
            self.run_inner(results, packed)
            with np.errstate(all="ignore"):
                for pair in zip(results, out, strict=True):
                    self.restore(*pair)
        elif (view := self.inner_view(out)) is not None:
            self.run_inner(view, packed)
        else:
            result = np.empty(self.inner.output.shape, self.inner.output.dtype)
            self.run_inner(result, packed)
            with np.errstate(all="ignore"):
                self.restore(result, out)

    def run_inner(self, result: Array, packed: Mapping[str, Any]) -> None:
        """Call the inner Op once. A subclass whose `run` works in parts calls this for each."""
        self.op.compute(result, *map(packed.get, self._arguments))


class Reshaped(Adapter):
    """The `Adapter` of a rewrite that changes only shapes. A Session's run skips it altogether."""

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self.casts_inputs, self.packs_views = op.casts_inputs, op.packs_views
        self._fresh = [
            (at, inner.inputs[name].shape)
            for name, at in self._places
            if name not in inner.constants
        ]

    def pack(self, name: str, array: Array) -> Any:
        array = array.reshape(self.inner.inputs[name].shape)
        if name in self.inner.constants:
            return self.op.pack(name, array)
        return conform(array, array.dtype)

    def compute(self, out: Any, *inputs: Any) -> None:
        arrays = [*inputs]
        for at, shape in self._fresh:
            arrays[at] = arrays[at].reshape(shape)
        if type(out) is tuple:
            out = (*(a.reshape(s.shape) for a, s in zip(out, self.inner.outputs, strict=True)),)
        else:
            out = out.reshape(self.inner.output.shape)
        self.op.compute(out, *arrays)

    def join(self, batch: Batch | None, call: Call) -> Batch | None:
        return self.op.join(batch, call)


class Dispatched(Op):
    """The Op that dispatch chooses for a problem. Its calls are not traced."""

    def __init__(self, problem: Problem, backend: str | None = None) -> None:
        settings = Settings(backend, problem.accuracy, problem.num_threads, follows_tunings=False)
        self._plan = plan = make_plan(problem, settings)
        self.workspace, self.nbytes, self.packing = plan.workspace, plan.nbytes, plan.packing
        self._is_direct = plan.takes_as_they_are({n: s.dtype for n, s in problem.inputs.items()})

    def pack(self, name: str, array: Array) -> Any:
        return self._plan.pack(name, array)

    def compute(self, out: Array, *inputs: Any) -> None:
        if self._is_direct:
            self._plan._op.compute(out, *inputs)
        else:
            self._plan._compute(out, [*inputs])

    def join(self, batch: Batch | None, call: Call) -> Batch | None:
        return self._plan.join(batch, call) if self._is_direct else None
