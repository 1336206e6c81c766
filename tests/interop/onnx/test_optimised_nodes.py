"""The nodes that ONNX Runtime's optimiser writes, beside ONNX Runtime itself."""

import numpy as np
import onnx
import pytest
from onnx_peer import compared, parsed, steps_of

from opreg.interop.onnx import Session

RANDOM = np.random.default_rng(0)
ONE_WAY = "unidirectional = 1"
LOWEST = "mask_filter_value = -3.4028234e38"


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def int32(values):
    return np.array(values, np.int32)


def model_of(nodes, feeds, outputs="y", opset=17, **constants):
    def declared(name, array):
        kind = "float" if array.dtype == np.float32 else array.dtype.name
        return f"{kind}[{','.join('?' * array.ndim)}] {name}".replace("[]", "")

    inputs = ", ".join(map(declared, feeds, feeds.values()))
    results = ", ".join(f"{'int32' if n == 'lengths' else 'float'}[] {n}" for n in outputs.split())
    text = f"({inputs}) => ({results}) {{ {nodes.replace('ms.', 'com.microsoft.')} }}"
    model = parsed(text, opset, **constants)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


def check(nodes, feeds, *others, is_own=True, **options):
    """Compare with ONNX Runtime, and return what each step stands for."""
    session = compared(model_of(nodes, feeds, *others, **options), feeds)
    assert all(row.problem for row in session.explain(feeds)) == is_own
    return steps_of(session, feeds)


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(
    "node", ["Gelu(a)", "BiasGelu(a, b)", "FastGelu(a)", "FastGelu(a, b)", "QuickGelu(a)"]
)
def test_an_activation_and_its_bias_join_the_layer(node, opset):
    nodes, constants = f"a = MatMul(x, w)  y = ms.{node}", {"w": floats(8, 16), "b": floats(16)}
    steps = check(nodes, {"x": floats(2, 5, 8)}, opset=opset, **constants)
    assert len(steps) == 1 + node.startswith("Quick")


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(
    ("node", "outputs"),
    [
        ("y = ms.SkipLayerNormalization(a, x, g)", "y"),
        ("y, , , s = ms.SkipLayerNormalization<epsilon = 0.1>(a, x, g, b, b)", "y s"),
        ("y, , , s = ms.SkipSimplifiedLayerNormalization(a, x, g, b)", "y s"),
        ("s = Add(a, x)  y = SimplifiedLayerNormalization<epsilon = 0.1, axis = -1>(s, g)", "y"),
    ],
)
def test_a_skipped_value_joins_the_layer_before_a_norm(node, outputs, opset):
    constants = {"w": floats(8, 8), "g": floats(8), "b": floats(8)}
    nodes = f"a = MatMul(x, w)  {node}  c = MatMul(y, w)  z = Relu(c)"
    steps = check(nodes, {"x": floats(2, 5, 8)}, f"{outputs} z", opset=opset, **constants)
    assert len(steps) == 3  # so the nodes after it still have types, and fuse


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    "inputs",
    ["ids, kinds, w, p, k, g, b, mask", "ids, , w, p, , g, b", "ids, kinds, w, p, k, g, b, , at"],
)
def test_an_embedding(inputs, opset):
    feeds = {name: int32(RANDOM.integers(0, 2, (3, 5))) for name in ("ids", "kinds", "mask", "at")}
    tables = {name: floats(7, 8) for name in "wpk"} | {"g": floats(8), "b": floats(8)}
    nodes = f"y, lengths, s = ms.EmbedLayerNormalization<epsilon = 0.01>({inputs})"
    check(nodes, feeds, "y lengths s", opset=opset, **tables)


@pytest.mark.parametrize(
    "attributes",
    [
        'activation = "Relu"',
        'activation = "Clip", activation_params = [-0.5, 1.0]',
        'activation = "HardSigmoid", activation_params = [0.3, 0.4]',
        'activation = "LeakyRelu", activation_params = [0.3]',
    ],
)
@pytest.mark.parametrize("inputs", ["x, w", "x, w, b, x"])
def test_a_fused_convolution(attributes, inputs):
    nodes = f"y = ms.FusedConv<pads = [1, 1, 1, 1], {attributes}>({inputs})"
    check(nodes, {"x": floats(1, 4, 5, 6)}, w=floats(4, 4, 3, 3), b=floats(4))


