"""Moves a Pad with zeros into the convolution that reads it."""

import numpy as np
import onnx_ir as ir

from opreg.interop.onnx._passes.node_pass import NodePass, input_at
from opreg.interop.onnx._reading.graphs import FUSED, constant, is_a, is_used, origins


def _zero_pads(pad: ir.Node, rank: int, zero: np.ndarray) -> np.ndarray | None:
    """Return the amounts before and after each axis, if they are fixed and the fill is `zero`."""
    if any(value is not None and value.const_value is None for value in pad.inputs[1:]):
        return None
    amounts, fill, axes = (constant(input_at(pad, index)) for index in (1, 2, 3))
    amounts = np.array(pad.attributes.get_ints("pads", [])) if amounts is None else amounts
    axes = np.arange(rank) if axes is None else axes.ravel()
    fill = np.array(pad.attributes.get_float("value", 0)) if fill is None or not fill.size else fill
    is_zero = fill.size == zero.size == 1 and fill.item() == zero.item()
    is_valid = amounts.size == 2 * len(set(axes % rank)) == 2 * len(axes)
    if not (is_zero and is_valid and np.all((-rank <= axes) & (axes < rank))):
        return None
    if pad.attributes.get_string("mode", "constant") != "constant":
        return None
    pads = np.zeros((2, rank), np.int64)
    pads[:, axes] = amounts.reshape(2, -1)
    return pads


class FoldPads(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        if is_a(node, "QLinearConv") or is_a(node, "QLinearConv", domain=FUSED):
            weight, zero = node.inputs[3], constant(node.inputs[2])
        else:
            weight, zero = input_at(node, 1), np.zeros(()) if is_a(node, "Conv") else None
        padded = input_at(node, 0)
        if zero is None or padded is None or weight is None or weight.shape is None:
            return False
        pad, rank = padded.producer(), len(weight.shape)
        if pad is None or not is_a(pad, "Pad") or pad.graph is not graph or rank < 3:
            return False
        pads = _zero_pads(pad, rank, zero)
        own = node.attributes.get_ints("pads") or [0] * 2 * (rank - 2)
        if pads is None or pads[:, :2].any() or min(pads.min(), *own) < 0:
            return False
        auto_pad = node.attributes.get_string("auto_pad") or "NOTSET"
        is_explicit = auto_pad == "NOTSET" or (auto_pad == "VALID" and not any(own))
        if len(own) != 2 * (rank - 2) or not is_explicit:
            return False
        node.attributes.pop("auto_pad", None)
        node.attributes.add(ir.AttrInt64s("pads", (pads[:, 2:].ravel() + own).tolist()))
        node.replace_input_with(0, pad.inputs[0])
        node.meta["origins"] = [*origins(node), *origins(pad)]
        if not is_used(padded):
            graph.remove(pad, safe=True)
        return True
