"""Dynamically quantised layers where they are one step and where they may not be."""

import numpy as np
import onnx
import pytest
from onnx_peer import peer_of
from onnx_sessions import build

import opreg
from opreg.interop.onnx import Session

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 4, 4, 8)).astype("float32")
CONSTANTS = {
    # ONNX Runtime's sums would saturate with larger weights.
    "matrix": RANDOM.integers(-60, 60, (8, 4)).astype("int8"),
    "square": RANDOM.integers(0, 256, (8, 8)).astype("uint8"),
    "filters": RANDOM.integers(0, 256, (4, 4, 3, 3)).astype("uint8"),
    "zeros": np.int8([1, 0, -2, 3]),
    "middle": np.uint8(117),
    "scales": np.float32([0.01, 0.02, -0.03, 0.04]),
    "planes": np.float32([0.01, 0.02, 0.03, 0.04]).reshape(4, 1, 1),
    "one_scale": np.float32(0.003),
    "b": np.float32([1, 2, 0.5, 3]),
    "huge": np.float32(1e30),
    "first": [0],
    "pads": [0, 0, 1, 2, 0, 0, 0, 1],
}
LAYER = "DynamicQuantizedConvolution"
ROUNDED = "q, s, z = DynamicQuantizeLinear(x);"
PRODUCT = f"{ROUNDED} i = MatMulInteger(q, matrix, z, zeros); f = Cast<to = 1>(i);"
SQUARE = f"""{ROUNDED} i = MatMulInteger(q, square, z, middle); f = Cast<to = 1>(i);
    k = Mul(s, one_scale); m = Mul(f, k);"""
TURNED = "t = Transpose<perm = [1, 0, 2, 3]>(x);" + SQUARE.replace("(x)", "(t)")
CONV = "i = ConvInteger<pads = [1, 1, 1, 1]>(q, filters, z, middle); f = Cast<to = 1>(i);"


def model_of(lines, outputs="y", opset=18):
    model = build(lines, {"x": X}, outputs, opset, **CONSTANTS)
    for node in model.graph.node:
        node.domain = "com.microsoft" * (not onnx.defs.has(node.op_type))
    model.opset_import.add(domain="com.microsoft", version=1)
    model.ir_version = 9
    return model


def operators_of(model, x=X):
    """Compare a run with ONNX Runtime's, and return the steps' operators."""
    session = Session(model)
    results = session.run(None, {"x": x}), peer_of(model).run(None, {"x": x})
    for found, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5, strict=True)
    return [step.problem.operator for step in session.explain(x=x)]


@pytest.mark.parametrize(
    "lines",
    [
        f"{PRODUCT} k = Mul(s, scales); m = Mul(f, k); y = Add(b, m)",
        f"{PRODUCT} k = Mul(scales, s); y = Mul(k, f)",
        f"{PRODUCT} m = Mul(f, s); n = Mul(scales, m); a = Sub(n, b); y = Relu(a)",
        f"{PRODUCT} m = Div(f, b); n = Mul(m, s); a = Add(n, b); y = Mul(a, scales)",
        f"{SQUARE} a = Add(x, m); y = Tanh(a)",
        "y = DynamicQuantizeMatMul(x, matrix, scales, zeros, b)",
        f"{ROUNDED} y = MatMulIntegerToFloat(q, matrix, s, scales, z, zeros, b)",
    ],
)
def test_a_product_is_one_step(lines):
    assert operators_of(model_of(lines)) == [LAYER]


def test_an_opset_without_the_standard_node_has_that_step_too():
    model = model_of("y = DynamicQuantizeMatMul(x, matrix, scales)", opset=10)
    assert operators_of(model) == [LAYER]


@pytest.mark.parametrize(
    "lines",
    [
        f"{ROUNDED} {CONV} k = Mul(s, planes); m = Mul(f, k); a = Add(m, x); y = Relu(a)",
        f"{ROUNDED} {CONV} m = Mul(f, s); y = BatchNormalization(m, b, b, b, b)",
        f"p = Pad(x, pads); q, s, z = DynamicQuantizeLinear(p); {CONV} y = Mul(f, s)",
    ],
)
def test_a_convolution_is_one_step(lines):
    assert [each for each in operators_of(model_of(lines)) if each != "Assemble"] == [LAYER]


@pytest.mark.parametrize(
    ("lines", "outputs", "is_fused"),
    [
        (f"{PRODUCT} y = Mul(f, scales)", "y", False),
        (f"{PRODUCT} a = Add(f, b); y = Mul(a, s)", "y", False),
        (f"{PRODUCT} k = Mul(s, s); y = Mul(f, k)", "y", False),
        (f"{PRODUCT} y = Div(f, s)", "y", False),
        (f"{PRODUCT} k = Mul(s, planes); y = Mul(f, k)", "y", False),
        (f"{PRODUCT} y = Mul(f, s)", "y i", False),
        (f"{PRODUCT} y = Mul(f, s)", "y f", False),
        (f"{PRODUCT} n = Exp(x); r, t, u = DynamicQuantizeLinear(n); y = Mul(f, t)", "y", False),
        (f"{ROUNDED} i = MatMulInteger(q, matrix); f = Cast<to = 1>(i); y = Mul(f, s)", "y", False),
        (f"{PRODUCT} y = Mul(f, s)", "y q s z", True),
        (f"{PRODUCT} m = Mul(f, s); y = Mul(m, s)", "y", True),
        (f"{PRODUCT} m = Mul(f, s); y = Mul(m, m)", "y", True),
        (f"{PRODUCT} m = Mul(f, s); a = Add(m, huge); y = Sub(a, huge)", "y", True),
        (f"{SQUARE} r = ReduceMax(x, first); a = Add(r, m); y = Relu(a)", "y", True),
        (f"{TURNED} y = Add(m, t)", "y", True),
    ],
)
def test_a_near_miss_keeps_its_meaning(lines, outputs, is_fused):
    assert (LAYER in operators_of(model_of(lines, outputs))) == is_fused


@pytest.mark.parametrize(
    "x", [0 * X, abs(X), -abs(X), 1e-30 * X], ids=["zero", "above", "below", "tiny"]
)
def test_the_range_includes_zero(x):
    operators_of(model_of(f"{SQUARE} y = Identity(m)", "y q s z"), x)


@pytest.mark.parametrize("lines", [f"{SQUARE} y = Add(m, x)", f"{ROUNDED} {CONV} y = Mul(f, s)"])
def test_a_new_size_is_not_planned(lines, monkeypatch):
    model = model_of(lines)
    session, peer = Session(model), peer_of(model)
    session.run(None, {"x": np.ones((2, 4, 20, 8), "f")})
    monkeypatch.setattr(opreg.Problem, "__init__", None)
    for batch, height in [(3, 17), (5, 150), (2, 33)]:
        feeds = {"x": RANDOM.standard_normal((batch, 4, height, 8), "f")}
        np.testing.assert_allclose(session.run(None, feeds), peer.run(None, feeds), 1e-5, 1e-5)


def test_data_of_another_dtype_is_refused():
    lines = "h = Cast<to = 11>(x); y = DynamicQuantizeMatMul(h, matrix, scales)"
    with pytest.raises(opreg.OpregError, match="float"):
        Session(model_of(lines)).run(None, {"x": X})
