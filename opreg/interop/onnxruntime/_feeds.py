"""Takes the feeds that ONNX Runtime takes, and refuses the others with its exceptions."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from opreg.extend import PlanCache
from opreg.interop.onnx._engine.host.runtime import as_array, library, real_session
from opreg.interop.onnxruntime._outline import and_filler, outline, required_inputs

_MAX_OUTLINES = 4
_FIRST_TO_OVERRIDE = 4  # before this version of the format, each initializer had to be an input


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[Any] | None:
    code = value.type.tensor_type.elem_type
    is_numeric = code not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING)
    return onnx.helper.tensor_dtype_to_np_dtype(code) if is_numeric else None


class Feeds:
    """The inputs of a model.

    Attributes:
        overridable: Those that have an initializer.
        dtypes: For each one its dtype, or None if it is no tensor of numbers.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        # A part of a message would keep all of it in memory.
        self._required = [copy.deepcopy(each) for each in required_inputs(model.graph)]
        names = {each.name for each in self._required}
        others = model.graph.input if model.ir_version >= _FIRST_TO_OVERRIDE else ()
        self.overridable = [copy.deepcopy(each) for each in others if each.name not in names]
        inputs = *self._required, *self.overridable
        self.dtypes = {each.name: _dtype(each) for each in inputs}
        self._outlines: PlanCache[Any] = PlanCache(_MAX_OUTLINES)

    def are_plain(self, feeds: Mapping[str, Any]) -> bool:
        """Say whether all are arrays of the inputs' own dtypes, as they nearly always are."""
        for name, given in feeds.items():
            dtype = self.dtypes.get(name)
            if type(given) is not np.ndarray or dtype is None or given.dtype != dtype:
                return False
        return True

    def judge(self, overridden: tuple[str, ...] = ()) -> Any:
        """Return ONNX Runtime's session of the model's outline."""
        if (session := self._outlines.get(overridden)) is None:
            options = library().SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 4
            fed = (each for each in self.overridable if each.name in overridden)
            session = real_session(outline([*self._required, *fed]), options)
            self._outlines.put(overridden, session, 0)
        return session

    def converted(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Return the feeds as ONNX Runtime reads them, in the forms that a Session takes."""
        own = {name: given for name, given in feeds.items() if given is not None}
        asked = []
        for name, given in own.items():
            if isinstance(given, library().OrtValue) and given.is_tensor():
                own[name] = as_array(given)
            elif name in self.dtypes and not isinstance(given, dict):  # it cannot give a map back
                asked.append(name)
        judge = self.judge(tuple(each.name for each in self.overridable if each.name in own))
        return own | dict(zip(asked, judge.run(and_filler(asked), feeds), strict=False))
