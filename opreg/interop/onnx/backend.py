"""opreg as a backend in the sense of `onnx.backend.base`, for ONNX's own test runner.

`onnx.backend.test.BackendTest(opreg.interop.onnx.backend)` makes the tests.
"""

import collections.abc as _abc
import typing as _typing

import numpy as _np
import onnx as _onnx
from onnx.backend import base as _base

from opreg import ParamError as _ParamError
from opreg.interop.onnx import Session as _Session

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(_base.BackendRep):
    def __init__(self, session: _Session) -> None:
        self._session = session

    def run(self, inputs: _typing.Any, **options: _typing.Any) -> tuple[_typing.Any, ...]:
        """Take the inputs in a dict, in a list, or as one array."""
        if not isinstance(inputs, _abc.Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [each.name for each in self._session.get_inputs()]
            if len(given) > len(names):
                raise _ParamError(f"the model has {len(names)} inputs, got {len(given)}")
            inputs = dict(zip(names, given, strict=False))
        outputs = _base.namedtupledict(
            "Outputs", [each.name for each in self._session.get_outputs()]
        )
        return outputs(*self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    """Say whether the device is the CPU."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: _onnx.ModelProto, device: str = "CPU", **options: _typing.Any) -> bool:
    """Say whether a model is worth trying. `prepare` names any node that cannot run."""
    return supports_device(device)


def prepare(
    model: _onnx.ModelProto, device: str = "CPU", **options: _typing.Any
) -> _base.BackendRep:
    """Return an object whose `run(inputs)` gives the model's outputs."""
    if not supports_device(device):
        raise _ParamError(f"opreg runs on the device 'CPU', got {device!r}")
    return _Prepared(_Session(model))


def run_model(
    model: _onnx.ModelProto, inputs: _typing.Any, device: str = "CPU", **options: _typing.Any
) -> tuple[_typing.Any, ...]:
    """Run a model once."""
    return prepare(model, device).run(inputs)


def run_node(
    node: _onnx.NodeProto,
    inputs: _typing.Any,
    device: str = "CPU",
    outputs_info: _typing.Any = None,
    **options: _typing.Any,
) -> tuple[_typing.Any, ...]:
    """Run one node on a list of arrays, in the newest opset or in `opset_version`."""
    helper = _onnx.helper
    feeds = dict(zip(filter(None, node.input), map(_np.asarray, inputs), strict=True))
    graph = helper.make_graph(
        [node],
        "node",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opset = helper.make_opsetid("", options.get("opset_version", _onnx.defs.onnx_opset_version()))
    return run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device)
