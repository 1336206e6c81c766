"""A problem made ready to run: the chosen kernel's `Op`, and the checks around it."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from opreg import _registry
from opreg._arrays import c_strides, check_out, conform
from opreg._config import Settings, local_settings
from opreg._dispatch import Dispatch, Route
from opreg._errors import NoKernelError, PluginError, blame, brief, naming
from opreg._kernel import FunctionOp, Kernel, Op
from opreg._problem import Array, Problem


class Plan:
    """Runs one problem on one kernel.

    Its `Op` is released when the last reference to the plan goes, so never during a call.
    """

    def __init__(self, registry: _registry.Registry, kernel: Kernel, route: Route) -> None:
        self.registry = registry
        self.kernel = kernel
        self.problem = problem = route.problems[0]
        self._output = problem.output
        self._is_empty = 0 in problem.output.shape
        # What a kernel itself invokes keeps the caller's accuracy, but is not forced back to it.
        self._inner_settings = Settings(None, problem.accuracy, problem.num_threads)
        # One entry for each argument of `compute`: None marks a constant or an absent input.
        names = registry.operators[problem.operator]._input_names
        self.argument_names = names[: max(map(names.index, problem.inputs), default=-1) + 1]
        self._strides = [
            c_strides(problem.inputs[name])
            if name in problem.inputs and name not in problem.constants
            else None
            for name in self.argument_names
        ]
        self._op = self._create_op(route)
        self.nbytes = self._op.nbytes
        self.packing = (kernel, route.names, problem.output.dtype, self._op.packing)

    def _create_op(self, route: Route) -> Op:
        if self._is_empty:
            return Op()
        made = self._guarded(self.kernel.create_op, route.problems[-1], passing=ImportError)
        if not isinstance(made, Op) and not callable(made):
            raise PluginError(
                f"{self._culprit}: create_op gave {brief(made)}, not an Op or function"
            )
        op = made if isinstance(made, Op) else FunctionOp(made, self.kernel)
        weakref.finalize(self, op.release)
        for step in reversed(range(len(route.rewrites))):
            op = route.rewrites[step].wrap(route.problems[step], route.problems[step + 1], op)
        return op

    @property
    def _culprit(self) -> str:
        return f"{self.problem.operator}: kernel {self.kernel.name}"

    def _guarded(self, call: Any, *arguments: Any, passing: type[Exception] = MemoryError) -> Any:
        """Run a plugin's code, so that whatever it raises names it."""
        token = local_settings.set(self._inner_settings)
        try:
            return call(*arguments)
        except (PluginError, MemoryError, passing):
            raise
        except Exception as error:
            raise blame(self._culprit, error) from error
        finally:
            local_settings.reset(token)

    def pack(self, name: str, constant: Array) -> Any:
        return self._guarded(self._op.pack, name, conform(constant, self._output.dtype))

    def run(self, inputs: Sequence[Any], out: Any = None, accumulate: Any = False) -> Array:
        """Compute the result from one value for each of `argument_names`, constants packed."""
        dtype = self._output.dtype
        if out is not None or accumulate is not False:
            return self._run_into(inputs, out, accumulate)
        result = np.empty(self._output.shape, dtype)
        self._compute(result, inputs)
        return result

    def _compute(self, result: Array, inputs: Sequence[Any]) -> None:
        if self._is_empty:
            return
        dtype = result.dtype
        ready = [
            value
            if strides is None
            or (value.strides == strides and value.dtype == dtype and value.flags.aligned)
            else conform(value, dtype)
            for value, strides in zip(inputs, self._strides, strict=False)
        ]
        self._guarded(self._op.compute, result, *ready)

    def _run_into(self, inputs: Sequence[Any], out: Any, accumulate: Any) -> Array:
        if out is None and isinstance(accumulate, int | np.bool_) and not accumulate:
            return self.run(inputs)
        with naming(self.problem.operator):
            check_out(out, accumulate, self._output)
        target = np.asarray(out)
        is_ready = target.flags.c_contiguous and target.flags.aligned and target.dtype.isnative
        overlaps = any(
            strides is not None and np.may_share_memory(target, value)
            for value, strides in zip(inputs, self._strides, strict=False)
        )
        if accumulate:
            with np.errstate(all="ignore"):
                target += self.run(inputs)
        elif is_ready and not overlaps:
            self._compute(conform(target, self._output.dtype), inputs)
        else:
            target[...] = self.run(inputs)
        result: Array = out
        return result


def make_plan(problem: Problem, backend: str | None) -> Plan:
    """Choose a kernel and create its `Op`, choosing again if its library cannot be imported."""
    while True:
        registry = _registry.current()
        verdict = Dispatch(registry, problem).choose(backend)
        assert verdict.route is not None
        try:
            return Plan(registry, verdict.kernel, verdict.route)
        except ImportError as error:
            if backend is not None:
                raise NoKernelError(
                    f"{problem.operator}: kernel {verdict.kernel.name} was forced, "
                    f"but failed to import its library: {error}"
                ) from error
            _registry.mark_broken(verdict.kernel, error)
