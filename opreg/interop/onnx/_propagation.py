"""Works out the size of each tensor in a model from the sizes that are already known.

It repeats three steps until nothing new is found: ONNX's shape inference, constant folding, and
opreg's own inference for the ConvTranspose nodes that ONNX may size wrongly.
"""

import onnx

from opreg.interop.onnx._folding import fold_sizes
from opreg.interop.onnx._layer import layer_of
from opreg.interop.onnx._reading.protos import ModelError, is_standard, nodes_in, one_line
from opreg.interop.onnx._specs import described, is_sized, scoped_nodes, spec_of

# ONNX's inference skips nodes of an unknown domain, so moving a node here hides it from ONNX.
_OWN_DOMAIN = "opreg.sized"


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except Exception as error:  # ONNX's C++ errors reach Python as several unrelated types
        raise ModelError(f"ONNX's shape inference refuses it: {one_line(error)}") from None


def _is_misjudged(node: onnx.NodeProto) -> bool:
    """Whether ONNX's inference may give this node a size that contradicts ONNX's specification."""
    return (
        is_standard(node)
        and node.op_type == "ConvTranspose"
        and any(a.name == "output_shape" or a.s.startswith(b"SAME") for a in node.attribute)
    )


def _size_own_nodes(model: onnx.ModelProto) -> bool:
    """Size the outputs of the hidden nodes whose inputs are sized. Return whether any changed."""
    has_changed = False
    for graph, node, scope in scoped_nodes(model.graph):
        if node.domain != _OWN_DOMAIN or not any(node.output[:1]):
            continue
        values = described(graph, node.output[0])
        if all(is_sized(spec_of(value)) for value in values):
            continue
        if problem := layer_of(node, scope).problem:
            element_type = onnx.helper.np_dtype_to_tensor_dtype(problem.output.dtype)
            kind = onnx.helper.make_tensor_type_proto(element_type, problem.output.shape)
            for value in values:
                value.type.CopyFrom(kind)
            has_changed = True
    return has_changed


def propagated(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model with every size filled in that can be. This may modify the argument."""
    for node in filter(_is_misjudged, nodes_in(model.graph)):
        node.domain = _OWN_DOMAIN
    model.opset_import.add(domain=_OWN_DOMAIN, version=1)
    has_news = True
    while has_news:
        model = _inferred(model)
        fold_sizes(model)
        model = _inferred(model)
        has_news = _size_own_nodes(model)
    for node in nodes_in(model.graph):
        if node.domain == _OWN_DOMAIN:
            node.domain = ""
    del model.opset_import[-1]
    return model
