"""Says which convolutions should turn their data channels-last.

In that layout the kernels read and write most layers in place, so a network turns its data once,
at the start, and every later node keeps the order that it finds. A convolution whose result never
reaches another has nothing to gain from the turn.
"""

import onnx_ir as ir

from opreg.interop.onnx._reading.graphs import FUSED, all_graphs, reads

_FEWEST_FILTERS = 8  # fewer leave most lanes of a vector empty


def choose_layouts(model: ir.Model) -> None:
    for graph in all_graphs(model):
        upstream: set[ir.Value] = set()  # the values that reach a convolution
        for node in reversed(graph):
            is_convolution = node.domain in ("", FUSED) and node.op_type.startswith("Conv")
            reaches_one = not upstream.isdisjoint(node.outputs)
            if is_convolution and reaches_one:
                node.meta["channels_last"] = _has_many_filters(node)
            if is_convolution or reaches_one:
                upstream.update(reads(node))


def _has_many_filters(node: ir.Node) -> bool:
    shape = node.outputs[0].shape
    filters = shape[1] if shape is not None and len(shape) > 1 else None
    return not isinstance(filters, int) or filters >= _FEWEST_FILTERS
