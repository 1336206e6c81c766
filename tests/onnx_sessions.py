"""Builds small models from text, and checks a Session on them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models import declared, parse_with

import opreg
from opreg.interop.onnx import Session

OPSET = min(24, onnx.defs.onnx_opset_version())
RECENT_OPERATORS = {"Attention", "RMSNormalization", "Swish"}


def build(lines, feeds, outputs="y", opset=OPSET, **constants):
    """Make a model from nodes in ONNX's text format. Only the ranks of its inputs are fixed."""
    nodes = [parse_with(onnx.parser.parse_node, line) for line in lines.split(";")]
    for name in RECENT_OPERATORS.intersection(node.op_type for node in nodes):
        if not onnx.defs.has(name):
            pytest.skip(f"this ONNX lacks {name}")
    inputs = [declared(name, [None] * x.ndim, x.dtype) for name, x in feeds.items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, "graph", inputs, results, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def traced(session, feeds):
    """Return the results of a plain run, and the calls of a second: a trace turns batching off."""
    results = session.run(None, feeds)
    with opreg.trace() as calls:
        session.run(None, feeds)
    return results, [call.problem for call in calls]


def checked(model, feeds, tolerance=3e-6):
    """Compare a run with ONNX's reference, and return its calls. All must be in the registry."""
    session = Session(model)
    results = session.run(None, feeds)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    for found, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)
    problems = [row.problem for row in session.explain(feeds)]
    assert None not in problems
    return problems


def operators(problems):
    return [problem.operator for problem in problems]
