"""Models that ONNX Runtime's quantiser writes in each of its forms, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_peer import parsed, peer_of

from opreg.interop.onnx import Session

quantization = pytest.importorskip("onnxruntime.quantization")

SHAPE = (2, 3, 12, 12)
NETWORK = """(float[N, 3, 12, 12] x) => (float[N, 10] y, float[N, 8, 12, 12] map) {
    c1 = Conv<pads = [1, 1, 1, 1]>(x, stem, b8)
    r1 = Relu(c1)
    p1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
    padded = Pad(p1, pads)
    c2 = Conv<group = 8>(padded, deep, b8)
    s2 = Sigmoid(c2)
    m2 = Mul(c2, s2)
    a2 = Add(m2, p1)
    l2 = LeakyRelu(a2)
    v2 = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(l2)
    up = Resize(v2, , twice)
    joined = Concat<axis = 1>(up, p1)
    c3 = Conv(joined, point)
    map = ConvTranspose<strides = [2, 2]>(c3, rising, b8)
    mean = GlobalAveragePool(c3)
    flat = Flatten(mean)
    hidden = MatMul(flat, square)
    y = Gemm<transB = 1>(hidden, head, b10)
}"""


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")


def network():
    shapes = {"stem": (8, 3, 3, 3), "deep": (8, 1, 3, 3), "point": (8, 16, 1, 1), "b8": (8,)}
    shapes |= {"rising": (8, 8, 2, 2), "square": (8, 8), "head": (10, 8), "b10": (10,)}
    weights = {name: noise(*shape) / 3 for name, shape in shapes.items()}
    steering = {"pads": np.int64([0, 0, 1, 1] * 2), "twice": np.float32([1, 1, 2, 2])}
    return standard(parsed(NETWORK, **weights, **steering))


def standard(model):
    del model.opset_import[1:]
    return model


def statically(model, folder, shape, form, activations="QUInt8", **options):
    feeds = iter([{"x": noise(*shape, seed=seed)} for seed in range(4)])
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "model.onnx",
        reader,
        quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        **options,
    )
    return onnx.load(folder / "model.onnx")


def dynamically(model, folder, **options):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_dynamic(folder / "float.onnx", folder / "model.onnx", **options)
    return onnx.load(folder / "model.onnx")


def assert_as_close_as_the_peer(original, quantized, x):
    """Return the steps, having checked each output's distance from the float model's."""
    session, feeds = Session(quantized), {"x": x}
    runs = (each.run(None, feeds) for each in (peer_of(original), peer_of(quantized), session))
    for exact, theirs, ours in zip(*runs, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.linalg.norm(ours - exact) <= 1.25 * np.linalg.norm(theirs - exact) + 1e-4
    return list(session.explain(feeds))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [("QUInt8", "QInt8", True), ("QInt8", "QInt8", False), ("QUInt8", "QUInt8", False)],
)
def test_a_static_model_stays_in_bytes(tmp_path, form, activations, weights, per_channel):
    if form == "QOperator" and per_channel:
        pytest.importorskip("onnxruntime", "1.23", reason="its quantiser fails on this network")
    options = {"weight_type": quantization.QuantType[weights], "per_channel": per_channel}
    # Where the CPU lacks VNNI, ONNX Runtime's sums saturate unless the weights have 7 bits.
    model = statically(network(), tmp_path, SHAPE, form, activations, reduce_range=True, **options)
    steps = assert_as_close_as_the_peer(network(), model, noise(*SHAPE))
    assert all(step.problem for step in steps)
    assert sum("back to float" in step.note for step in steps) == 2  # one for each output
    layers = [step.problem.operator for step in steps if "volution" in step.problem.operator]
    transposed = "QuantizedConvolution" if form == "QDQ" else "Deconvolution"
    assert sorted(layers) == sorted(["QuantizedConvolution"] * 7 + [transposed])


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_products_of_activations_and_softmax(tmp_path, form):
    text = """(float[2, 5, 6] x) => (float[2, 5, 6] y) {
        t = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(x, t)
        shares = Softmax<axis = 1>(scores)
        y = MatMul(shares, x)
    }"""
    original = standard(parsed(text))
    model = statically(original, tmp_path, (2, 5, 6), form)
    assert all(
        step.problem for step in assert_as_close_as_the_peer(original, model, noise(2, 5, 6))
    )


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_an_old_model_takes_any_size(tmp_path, form):
    text = """(float[N, 3, H, W] x) => (float[N, 8, 1, 1] y) {
        c = Conv(x, w)  r = Relu(c)  s = Add(r, c)  y = GlobalAveragePool(s)
    }"""
    original = standard(parsed(text, opset=11, w=noise(8, 3, 3, 3)))
    model = statically(original, tmp_path, SHAPE, form, reduce_range=True)
    for shape in ((5, 3, 3, 9), (1, 3, 170, 141)):
        steps = assert_as_close_as_the_peer(original, model, noise(*shape))
        assert all(step.problem for step in steps)


@pytest.mark.parametrize(("weights", "per_channel"), [("QUInt8", False), ("QInt8", True)])
def test_a_dynamic_model_runs_in_the_registry(tmp_path, weights, per_channel):
    # ONNX Runtime has no ConvInteger for int8 weights in all its releases.
    kinds = ["MatMul", "Conv"] if weights == "QUInt8" else ["MatMul"]
    options = {"weight_type": quantization.QuantType[weights], "per_channel": per_channel}
    model = dynamically(network(), tmp_path, op_types_to_quantize=kinds, **options)
    assert {f"{kind}Integer" for kind in kinds} <= {node.op_type for node in model.graph.node}
    steps = assert_as_close_as_the_peer(network(), model, noise(*SHAPE))
    assert all(step.problem for step in steps)
    products = [step for step in steps if step.nodes[0][0].endswith("Integer")]
    layers = {step.problem.operator for step in products} - {"Assemble"}
    assert layers == {"DynamicQuantizedConvolution"}


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_lstm(tmp_path, per_channel):
    text = """(float[7, 2, 6] x) => (float[7, 2, 2, 4] y, float[2, 2, 4] cell) {
        y, , cell = LSTM<hidden_size = 4, direction = "bidirectional">(x, w, r, b)
    }"""
    original = standard(parsed(text, w=noise(2, 16, 6), r=noise(2, 16, 4), b=noise(2, 32)))
    model = dynamically(original, tmp_path, per_channel=per_channel)
    assert model.graph.node[0].op_type == "DynamicQuantizeLSTM"
    assert_as_close_as_the_peer(original, model, noise(7, 2, 6))
