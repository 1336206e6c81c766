"""Lets pickles from earlier releases find classes and functions whose private module has gone.

A pickle names each class by the module that defined it: release 0.1 wrote `opreg._trace.Trace`.
Importing a module in `MOVED` gives a stand-in, which looks each name up in the modules that took
its place. A module that still exists needs no row: it imports any such name that it has lost.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from opreg._errors import OpregError

MOVED = {
    "opreg._backward": ["opreg._autodiff.backward"],
    "opreg._conditions": ["opreg._declare.conditions"],
    "opreg._describe": ["opreg._registry.describe"],
    "opreg._explain": ["opreg._dispatch.explain"],
    "opreg._foreign": ["opreg._declare.array_handler"],
    "opreg._gradient": ["opreg._declare.gradient"],
    "opreg._inference": ["opreg._dispatch.inference"],
    "opreg._invoke": ["opreg._execute.invoke"],
    "opreg._kernel": ["opreg._declare.kernel", "opreg._declare.op"],
    "opreg._operator": ["opreg._declare.operator"],
    "opreg._params": ["opreg._declare.params"],
    "opreg._trace": ["opreg._execute.trace"],
    "opreg._tuning.files": ["opreg._dispatch.stored.files"],
    "opreg._spatial": [],
    "opreg._spatial.params": ["opreg._operators.common.params"],
    "opreg._tensor": [],
    "opreg._tensor.elementwise": [],
    "opreg._tensor.elementwise.program": ["opreg._operators.elementwise.program"],
    "opreg.activation._apply": ["opreg.activation"],
    "opreg.activation._reference": ["opreg.testing.reference"],
    "opreg.activation._table": ["opreg.activation"],
    "opreg.convolution._geometry": ["opreg.convolution"],
    "opreg.convolution._params": ["opreg._operators.common.params"],
    "opreg.convolution._reference": ["opreg.testing.reference"],
    "opreg.convolution._via": [],
    "opreg.convolution._via.gathering": ["opreg._operators.convolution.via.windows"],
    "opreg.fully_connected": [],
    "opreg.fully_connected._reference": ["opreg.testing.reference"],
    "opreg.interop.onnx._model": ["opreg.interop.onnx._reading.protos"],
    "opreg.interop.onnx._ops": [__name__],
    "opreg.interop.onnx._signature": ["opreg.interop.onnx._reading.signature"],
    "opreg.pooling._geometry": ["opreg.pooling"],
    "opreg.pooling._reference": ["opreg.testing.reference"],
}


class _EvaluatorNode:
    """Stands for a class of `opreg.interop.onnx.OPS`, so that a pickle which names one opens."""

    op_domain = ""

    def __init__(self, *arguments: Any) -> None:
        raise OpregError("OPS is gone: run the model on an opreg.interop.onnx.Session")


Conv, ConvInteger, ConvTranspose = (
    type(name, (_EvaluatorNode,), {}) for name in ("Conv", "ConvInteger", "ConvTranspose")
)


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):  # the import system probes for names such as __path__
            for module in map(import_module, MOVED[self.__name__]):
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class _Importer:
    """A finder and a loader for the import system, which asks it only after the usual ones."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing, as a stand-in has no code."""


def install() -> None:
    sys.meta_path.append(_Importer())
