"""Drawn pooling nodes in a Session, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx_models import floats, one_node

from opreg.interop.onnx import Session


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_drawn_nodes_agree(op_type):
    random = np.random.default_rng(0)
    for _ in range(100):
        rank = random.integers(1, 4)
        kernel, dilations = random.integers(1, 5, rank), random.choice((1, 1, 2), rank)
        attributes = {
            "kernel_shape": kernel.tolist(),
            "strides": random.integers(1, 5, rank).tolist(),
            "dilations": dilations.tolist(),
            "pads": random.integers(np.tile(kernel, 2)).tolist(),
            "ceil_mode": int(random.integers(2)),
        }
        if op_type == "AveragePool":
            # With all three, ONNX Runtime departs from ONNX's test suite.
            is_disputed = attributes["ceil_mode"] and dilations.max() > 1
            attributes["count_include_pad"] = int(random.integers(2) and not is_disputed)
        x = floats(2, 3, *random.integers(7, 12, rank).tolist())
        model, feeds = one_node(op_type, [x], **attributes)
        (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
        (found,) = Session(model).run(None, feeds)
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True, err_msg=attributes)
