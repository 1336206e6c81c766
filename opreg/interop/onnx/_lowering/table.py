"""The table of lowerings: for each type of node, the function that turns it into operator calls."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import onnx_ir as ir

from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.tensor import Tensor

Function = Callable[..., Tensor | Sequence[Tensor]]
Lowerer = TypeVar("Lowerer", bound=Function)


class Lowering(NamedTuple):
    """`function(recorder, node, *inputs)` returns the node's output, or a list of its outputs.

    Attributes:
        makes_views: It computes nothing, so on known inputs it is quicker than NumPy.
    """

    function: Function
    makes_views: bool

    def apply(
        self, recorder: Recorder, node: ir.Node, inputs: Sequence[Tensor | None]
    ) -> Sequence[Tensor]:
        recorder.node = node
        made = self.function(recorder, node, *inputs)
        return [made] if isinstance(made, Tensor) else made


_TABLE: dict[tuple[str, str | None], Lowering] = {}


def lowers(
    *op_types: str, domain: str = "", makes_views: bool = False
) -> Callable[[Lowerer], Lowerer]:
    """Register the lowering of some types of node or, if none is named, of a whole domain."""

    def register(function: Lowerer) -> Lowerer:
        for op_type in op_types or [None]:
            _TABLE[domain, op_type] = Lowering(function, makes_views)
        return function

    return register


def lowering_of(node: ir.Node) -> Lowering | None:
    return _TABLE.get((node.domain, node.op_type)) or _TABLE.get((node.domain, None))
