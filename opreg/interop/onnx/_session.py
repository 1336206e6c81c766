"""Runs a whole ONNX model on the registry's kernels."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from opreg._config import current_settings
from opreg.interop.onnx import _lowering  # noqa: F401
from opreg.interop.onnx._engine.program import Program
from opreg.interop.onnx._engine.report import Report
from opreg.interop.onnx._passes import optimise


class Argument(NamedTuple):
    """An input or an output of a model."""

    name: str
    shape: list[int | str | None]


def _argument(value: ir.Value) -> Argument:
    sizes = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    return Argument(value.name or "", sizes)


class Session:
    """An ONNX model that is ready to run."""

    def __init__(self, model: str | os.PathLike[str] | bytes | onnx.ModelProto) -> None:
        if isinstance(model, bytes):
            model = onnx.load_model_from_string(model)
        loaded = ir.from_proto(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
        assert isinstance(loaded, ir.Model)
        graph, self._settings = loaded.graph, current_settings()
        self._inputs = {v.name: v for v in graph.inputs if v.const_value is None}
        self._outputs = list(map(_argument, graph.outputs))
        optimise(loaded)
        self._program = Program(graph, loaded.opset_imports, self._settings)

    def get_inputs(self) -> list[Argument]:
        return list(map(_argument, self._inputs.values()))

    def get_outputs(self) -> list[Argument]:
        return list(self._outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        results = self._program.run({self._inputs[n]: a for n, a in input_feed.items()})
        by_name = {each.name: result for each, result in zip(self._outputs, results, strict=True)}
        return [by_name[name] for name in output_names] if output_names else results

    def explain(self, **inputs: Any) -> Report:
        feeds = {}
        for name, given in inputs.items():
            value = self._inputs[name]
            assert value.dtype is not None
            is_shape = isinstance(given, tuple)
            feeds[value] = np.ones(given, value.dtype.numpy()) if is_shape else given
        return Report(self._program.steps(feeds), self._settings)