@pytest.mark.parametrize("activation", ['"Tanh"', '"LeakyRelu", activation_alpha = 0.2'])
def test_a_fused_gemm(activation):
    nodes = f"y = ms.FusedGemm<transB = 1, alpha = 0.5, activation = {activation}>(x, w, b)"
    assert len(check(nodes, {"x": floats(3, 8)}, w=floats(4, 8), b=floats(4))) == 1


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("attributes", "a", "b"),
    [
        ("alpha = 0.5", (2, 3, 4), (4, 5)),
        ("transB = 1, alpha = 0.25", (2, 3, 4), (2, 5, 4)),
        ("transB = 1", (2, 3, 6, 4), (1, 5, 4)),
        ("transA = 1", (2, 4, 3), (2, 4, 5)),
        ("transBatchA = 1, transBatchB = 1, transB = 1", (3, 2, 6, 4), (5, 2, 6, 4)),
        ("transBatchA = 1, transA = 1", (4, 2, 3), (2, 4, 5)),
        ("transB = 1", (4,), (2, 5, 4)),
        ("transA = 1, transB = 1", (4,), (4,)),
    ],
)
def test_a_fused_product(attributes, a, b, opset):
    check(
        f"y = ms.FusedMatMul<{attributes}>(a, b)", {"a": floats(*a), "b": floats(*b)}, opset=opset
    )


def test_fused_products_are_still_attention():
    nodes = """s = ms.FusedMatMul<transB = 1, alpha = 0.3>(x, x)  p = Softmax(s)  a = MatMul(p, x)
        y = ms.FusedMatMul<transB = 1>(a, w)"""
    assert len(check(nodes, {"x": floats(2, 3, 5, 8)}, w=floats(4, 8))) == 2


def test_a_transposed_matrix_by_a_vector():
    """ONNX Runtime gets this wrong."""
    a, b = floats(2, 4, 3), floats(4)
    model = model_of("y = ms.FusedMatMul<transA = 1>(a, b)", feeds := {"a": a, "b": b})
    np.testing.assert_allclose(Session(model).run(None, feeds)[0], b @ a, atol=1e-5)


def test_one_query_without_a_batch_axis():
    nodes = "s = ms.FusedMatMul<transB = 1, alpha = 0.3>(q, k)  p = Softmax(s)  y = MatMul(p, k)"
    check(nodes, {"q": floats(8), "k": floats(5, 8)})


def test_a_simplified_norm_has_the_type_of_its_scale():
    pytest.importorskip("onnxruntime", "1.23", reason="it refuses opset 23")
    nodes = "h = Cast<to = 10>(x)  y = SimplifiedLayerNormalization<epsilon = 0.75>(h, g)"
    check(nodes, {"x": np.float32([[0.5, -0.5]])}, is_own=False, g=np.float32([2, 3]))


def masks(keys):
    ones = RANDOM.integers(0, 2, (3, 5, keys)) * np.array([1, 1, 0])[:, None, None]
    return {"ends": [keys, 2, 0], "both": [keys, 4, 3, 0, 1, 3], "rows": ones[:, 0], "all": ones}


@pytest.mark.parametrize("mask", [None, "ends", "both", "rows", "all"])
@pytest.mark.parametrize("past", [None, 0, 3])
@pytest.mark.parametrize("attributes", ["scale = 0.2", LOWEST, ONE_WAY, f"{ONE_WAY}, {LOWEST}"])
def test_attention_with_its_projection(mask, past, attributes):
    feeds = {"x": floats(3, 5, 8)} | ({"mask": int32(masks(5 + (past or 0))[mask])} if mask else {})
    inputs, outputs = f"x, w, b, {'mask' if mask else ''}".rstrip(", "), "y"
    if past is not None:
        feeds["past"], outputs = floats(2, 3, 2, past, 4), "y present"
        inputs = f"x, w, b, {'mask' if mask else ''}, past"
    node = f"{outputs.replace(' ', ', ')} = ms.Attention<num_heads = 2, {attributes}>({inputs})"
    session = Session(model := model_of(node, feeds, outputs, w=floats(8, 24) / 3, b=floats(24)))
    assert all(row.problem for row in session.explain(feeds))
    compared(model, feeds, tolerance=2e-5 if "mask_filter" in attributes else 1e-3)


def test_attention_with_a_bias_and_wider_values():
    node = "y = ms.Attention<num_heads = 2, qkv_hidden_sizes = [8, 8, 12]>(x, w, b, , , added)"
    feeds = {"x": floats(3, 5, 8), "added": floats(1, 2, 5, 5)}
    check(node, feeds, w=floats(8, 28) / 3, b=floats(28))


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("q, k, v", "y"),
        ("q, k, v, b, mask, added", "y"),
        ("q, old_k, old_v, b", "y"),
        ("q, q, q, b, , , old_k, old_v", "y all_k all_v"),
    ],
)
@pytest.mark.parametrize("length", [1, 5])
def test_multi_head_attention(inputs, outputs, length):
    feeds = {"q": floats(3, length, 8), "k": floats(3, 7, 8), "v": floats(3, 7, 8)}
    feeds |= {"old_k": floats(3, 2, 4, 4), "old_v": floats(3, 2, 4, 4)}
    feeds |= {"mask": int32(masks(7)["rows"]), "added": floats(3, 1, length, 7)}
    attributes = f"num_heads = 2, unidirectional = {int(outputs != 'y')}, {LOWEST}"
    node = f"{outputs.replace(' ', ', ')} = ms.MultiHeadAttention<{attributes}>({inputs})"
    check(node, feeds, outputs, b=floats(24))


