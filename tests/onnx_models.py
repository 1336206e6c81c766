"""Small ONNX models, and their results through opreg."""

import numpy as np
from google.protobuf import text_format
from onnx import helper, numpy_helper

from opreg.interop.onnx import Session

OPSETS = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]


def floats(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def declared(name, shape=None, dtype="float32"):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def model_of(nodes, inputs, constants=None, functions=()):
    """A model whose output is "y"."""
    initializers = [numpy_helper.from_array(a, name) for name, a in (constants or {}).items()]
    output = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, "graph", inputs, [output], initializers)
    return helper.make_model(graph, opset_imports=OPSETS, ir_version=9, functions=functions)


def one_node(op_type, arrays, **attributes):
    """Return a model of one node, and its feeds. None is an input left out."""
    names = ["" if array is None else name for name, array in zip("xwab", arrays, strict=False)]
    feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
    inputs = [declared(name, array.shape, array.dtype) for name, array in feeds.items()]
    return model_of([helper.make_node(op_type, names, ["y"], **attributes)], inputs), feeds


def run_node(op_type, *arrays, **attributes):
    model, feeds = one_node(op_type, arrays, **attributes)
    return Session(model).run(None, feeds)[0]


def nested_model():
    """x (1, 2, 8) passes a Conv inside a function, and then one in either branch of an If."""
    inner = helper.make_node("Conv", ["data", "weight"], ["result"], name="in_function")
    inner.attribute.add(name="strides", ref_attr_name="strides", type="INTS")
    body = helper.make_function(
        "local", "Layer", ["data", "weight"], ["result"], [inner], OPSETS, ["strides"]
    )
    branches = {
        name: helper.make_graph(
            [helper.make_node("Conv", ["h", "w"], [name], pads=pads)], name, [], [declared(name)]
        )
        for name, pads in (("then_branch", [1, 0]), ("else_branch", [0, 1]))
    }
    nodes = [
        helper.make_node("Layer", ["x", "w"], ["h"], domain="local", strides=[2]),
        helper.make_node("If", ["flag"], ["y"], **branches),
    ]
    inputs = [declared("x", (1, 2, 8)), declared("flag", (), bool)]
    return model_of(nodes, inputs, {"w": floats(2, 2, 3)}, [body])


def parse_with(parse, text):
    """Parse ONNX's text, in which "" is an absent input, though the oldest parser refuses that."""
    named = parse(text.replace(', ""', ", _absent").replace('("",', "(_absent,"))
    fields = text_format.MessageToString(named).replace('"_absent"', '""')
    return text_format.Parse(fields, type(named)())
