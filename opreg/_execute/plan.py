"""A problem made ready to run: the chosen kernel's `Op`, and the checks around it."""

import weakref
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np

from opreg import _registry
from opreg._config import Settings, local_settings
from opreg._declare.kernel import FunctionOp
from opreg._declare.op import Batch, Call, Op
from opreg._dispatch.bids import Fit
from opreg._dispatch.routes import Route
from opreg._errors import (
    PluginError,
    blame,
    brief,
    defined_at,
    naming,
    too_large,
)
from opreg._execute.results import FEWEST_BYTES, reusing
from opreg._execute.trace import open_traces, record
from opreg._problem import Array, Problem, as_dtype, fixed
from opreg._sizes.size import text_fixing
from opreg._sizes.templates import Deferred, Sizeless
from opreg._util.arrays import c_strides, checked_out, conform


class _Key(Sizeless):
    """A long key, which is hashed only once."""

    def __init__(self, content: Hashable) -> None:
        self._content, self._hash = content, hash(content)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._content == other._content


class Plan:
    """Runs one problem on one kernel. `make_plan` makes one.

    Its `Op` is released when the last reference to the plan goes, so never during a call.

    Attributes:
        problem, kernel: What it runs, and on what.
        registry: The plan is out of date once `registry()` gives another.
        argument_names: The inputs, in the order in which `run` takes them.
        packing: Plans for which this is equal can share their packed constants.
        nbytes, workspace: As in `Op`.
    """

    _original: "Plan"  # of a copy for other sizes

    def __init__(self, registry: _registry.Registry, fit: Fit) -> None:
        self.registry, self.kernel, route = registry, fit.kernel, fit.route
        self._rewrites = route.names
        if not fit.kernel.resizable:
            route = route._replace(problems=tuple(map(fixed, route.problems)))
        self._problem = Deferred(problem := route.problems[0])
        self._operator, self._output = problem.operator, problem.output
        self._shape, self._dtype = problem.output.shape, problem.output.dtype
        self._is_plain = not isinstance(problem.output, tuple)
        self._is_empty = all(0 in each.shape for each in problem.outputs)
        # A kernel may call opreg itself. Those calls keep the caller's accuracy, but ignore a
        # forced or tuned kernel, which could otherwise call itself without end.
        self.inner_settings = Settings(
            None, problem.accuracy, problem.num_threads, follows_tunings=False
        )
        names = registry.operators[problem.operator]._argument_names(problem.inputs)
        self.argument_names = names
        # The place, strides and dtype of each input that comes afresh with every call.
        fresh = {n: spec for n, spec in problem.inputs.items() if n not in problem.constants}
        self._fresh_inputs = [(names.index(n), c_strides(s), s.dtype) for n, s in fresh.items()]
        self._checks = registry.operators[problem.operator]._value_checks
        self._checked_inputs = [name for name in self._checks if name in fresh]
        self._function: object = None
        self._op = self._create_op(route)
        self.nbytes, self.workspace = self._op.nbytes, self._op.workspace
        own_dtypes = [(n, s.dtype) for n, s in problem.inputs.items() if s.dtype != self._dtype]
        dtypes = (self._dtype, problem.location, *own_dtypes)
        # A bound operator shares packed constants among plans whose `packing` is equal. A plan
        # for an empty output never creates the kernel's Op, so it does not pack as the others do.
        packer = self.kernel.packs_like or self.kernel
        self.packing = _Key((packer, route.names, dtypes, self._is_empty, self._op.packing))

    @property
    def problem(self) -> Problem:
        return self._problem()

    def _create_op(self, route: Route) -> Op:
        if self._is_empty:
            return Op()
        with text_fixing(True):
            made = self._guarded(self.kernel.create_op, route.problems[-1], passing=ImportError)
        if not isinstance(made, Op) and not callable(made):
            raise PluginError(
                f"{self.culprit}: create_op gave {brief(made)}, not an Op or function"
                + defined_at(self.kernel.create_op)
            )
        op = made if isinstance(made, Op) else FunctionOp(made, self.kernel)
        self._function = type(made).compute if isinstance(made, Op) else made  # for error messages
        weakref.finalize(self, op.release)
        for step in reversed(range(len(route.rewrites))):
            outer, inner = route.problems[step : step + 2]
            op = self._guarded(route.rewrites[step].wrap, outer, inner, self._layer(op, inner))
        return self._layer(op, route.problems[0])

    def _layer(self, op: Op, problem: Problem) -> Op:
        """Return the Op of a kernel or of a rewrite, as the next one out is to call it."""
        return op

    @property
    def culprit(self) -> str:
        return f"{self.problem.operator}: kernel {self.kernel.name}"

    def _raise_blamed(self, error: Exception, function: object = None) -> NoReturn:
        """Raise an error again, naming the kernel, and the plugin's function that raised it."""
        if isinstance(error, PluginError):
            raise error
        if isinstance(error, MemoryError):
            raise too_large(self.problem, error) from None
        raise blame(self.culprit, error, function or self._function) from error

    def _guarded(self, call: Any, *arguments: Any, passing: type[Exception] = PluginError) -> Any:
        """Run a plugin's code, so that whatever it raises names it."""
        token = local_settings.set(self.inner_settings)
        try:
            return call(*arguments)
        except passing:
            raise
        except Exception as error:
            self._raise_blamed(error, call)
        finally:
            local_settings.reset(token)

    def _check(self, name: str, array: Array) -> None:
        with naming(self.problem.operator):
            self._checks[name](name, array)

    def pack(self, name: str, constant: Array) -> Any:
        """Return what the kernel is given for one of `problem.constants`."""
        if name in self._checks:
            self._check(name, constant)
        dtype = self.problem.inputs[name].dtype
        if self._op.packs_views and constant.dtype == dtype and constant.flags.aligned:
            return self._guarded(lambda: self._op.pack(name, constant))
        return self._guarded(lambda: self._op.pack(name, self._conform(constant, dtype)))

    def _conform(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return conform(array, as_dtype(array.dtype) if self._op.casts_inputs else dtype)

    def takes_as_they_are(self, dtypes: Mapping[str, np.dtype[Any]]) -> bool:
        """Say whether contiguous inputs of these dtypes, by name, need no cast and no check."""
        names = self.argument_names
        are_cast = any(dtypes[names[slot]] != dtype for slot, _, dtype in self._fresh_inputs)
        return not (are_cast or self._checked_inputs or self._is_empty)

    def join(self, batch: Batch | None, call: Call) -> Batch | None:
        """Do as `Op.join`, for inputs that it takes as they are."""
        joined: Batch | None = self._guarded(self._op.join, batch, call)
        return joined

    def run(self, inputs: list[Any], out: Any = None, accumulate: Any = False) -> Array:
        """Run the kernel on `inputs`, in which the constants are packed. The list is changed."""
        try:
            if open_traces.get():
                run = partial(self._run_into, inputs, out, accumulate)
                return record(self.problem, self.kernel.name, self._rewrites, run)
            if out is not None or accumulate is not False or not self._is_plain:
                result: Array = self._run_into(inputs, out, accumulate)
                return result
            result = np.empty(self._shape, self._dtype)
            if result.nbytes >= FEWEST_BYTES:
                result = reusing(result)
            self._compute(result, inputs)
            return result
        except MemoryError as error:
            raise too_large(self.problem, error) from None

    def fill(self, out: Array, inputs: list[Any]) -> None:
        """Like `run`, for an `out` and inputs that are known to be as a kernel needs them."""
        if open_traces.get():
            self.run(inputs, out)
        else:
            self._guarded(self._op.compute, out, *inputs)

    def _compute(self, result: Array, inputs: list[Any]) -> Any:
        for name in self._checked_inputs:
            self._check(name, inputs[self.argument_names.index(name)])
        if self._is_empty:
            return
        del inputs[len(self.argument_names) :]  # optional inputs that were passed as None
        for slot, strides, dtype in self._fresh_inputs:
            array = inputs[slot]
            if array.strides != strides or array.dtype != dtype or not array.flags.aligned:
                inputs[slot] = self._conform(array, dtype)
        # This is `_guarded`, written out because a tiny call would feel the extra frame.
        token = local_settings.set(self.inner_settings)
        try:
            self._op.compute(result, *inputs)
        except Exception as error:
            self._raise_blamed(error)
        finally:
            local_settings.reset(token)

    def _run_fresh(self, inputs: list[Any]) -> Any:
        result = self.problem.join([np.empty(s.shape, s.dtype) for s in self.problem.outputs])
        self._compute(result, inputs)
        return result

    def _run_into(self, inputs: list[Any], out: Any, accumulate: Any) -> Any:
        if out is None and isinstance(accumulate, int | np.bool_) and not accumulate:
            return self._run_fresh(inputs)
        with naming(self._operator):
            targets = checked_out(out, accumulate, self._output)
        target, flags = targets[0], targets[0].flags
        is_ready = self._is_plain and flags.c_contiguous and flags.aligned and target.dtype.isnative
        overlaps = (np.may_share_memory(target, inputs[slot]) for slot, _, _ in self._fresh_inputs)
        if is_ready and not accumulate and not any(overlaps):
            self._compute(conform(target, self._dtype), inputs)
            return out
        results = self.problem.split(self._run_fresh(inputs))
        with np.errstate(all="ignore"):
            for target, result in zip(targets, results, strict=True):
                if accumulate:
                    target += result
                else:
                    target[...] = result
        return out