def angles(pairs):
    turns = floats(20, pairs)
    return {"cos": np.cos(turns), "sin": np.sin(turns)}


def grouped_feeds(batch, past, new):
    feeds = {
        name: floats(batch, new, 16 * n) for name, n in {"q": 4, "k": 2, "v": 2, "p": 8}.items()
    }
    feeds |= {name: floats(batch, 2, past, 16) for name in ("old_k", "old_v")}
    return feeds | {"lasts": int32([past + new - 1] * batch), "total": int32(past + new)}


def grouped(factors="q, k, v", attributes="do_rotary = 1"):
    inputs = f"{factors}, old_k, old_v, lasts, total" + ", cos, sin" * ("rotary" in attributes)
    heads = "num_heads = 4, kv_num_heads = 2"
    return f"y, all_k, all_v = ms.GroupQueryAttention<{heads}, {attributes}>({inputs})"


@pytest.mark.parametrize("sizes", [(2, 0, 5), (2, 4, 1), (1, 4, 3)])
@pytest.mark.parametrize("factors", ["q, k, v", "p, , "])
@pytest.mark.parametrize(
    "attributes", ["scale = 0.1", "do_rotary = 1", "do_rotary = 1, rotary_interleaved = 1"]
)
def test_grouped_attention(sizes, factors, attributes):
    check(grouped(factors, attributes), grouped_feeds(*sizes), "y all_k all_v", **angles(8))


def test_padded_rows_and_windows_are_left_to_onnx_runtime():
    full = grouped_feeds(2, 0, 5)
    padded = grouped_feeds(2, 4, 1) | {"lasts": int32([4, 2])}
    compared(model_of(grouped(), full, **angles(8)), full, padded, grouped_feeds(2, 4, 1))
    check(grouped(attributes="local_window_size = 2"), full, is_own=False)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5, 24), (2, 3, 5, 8)])
@pytest.mark.parametrize("pairs", [4, 2])
@pytest.mark.parametrize("form", ["ms.RotaryEmbedding<{}>(x, {}, cos, sin)", "standard"])
@pytest.mark.parametrize("positions", ["each", "first"])
def test_a_rotary_embedding(interleaved, shape, pairs, form, positions):
    feeds = {"x": floats(*shape), "each": RANDOM.integers(0, 20, (2, 5)), "first": np.array([3])}
    attributes = f"interleaved = {interleaved}, num_heads = 3, rotary_embedding_dim = {2 * pairs}"
    tables, node, opset = angles(pairs), form.format(attributes, positions), 17
    if form == "standard":
        if not onnx.defs.has("RotaryEmbedding"):
            pytest.skip("this ONNX lacks RotaryEmbedding")
        node, opset = f"RotaryEmbedding<{attributes}>(x, cos, sin, each)", 23
        if positions == "first":
            node, tables = (
                node.replace(", each", ""),
                {n: t[feeds["each"]] for n, t in tables.items()},
            )
    check(f"y = {node}", feeds, opset=opset, **tables)


@pytest.mark.parametrize("mask", [[[1, 1, 1, 1, 0], [1, 1, 0, 0, 0]], [4, 2]])
@pytest.mark.parametrize(
    ("attributes", "outputs"), [("", "y"), (", unidirectional = 1", "y"), ("", "y p")]
)
def test_quantised_attention_begins_with_one_dynamic_layer(mask, attributes, outputs):
    node = f"ms.QAttention<num_heads = 2{attributes}>(q, w, b, s, t, mask, z, u)"
    nodes = f"q, s, z = DynamicQuantizeLinear(x)  {outputs.replace(' ', ', ')} = {node}"
    constants = {"w": RANDOM.integers(0, 256, (8, 24), np.uint8), "b": floats(24)}
    constants |= {"t": np.float32(0.003), "u": np.uint8(120)}
    feeds = {"x": floats(2, 5, 8), "mask": int32(mask)}
    steps = check(nodes, feeds, outputs, is_own=outputs == "y", **constants)
    assert ("DynamicQuantizeLinear" not in steps) == (outputs == "y")


@pytest.mark.parametrize(
    "inputs",
    [
        "ids, kinds, w, p, k, g, b, mask, s, t, s, t, s, z, u, u, z, u",
        "ids, , w, p, , g, b, , s, t, , t, s, z, u, , z, u",
    ],
)
def test_a_quantised_embedding(inputs):
    feeds = {name: int32(RANDOM.integers(0, 2, (3, 5))) for name in ("ids", "kinds", "mask")}
    shapes = dict.fromkeys("wpk", (7, 8)) | dict.fromkeys("gb", (8,))
    constants = {name: RANDOM.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
    constants |= {
        "s": np.float32(0.01),
        "t": np.float32(0.02),
        "z": np.uint8(99),
        "u": np.uint8(130),
    }
    nodes = f"y, lengths = ms.QEmbedLayerNormalization<epsilon = 0.01>({inputs})"
    check(nodes, feeds, "y lengths", **constants)
