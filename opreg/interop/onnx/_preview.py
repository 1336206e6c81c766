"""Finds the steps that a Session would run, from sizes alone, for `opreg explain` and `opreg tune`.

It records as a run does, but runs nothing. So it goes into both branches of an If, and takes the
size of whatever a node outside the registry gives from shape inference, or from the user.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import onnx_ir as ir

from opreg import TensorSpec
from opreg.extend import Settings, too_large
from opreg.interop.onnx._engine.program import SUBGRAPH, HostStep, Program
from opreg.interop.onnx._engine.recording import Recording, record
from opreg.interop.onnx._engine.report import Report
from opreg.interop.onnx._lowering.recorder import Decline
from opreg.interop.onnx._lowering.tensor import inverse
from opreg.interop.onnx._passes.preparing import prepared
from opreg.interop.onnx._reading import StoredModel
from opreg.interop.onnx._reading.graphs import is_a, subgraphs
from opreg.interop.onnx._reading.loading import load
from opreg.interop.onnx._reading.protos import CONTROL_TYPES

UNKNOWN = "-"  # the runner of a node whose steps depend on what only a run can tell
_NEEDS_A_RUN = "what only a run can tell"


class _Blank(np.ndarray[Any, Any]):
    """Stands for an array that a run would compute. Its memory is never touched."""

    def flatten(self, order: Any = "C") -> NoReturn:
        """A recording calls this when it needs the contents."""
        raise Decline(_NEEDS_A_RUN)


def _blank(shape: Sequence[int], dtype: np.dtype[Any], order: Sequence[int]) -> Any:
    return _Blank([shape[axis] for axis in order], dtype).transpose(inverse(tuple(order)))


class _Arrays(dict[ir.Value, Any]):
    """The values so far. For any other, it makes a blank of the size that was inferred."""

    def __init__(self, sizes: Mapping[str, TensorSpec]) -> None:
        self._sizes = sizes

    def __missing__(self, value: ir.Value) -> Any:
        spec = self._sizes.get(value.name or "")
        if spec is None:
            raise Decline(_NEEDS_A_RUN)
        return _blank(spec.shape, spec.dtype, range(len(spec.shape)))


def _parts(program: Program, arrays: _Arrays) -> Iterator[Recording | HostStep]:
    schedule, position = program.schedule, 0
    while position < len(schedule.nodes):
        recording, node = record(schedule, position, arrays), schedule.nodes[position]
        if recording.stop > position:
            yield recording
        elif is_a(node, *CONTROL_TYPES):
            yield HostStep([node], SUBGRAPH, "")
            for body in subgraphs(node):
                yield from _parts(program.bodies[body], arrays)
        elif recording.why_stopped == _NEEDS_A_RUN:
            yield HostStep([node], UNKNOWN, "")
        else:
            yield HostStep([node], schedule.host.task(node).prepare(), recording.why_stopped)
        for value, tensor in recording.exports.items():
            known = tensor.value
            is_blank = known is None
            arrays[value] = _blank(tensor.shape, tensor.dtype, tensor.order) if is_blank else known
        position = max(recording.stop, position + 1)


def preview(stored: StoredModel, sizes: Mapping[str, TensorSpec], settings: Settings) -> Report:
    """Return the steps, given the size of each tensor that is known without a run."""
    program = prepared(load(stored)[0], settings)
    try:
        return Report(_parts(program, _Arrays(sizes)), settings)
    except (MemoryError, ValueError) as error:
        raise too_large("the model", MemoryError(error)) from None
