import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_models import declared, floats, model_of
from onnx_sessions import traced

import opreg
from opreg.interop.onnx import Session

STEM = {"kernel_shape": [3, 3], "strides": [2, 2]}
NODES = [
    ("MaxPool", {**STEM, "pads": [1, 0, 1, 1]}),
    ("MaxPool", {**STEM, "ceil_mode": 1}),
    ("MaxPool", {**STEM, "auto_pad": "SAME_UPPER"}),
    ("MaxPool", {"kernel_shape": [2, 2], "dilations": [2, 3]}),
    ("AveragePool", {**STEM, "pads": [1, 1, 1, 1]}),
    ("AveragePool", {**STEM, "pads": [1, 1, 1, 1], "count_include_pad": 1}),
    ("AveragePool", {**STEM, "ceil_mode": 1}),
    ("AveragePool", {**STEM, "auto_pad": "SAME_LOWER"}),
    ("GlobalAveragePool", {}),
    ("GlobalMaxPool", {}),
    ("LpPool", STEM),
    ("LpPool", {**STEM, "p": 3}),
    ("LRN", {"size": 3, "alpha": 0.5}),
    ("LRN", {"size": 4, "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
]


@pytest.fixture(autouse=True)
def _without_compiling():
    with opreg.config(backend="numpy"):
        yield


def model_with(op_type, x, **attributes):
    node = helper.make_node(op_type, ["x"], ["y"], **attributes)
    return model_of([node], [declared("x", [None] * x.ndim, x.dtype)])


def run(session, x):
    """Return the result, and the calls of Pooling that made it."""
    (y,), problems = traced(session, {"x": x})
    return y, [problem for problem in problems if problem.operator == "Pooling"]


@pytest.mark.parametrize(("op_type", "attributes"), NODES)
def test_a_node_matches_the_reference_at_any_size_and_in_either_order(op_type, attributes):
    model = model_with(op_type, floats(1, 1, 1, 1), **attributes)
    session = Session(model)
    for x in (floats(2, 2, 7, 8), floats(5, 5, 6, 5)):
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
        turned = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
        for given, layout in ((x, "channels_first"), (turned, "channels_last")):
            found, (pooling,) = run(session, given)
            assert_allclose(found, expected, atol=1e-6, rtol=1e-6, strict=True)
            assert pooling.params.layout == layout or op_type == "LRN"


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        # A third window would start in the padding, so there is none.
        ({"kernel_shape": [2], "strides": [3], "pads": [0, 1]}, [1.5, 4.5]),
        # The last window has an element, a pad that counts, and a tap past it that does not.
        ({"kernel_shape": [3], "strides": [3], "pads": [1, 1]}, [1, 4, 3]),
        ({"kernel_shape": [4], "strides": [4]}, [2.5, 5.5]),
        # Under dilation, ONNX's test suite counts the tap past the end.
        ({"kernel_shape": [2], "strides": [2], "dilations": [2]}, [2, 4, 2.5]),
        ({"kernel_shape": [7], "strides": [2]}, [3.5]),
    ],
)
def test_ceil_mode_follows_onnx_at_the_last_window(attributes, expected):
    x = np.float32([[[1, 2, 3, 4, 5, 6]]])
    model = model_with("AveragePool", x, ceil_mode=1, count_include_pad=1, **attributes)
    found, (_,) = run(Session(model), x)
    assert found.tolist() == [[expected]]


def test_global_lp_pool_is_a_norm():
    x = floats(2, 3, 4, 5)
    found, (_,) = run(Session(model_with("GlobalLpPool", x)), x)
    assert_allclose(found, np.linalg.norm(x, axis=(2, 3), keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float16"])
def test_a_maximum_keeps_its_dtype(dtype):
    x = np.array([[[1, 5, 2, 4]]], dtype)
    found, (_,) = run(Session(model_with("MaxPool", x, kernel_shape=[2], pads=[1, 0])), x)
    assert_allclose(found, np.array([[[1, 5, 5, 4]]], dtype), strict=True)


def test_indices_come_from_the_reference_code_and_explain_says_so():
    x = np.float32([[[[1, 5], [2, 4]]]])
    node = helper.make_node("MaxPool", ["x"], ["top", "y"], kernel_shape=[2, 2], strides=[2, 2])
    session = Session(model_of([node], [declared("x", x.shape)]))
    assert session.run(None, {"x": x})[0].tolist() == [[[[1]]]]
    assert "the output Indices" in str(session.explain(x=x))


@pytest.mark.parametrize(
    ("attributes", "words"),
    [({}, "kernel_shape"), ({"kernel_shape": [2], "strides": [0]}, "strides takes")],
)
def test_a_bad_attribute_is_named(attributes, words):
    x = floats(1, 2, 5)
    with pytest.raises(opreg.OpregError, match=words):
        run(Session(model_with("MaxPool", x, **attributes)), x)
