"""Whole models from text, and a comparison of a Session with ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_models import parse_with

from opreg.interop.onnx import Session


def parsed(graph, opset=19, **constants):
    """Make a model from "(inputs) => (outputs) {nodes}", which functions may follow."""
    imports = f'"" : {opset}, "local" : 1, "opreg" : 1, "com.microsoft" : 1, "ai.onnx.ml" : 3'
    text = f"<ir_version: 9, opset_import: [{imports}]> graph {graph}"
    model = parse_with(onnx.parser.parse_model, text)
    for name, array in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def peer_of(model):
    onnxruntime = pytest.importorskip("onnxruntime")  # it has no wheels for the newest Python
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_same(found, wanted, tolerance=2e-5):
    """Compare results of any kind. Floats may differ by a part of their largest value."""
    if isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair, tolerance)
    elif wanted is None:
        assert found is None
    elif wanted.dtype.kind == "f":
        scale = max(1.0, float(abs(wanted[np.isfinite(wanted)]).max(initial=0)))
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale, strict=True)
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)


def compared(model, *runs, tolerance=2e-5):
    """Check each run against ONNX Runtime, twice to cover a replay. Return the Session."""
    session, peer = Session(model), peer_of(model)
    for feeds in runs * 2:
        assert_same(session.run(None, feeds), peer.run(None, feeds), tolerance)
    return session


def steps_of(session, feeds):
    """Return what each step stands for, such as "Conv+Relu", without the steps that only copy."""
    rows = session.explain(feeds)
    kept = (row for row in rows if not (row.problem and row.problem.operator.endswith("Assemble")))
    return ["+".join(op_type for op_type, _ in row.nodes) for row in kept]
