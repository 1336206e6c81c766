"""What a session says of its model. ONNX Runtime's classes for that cannot be made from Python."""

import sys
from typing import Any

import onnx

from opreg.interop.onnx._reading.signature import Argument

_NO_VERSION = 2**63 - 1


class _LookAlike:
    """Passes `isinstance` for ONNX Runtime's class of the same name."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return getattr(sys.modules.get("onnxruntime"), type(self).__name__, type(self))


class NodeArg(_LookAlike):
    """An input or an output."""

    def __init__(self, argument: Argument) -> None:
        self.name, self._shape, self.type = argument

    @property
    def shape(self) -> list[int | str | None]:
        return list(self._shape)  # packages write a batch size into it

    def __repr__(self) -> str:
        return f"NodeArg(name='{self.name}', type='{self.type}', shape={self._shape})"


class ModelMetadata(_LookAlike):
    """What the model's author wrote about it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.producer_name, self.domain = model.producer_name, model.domain
        self.description, self.graph_description = model.doc_string, model.graph.doc_string
        self.graph_name = model.graph.name
        self.version = model.model_version if model.HasField("model_version") else _NO_VERSION
        self._properties = {each.key: each.value for each in model.metadata_props}

    @property
    def custom_metadata_map(self) -> dict[str, str]:
        return dict(self._properties)
