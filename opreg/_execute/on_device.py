"""A plan for arrays that are not NumPy's. They stay on their device, and no call waits for it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from itertools import combinations
from typing import Any

from opreg import _registry
from opreg._config import local_settings
from opreg._declare.device import Device
from opreg._declare.kernel import FunctionOp
from opreg._declare.op import Op
from opreg._dispatch.bids import Fit
from opreg._dispatch.devices import apart, device_of
from opreg._errors import DTypeError, ParamError, PluginError, brief, defined_at, naming
from opreg._execute.plan import Plan
from opreg._execute.trace import open_traces, record
from opreg._problem import Problem
from opreg._util.arrays import check_target, targets_of


class _OnDevice(Op):
    """Gives any Op one form: `compute` returns the result, and also fills any `out`."""

    returns_result = True
    _usual: type | None = None  # of the last result

    def __init__(self, op: Op, problem: Problem, culprit: str) -> None:
        self._op, self._culprit, self._device = op, culprit, device_of(problem)
        self._function = op.function if isinstance(op, FunctionOp) else None
        self._is_plain = not isinstance(problem.output, tuple)
        self._outputs = [(s.shape, s.dtype, self._device.dtype(s.dtype)) for s in problem.outputs]
        self.workspace, self.nbytes, self.packing = op.workspace, op.nbytes, op.packing
        self.casts_inputs, self.packs_views = op.casts_inputs, op.packs_views

    def pack(self, name: str, array: Any) -> Any:
        return self._op.pack(name, array)

    def _new_out(self) -> Any:
        arrays = [self._device.new(shape, dtype) for shape, dtype, _ in self._outputs]
        return arrays[0] if self._is_plain else tuple(arrays)

    def compute(self, out: Any, *inputs: Any) -> Any:
        device = self._device
        if self._function is not None:
            result = self._function(*inputs)
        elif self._op.returns_result:
            result, inputs = self._op.compute(None, *inputs), ()  # which promises a new array
        else:
            target = self._new_out() if out is None else out
            result = self._op.compute(target, *inputs)
            if device.is_mutable:
                return target
        if self._is_plain:
            return self._taken(result, self._outputs[0], out, inputs)
        if not isinstance(result, tuple | list) or len(result) != len(self._outputs):
            raise self._misreturned(f"{type(result).__name__}, not {len(self._outputs)} arrays")
        return tuple(
            self._taken(each, self._outputs[at], out and out[at], (*inputs, *result[:at]))
            for at, each in enumerate(result)
        )

    def _taken(self, result: Any, output: tuple[Any, ...], out: Any, others: Any) -> Any:
        """Check a result, and return it in `out`, or else apart from some other arrays."""
        device, (shape, dtype, own_dtype) = self._device, output
        is_usual = type(result) is self._usual and device.handle_of(result) == device.handle
        if not is_usual:
            self._check_device(result)
        if result.shape != shape:
            raise self._misreturned(f"shape {tuple(result.shape)}, not {shape}")
        if result.dtype != own_dtype:
            raise self._misreturned(f"dtype {result.dtype}, not {dtype}")
        if out is None or not device.is_mutable:
            return device.fresh(result, others) if others else device.contiguous(result)
        return device.put(out, (), result)

    def _check_device(self, result: Any) -> None:
        device, found = self._device, device_of(result)
        # JAX places a result by rules of its own, and a traced one nowhere.
        if found is not device and (device.is_mutable or type(found) is not type(device)):
            got = f"an array on {found.location}" if hasattr(result, "shape") else brief(result)
            raise self._misreturned(f"{got}, not an array on {device.location}")
        self._usual = type(result)

    def _misreturned(self, what: str) -> PluginError:
        where = defined_at(self._function or type(self._op).compute)
        return PluginError(f"{self._culprit} returned {what}{where}")


class DevicePlan(Plan):
    """Runs one problem on one kernel, on the caller's own arrays."""

    def __init__(self, registry: _registry.Registry, fit: Fit) -> None:
        problem = fit.route.problems[0]
        device = self.device = device_of(problem)
        with naming(problem.operator):
            check_dtypes(device, *fit.route.problems)
        super().__init__(registry, fit)
        self.inner_settings = self.inner_settings._replace(location=problem.location)
        self._is_transform = fit.kernel.transform
        self._fresh_inputs = [
            (slot, (), None if self._op.casts_inputs else device.dtype(dtype))
            for slot, _, dtype in self._fresh_inputs
        ]

    def _layer(self, op: Op, problem: Problem) -> Op:
        return _OnDevice(op, problem, self.culprit)

    def _guarded(self, call: Any, *arguments: Any, passing: type[Exception] = PluginError) -> Any:
        with self.device.lasting(), self.device.scope(self.kernel.transform) or nullcontext():
            return super()._guarded(call, *arguments, passing=passing)

    def _check(self, name: str, array: Any) -> None:
        if self.device.has_values:
            super()._check(name, self.device.to_numpy(array))

    def pack(self, name: str, constant: Any) -> Any:
        if name in self._checks:
            self._check(name, constant)
        return self._guarded(self._pack, name, constant)

    def _pack(self, name: str, array: Any) -> Any:
        if not self._op.casts_inputs:
            array = self.device.astype(array, self.problem.inputs[name].dtype)
        return self._op.pack(name, self.device.contiguous(array))

    def run(self, inputs: list[Any], out: Any = None, accumulate: Any = False) -> Any:
        if open_traces.get():
            # The clock starts and stops on an idle device.
            self.device.wait(*inputs)
            run = partial(self._waiting, self._run_into, inputs, out, accumulate)
            return record(self.problem, self.kernel.name, self._rewrites, run)
        if out is not None or accumulate is not False:
            return self._run_into(inputs, out, accumulate)
        return self._compute(None, inputs)

    def _waiting(self, run: Callable[..., Any], *arguments: Any) -> Any:
        result = run(*arguments)
        self.device.wait(*self.problem.split(result))
        return result

    def takes_as_they_are(self, dtypes: Mapping[str, Any]) -> bool:
        return False  # its kernel needs the device's scope

    def fill(self, out: Any, inputs: list[Any]) -> None:
        self.run(inputs, out)

    def _compute(self, result: Any, inputs: list[Any]) -> Any:
        for name in self._checked_inputs:
            self._check(name, inputs[self.argument_names.index(name)])
        token = local_settings.set(self.inner_settings)
        try:
            if (scope := self.device.scope(self._is_transform)) is None:
                return self._launch(result, inputs)
            with scope:
                return self._launch(result, inputs)
        except Exception as error:
            self._raise_blamed(error)
        finally:
            local_settings.reset(token)

    def _launch(self, out: Any, inputs: list[Any]) -> Any:
        device = self.device
        if self._is_empty:
            empty = (device.new(spec.shape, spec.dtype) for spec in self.problem.outputs)
            return self.problem.join(empty) if out is None else out
        del inputs[len(self.argument_names) :]  # optional inputs that were passed as None
        for slot, _, dtype in self._fresh_inputs:
            array = inputs[slot]
            if dtype is not None and array.dtype != dtype:
                array = device.xp.astype(array, dtype)
            inputs[slot] = device.contiguous(array)
        return self._op.compute(out, *inputs)

    def _run_into(self, inputs: list[Any], out: Any, accumulate: Any) -> Any:
        if out is None and isinstance(accumulate, int) and not accumulate:
            return self._compute(None, inputs)
        device = self.device
        with naming(self._operator):
            targets = self._targets(out, accumulate)
        fresh = (inputs[slot] for slot, _, _ in self._fresh_inputs)
        with device.scope(True) or nullcontext():
            is_direct = self._is_plain and not accumulate and device.contiguous(out) is out
            if is_direct and not any(device.may_share_memory(out, each) for each in fresh):
                self._compute(out, inputs)
                return out
            results = self.problem.split(self._compute(None, inputs))
            for target, result in zip(targets, results, strict=True):
                super()._guarded(device.put, target, (), result, bool(accumulate))
        return out

    def _targets(self, out: Any, accumulate: Any) -> list[Any]:
        device, targets = self.device, targets_of(out, accumulate, self._output)
        if not device.is_mutable:
            raise ParamError(
                f"out= cannot be used, as the arrays of {device.library} cannot be written to; "
                "use the array that the call returns"
            )
        for target, spec in zip(targets, self.problem.outputs, strict=True):
            if device_of(target) is not device:
                raise apart("the first input", device, "out", device_of(target))
            check_target(device.spec_of(target), spec)
        if any(first is second for first, second in combinations(targets, 2)):
            raise ParamError("the arrays of out share memory")
        return targets


def check_dtypes(device: Device, *problems: Problem) -> None:
    """Refuse problems whose arrays the device cannot hold. Only an input's may be narrower."""
    for spec in (spec for problem in problems for spec in problem.inputs.values()):
        device.dtype(spec.dtype)
    for dtype in (spec.dtype for problem in problems for spec in problem.outputs):
        if not device.has(dtype):
            raise DTypeError(f"the call needs {dtype}, which {device.location} does not have")
