"""Binds the inputs and the outputs of runs to memory. ONNX Runtime's class cannot be read back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opreg.interop.onnx._engine.host.runtime import as_array, as_value, library
from opreg.interop.onnxruntime._values import copy_value, value_at


def _check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"this session runs on the CPU, and cannot bind memory on {device_type}")


def _fill(name: str, target: Any, result: Any) -> None:
    wanted, found = ((each.data_type(), each.shape()) for each in (target, result))
    if wanted != found:
        raise RuntimeError(f"Error in execution: {name} is bound as {wanted}, but is {found}")
    copy_value(target, result)


class IOBinding(library().IOBinding):  # type: ignore[misc]
    """What `io_binding()` gives for a session on opreg. Every value in it is an OrtValue."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Any] = {}  # None where a run is to make the output
        self._outputs: dict[str, Any] = {}  # the targets, or what the last run made for them

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if not isinstance(arr_on_cpu, np.ndarray) or arr_on_cpu.dtype.kind in "OSU":
            raise RuntimeError(f"only an array of numbers can be bound, and {name} is none")
        self.bind_ortvalue_input(name, as_value(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self.bind_ortvalue_input(name, value_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        _check_device(ortvalue.device_name() if ortvalue.is_tensor() else "cpu")
        if name not in self._engine.feeds.dtypes:
            raise RuntimeError(f"the model has no input {name}")
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:  # as in ONNX Runtime, a device that is not in use means the CPU
            self._targets[name] = self._outputs[name] = None
            return
        if element_type is None or shape is None:
            raise ValueError("an output that has a buffer needs an element_type and a shape")
        _check_device(device_type)
        self._targets[name] = self._outputs[name] = value_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        _check_device(ortvalue.device_name())
        self._targets[name] = self._outputs[name] = ortvalue

    def synchronize_inputs(self) -> None:
        """Do nothing, since the CPU has nothing under way."""

    synchronize_outputs = synchronize_inputs

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs.clear()

    def run_on(self, engine: Any, run_options: Any) -> None:
        if engine is not self._engine:
            raise ValueError("an IOBinding must be used with the session that made it")
        if not self._targets:
            raise RuntimeError("Error in execution: At least one output should be requested.")
        try:
            results = engine.run_with_ort_values(list(self._targets), self._inputs, run_options)
        except Exception as error:
            raise RuntimeError(f"Error in execution: {error}") from error
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if target is not None:
                _fill(name, target, result)
            self._outputs[name] = result if target is None else target

    def get_outputs(self) -> list[Any]:
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> Any:
        vector = library().capi.onnxruntime_pybind11_state.OrtValueVector()
        for result in filter(None, self._outputs.values()):
            vector.push_back(result._get_c_value())
        return vector

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [as_array(each).copy() for each in filter(None, self._outputs.values())]
