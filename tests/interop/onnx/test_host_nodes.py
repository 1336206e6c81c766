"""The nodes that run outside the registry, and those of old opsets, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import floats
from onnx_peer import assert_same, compared
from onnx_sessions import build

import opreg
from opreg.interop.onnx import Session

X = floats(2, 3, 4, 5)
INTS = np.int64([[7, -7, 6, -1], [0, 2**62 + 1, -9, 5]])
NORMS = {"s": floats(3), "b": floats(3) + 1, "m": floats(3) - 1, "v": floats(3) ** 2}
BYTES = np.uint8([0, 1, 200])


def model_of(lines, feeds, opset=19, outputs="y", **constants):
    model = build(lines, feeds, outputs, opset, **constants)
    model.ir_version = 9
    return model


def fed_and_folded(line, x, opset=19, outputs="y", **constants):
    """Check a node on a feed, and on a constant, which is computed when the model is loaded."""
    compared(model_of(line, {}, opset, outputs, x=x, **constants), {})
    return compared(model_of(line, {"x": x}, opset, outputs, **constants), {"x": x})


@pytest.mark.parametrize(
    ("line", "x", "constants"),
    [
        ("y = Div(x, k)", INTS, {"k": [2, 2, -4, 3]}),
        ("y = Mod(x, k)", INTS, {"k": [2, 2, -4, 3]}),
        ("y = Mod<fmod = 1>(x, k)", INTS[:1], {"k": [2, 2, -4, 3]}),
        ("y = Max(x, k, k)", BYTES, {"k": np.uint8(1)}),
        ('y = Clip(x, "", k)', BYTES, {"k": np.uint8(1)}),
        ("c = Less(x, k); y = Where(c, x, k)", BYTES, {"k": np.uint8(1)}),
        ("y = CumSum<exclusive = 1, reverse = 1>(x, k)", X, {"k": -2}),
        ("y = GatherElements<axis = 1>(x, k)", INTS, {"k": [[-1, 0, 0]]}),
        ("y = GatherND<batch_dims = 1>(x, k)", X, {"k": [[[2, -1]], [[0, 1]]]}),
        ("y = GatherND(x, k)", INTS, {"k": [1, 2]}),
        ("y = ScatterND(x, k, u)", INTS, {"k": [[1, -1], [0, 0]], "u": [3, 4]}),
        ("y = NonZero(x)", INTS, {}),
        ("y = Range(x, k, d)", np.array(9), {"k": -2, "d": -4}),
        ("y = Range(x, k, d)", np.array(1, "f"), {"k": np.float32(2), "d": np.float32(0.3)}),
        ("y = STFT(x, k, w)", floats(2, 50, 1), {"k": 5, "w": floats(16)}),
        ("y = STFT(x, k, w)", floats(2, 50), {"k": 5, "w": floats(20)}),
        ('y = STFT<onesided = 0>(x, k, "", n)', floats(1, 50, 2), {"k": 7, "n": 8}),
    ],
)
def test_a_node_on_numpy(line, x, constants):
    assert fed_and_folded(line, x, **constants).explain(x=x)[-1].kernel == "NumPy"


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("is_plain", [True, False])
def test_a_recurrent_node(op_type, gates, direction, is_plain):
    ways = 1 + (direction == "bidirectional")
    constants = {"w": floats(ways, 4 * gates, 5), "r": floats(ways, 4 * gates, 4) / 2}
    attributes = f'hidden_size = 4, direction = "{direction}"'
    if not is_plain:
        constants |= {
            "b": floats(ways, 8 * gates),
            "n": np.int32([6, 2, 4]),
            "h": floats(ways, 3, 4),
        }
        names = {"RNN": ["Softsign"], "GRU": ["HardSigmoid", "Softsign"]}.get(
            op_type, ["HardSigmoid", "Softsign", "Tanh"]
        )
        attributes += f", clip = 1.5, activations = {names * ways}".replace("'", '"')
        if op_type != "RNN":
            attributes += f", activation_alpha = {[0.3] * ways}, activation_beta = {[0.4] * ways}"
            attributes += ", linear_before_reset = 1" * (op_type == "GRU")
        if op_type == "LSTM":
            constants |= {"c": -floats(ways, 3, 4), "p": floats(ways, 12)}
    outputs = "y last cell" if op_type == "LSTM" else "y last"
    line = f"{outputs.replace(' ', ',')} = {op_type}<{attributes}>(x, {', '.join(constants)})"
    fed_and_folded(line, floats(6, 3, 5), 14, outputs, **constants)


@pytest.mark.parametrize(
    ("opset", "line", "constants"),
    [
        (11, "y = Softmax(x)", {}),
        (11, "y = LogSoftmax<axis = 2>(x)", {}),
        (11, "y = Hardmax(x)", {}),
        (13, "y = Hardmax<axis = 0>(x)", {}),
        (7, "y = BatchNormalization(x, s, b, m, v)", NORMS),
        (9, "y = BatchNormalization<momentum = 0.5>(x, s, b, m, v)", NORMS),
        (7, "y = Dropout<ratio = 0.9>(x)", {}),
        (9, "y = Clip<min = -0.5>(x)", {}),
        (9, "y = Pad<pads = [0, 0, 1, -1, 0, 0, 0, 2], value = 3.0>(x)", {}),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [3]>(x)", {}),
        (9, "y, i = TopK<k = 2>(x)", {}),
        (9, "y = Scatter<axis = 3>(x, i, u)", {"i": [[[[4, 0]]]], "u": floats(1, 1, 1, 2)}),
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)', {}),
        (9, "y = Upsample(x, s)", {"s": np.float32([1, 1, 2, 3])}),
        (10, "y = Resize(x, s)", {"s": np.float32([1, 1, 0.6, 1.7])}),
        (11, "y = ReduceSum<axes = [1, -1]>(x)", {}),
        (10, "y = RoiAlign(x, r, i)", {"r": np.float32([[0.5, 1, 3, 2.5]]), "i": [1]}),
        (16, "y = GridSample(x, g)", {"g": floats(2, 2, 2, 2)}),
        (14, "y = LayerNormalization(x, s)", {"s": floats(5)}),
    ],
)
def test_a_node_has_the_meaning_of_its_opset(opset, line, constants):
    fed_and_folded(line, X, opset, **constants)


@pytest.mark.parametrize(
    ("opset", "line", "x", "k", "wanted"),
    [
        (6, "y = Sub<broadcast = 1, axis = 1>(x, k)", X, floats(3), X - floats(3)[:, None, None]),
        (6, "y = Add<broadcast = 1, axis = 0>(x, k)", INTS, [1, 2], INTS + np.int64([[1], [2]])),
        (1, 'y = Cast<to = "INT32">(x)', X, 0, X.astype(np.int32)),
        (1, "y = Relu<consumed_inputs = [0]>(x)", X, 0, X.clip(0)),
        (1, "y = Concat(x, x)", X, 0, np.concatenate([X, X], 1)),
        (1, "y = Reshape<shape = [0, -1]>(x)", X, 0, X.reshape(2, -1)),
        (1, "y = Tile(x, k, k)", X, np.float32(2), np.tile(X, (1, 1, 2, 1))),
    ],
)
def test_a_node_that_is_older_than_onnx_runtime_takes(opset, line, x, k, wanted):
    assert_same(Session(model_of(line, {"x": x}, opset, k=k)).run(None, {"x": x}), [wanted])
    assert_same(Session(model_of(line, {}, opset, x=x, k=k)).run(None, {}), [wanted])


def test_noise_is_new_in_each_run_and_has_its_spread():
    model = model_of("y = RandomNormalLike<mean = 3.0, scale = 2.0>(x)", {}, x=floats(10_000))
    session = Session(model)
    (first,), (second,) = session.run(None, {}), session.run(None, {})
    assert first.dtype == np.float32
    assert not np.array_equal(first, second)
    np.testing.assert_allclose([first.mean(), first.std()], [3, 2], atol=0.2)


@pytest.mark.parametrize("count", [2, 20_000])
@pytest.mark.parametrize(("op_type", "wanted"), [("Div", -(2**63)), ("Mod", 0)])
def test_an_integer_division_neither_kills_the_process_nor_hides_a_zero(op_type, wanted, count):
    feeds = {"x": np.full(count, -(2**63)), "k": np.full(count, -1)}
    session = Session(model_of(f"y = {op_type}(x, k)", feeds))
    assert_same(session.run(None, feeds), [np.full(count, wanted)])
    feeds["k"][1] = 0
    with pytest.raises(opreg.OpregError, match=f"{op_type} node 'y'.*by zero"):
        session.run(None, feeds)


def test_mixed_dtypes_are_refused():
    with pytest.raises(opreg.DTypeError, match=r"Add node 'y'.*int64 and float64"):
        Session(model_of("y = Add(x, k)", {"x": INTS}, k=0.5)).run(None, {"x": INTS})
