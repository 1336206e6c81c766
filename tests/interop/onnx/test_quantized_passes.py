"""Each fusion of quantised nodes where it applies and where it may not, against ONNX Runtime.

The scales are powers of two, so float32 is exact too, and the results must be equal.
"""

import numpy as np
import onnx
import pytest
from onnx_peer import compared, peer_of, steps_of
from onnx_sessions import build

import opreg
from opreg.interop.onnx import Session
from opreg.interop.onnx._engine import program

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 256, (2, 4, 6, 8)).astype("uint8")
STORED = {"w": (4, 4, 3, 3), "halves": (4, 2, 3, 2), "matrix": (8, 4)}
CONSTANTS = {
    **{f"{n}_bytes": RANDOM.integers(-9, 9, shape).astype("int8") for n, shape in STORED.items()},
    "scales": np.float32([1, 2, 4, 2]) / 64,
    "zeros": np.int8([1, 0, -2, 3]),
    "two_scales": np.float32([1, 2]) / 64,
    "two_zeros": np.int8([2, -1]),
    "s": np.float32(1 / 32),
    "z": np.uint8(120),
    "t": np.float32(1 / 16),
    "u": np.int8(-7),
    "low": np.uint8(0),
    "b": np.float32([1, -2, 0.5, 3]),
    "ones": np.ones((4, 4, 1, 1), "int8"),
    "fractions": np.float32([1, -3, 2, 3]) / 8,
    "last": [-1],
    "one": np.float32(1),
    "pads": [0, 0, 1, 2, 0, 0, 0, 1],
    "twice": np.float32([1, 1, 2, 2]),
}
START = """f = DequantizeLinear(x, s, z);
    w = DequantizeLinear<axis = 0>(w_bytes, scales, zeros);
    columns = DequantizeLinear<axis = 1>(w_bytes, scales, zeros);
    halves = DequantizeLinear(halves_bytes, two_scales, two_zeros);
    matrix = DequantizeLinear(matrix_bytes, scales, zeros);"""
CONV = "c = Conv<pads = [1, 1, 1, 1]>(f, w, b)"
ROUNDED = f"{CONV}; k = Q(c, s, u); d = DQ(k, s, u)"


def model_of(lines, outputs="y"):
    lines = (START + lines).replace("DQ(", "DequantizeLinear(").replace("Q(", "QuantizeLinear(")
    model = build(lines, {"x": X}, outputs, 19, **CONSTANTS)
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, X.shape, strict=True):
        dim.dim_value = size
    for node in model.graph.node:
        node.domain = "com.microsoft" * (not onnx.defs.has(node.op_type))
    model.opset_import.add(domain="com.microsoft", version=1)
    model.ir_version = 9
    return model


@pytest.mark.parametrize(
    ("lines", "outputs", "steps"),
    [
        (f"{CONV}; y = Q(c, t, u)", "y", "Conv+Q"),
        (f"{CONV}; r = Relu(c); y = Q(r, t, u)", "y", "Conv+Relu+Q"),
        (f"{CONV}; a = Add(f, c); r = Relu(a); y = Q(r, t, u)", "y", "Conv+Add+Relu+Q"),
        (f"{CONV}; y = Q(c, t, u); k = Q(c, t, u); n = DQ(k, t, u)", "y n", "Conv+Q DQ"),
        (f"{CONV}; y = Q(c, t, u)", "y c", "DQ Conv Q"),
        (f"{CONV}; y = Q(c, t, u); n = Neg(f)", "y n f", "DQ Conv+Q DQ+Neg"),
        (f"{CONV}; y = Q(c, scales, zeros)", "y", "DQ Conv Q"),
        ("c = Conv(f, columns); y = Q(c, t, u)", "y", "DQ Conv Q"),
        # This bias lies between two steps of the sums, and the result's steps are finer.
        (
            "g = DQ(x, one, z); v = DQ(ones, one); c = Conv(g, v, fractions); y = Q(c, t, u)",
            "y",
            "DQ Conv Q",
        ),
        # The zero point 0 does the work of a Relu, so the sum must come after it.
        (
            f"{CONV}; k = Q(c, t, low); d = DQ(k, t, low); a = Add(d, f); y = Q(a, t, u)",
            "y",
            "Conv+Q+DQ+Add+Q",
        ),
        (f"{ROUNDED}; a = Add(f, d); r = Relu(a); y = Q(r, s, z)", "y", "Conv+Q+DQ+Add+Relu+Q"),
        (f"{ROUNDED}; a = Add(d, f); y = Q(a, s, z)", "y k", "Conv+Q DQ+DQ+Add+Q"),
        (f"{ROUNDED}; y = Add(d, f)", "y", "Conv+Q DQ+DQ+Add"),
        (
            f"{ROUNDED}; e = Conv<pads = [2, 0, 0, 2]>(f, w); j = Q(e, t, z); g = DQ(j, t, z);"
            "a = Add(g, d); y = Q(a, t, z)",
            "y",
            "Conv+Q Conv+Q+DQ+Add+Q",
        ),
        ("p = Pad(f, pads); c = Conv(p, w); y = Q(c, t, u)", "y", "Conv+Q+Pad"),
        ("k = DQ(z, s, z); p = Pad(f, pads, k); c = Conv(p, w); y = Q(c, t, u)", "y", "Conv+Q+Pad"),
        ("p = Pad(f, pads, one); y = Q(p, s, z)", "y", "DQ Q"),
        ("p = Pad(f, pads); y = Q(p, t, u)", "y", "DQ+Q"),
        ("m = MatMul(f, matrix); a = Add(m, b); y = Q(a, t, u)", "y", "MatMul+Add+Q"),
        (
            "p = MaxPool<kernel_shape = [2, 3]>(f); k = Q(p, s, z); y = DQ(k, s, z)",
            "y",
            "MaxPool DQ",
        ),
        ("p = AveragePool<kernel_shape = [2, 2]>(f); y = Q(p, t, u)", "y", "AveragePool+Q"),
        (
            "p = AveragePool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(f); y = Q(p, t, u)",
            "y",
            "DQ AveragePool Q",
        ),
        (f"{CONV}; j = Concat<axis = 1>(f, c, f); y = Q(j, s, z)", "y", "Conv+Q"),
        ("n = Neg(f); j = Concat<axis = 1>(f, n); y = Q(j, t, u)", "y", "DQ+Q DQ+Neg+Q"),
        ("i, j = Split<axis = 1, num_outputs = 2>(f); y = Q(i, t, u)", "y j", "DQ DQ+Q"),
        ('r = Resize(f, "", twice); y = Q(r, t, u)', "y", "DQ+Q"),
        (
            "k = Less(f, one); y = QLinearWhere(k, x, s, z, x, t, z, t, z)",
            "y",
            "DQ+Less+QLinearWhere",
        ),
        ("k = Q(f, s, u); d = DQ(k, s, u); m = Mul(d, f); y = Q(m, t, z)", "y", "DQ+Q+DQ+Mul+Q"),
    ],
)
def test_a_fusion(lines, outputs, steps):
    session = compared(model_of(lines, outputs), {"x": X}, tolerance=0)
    found = " ".join(steps_of(session, {"x": X}))
    found = found.replace("DequantizeLinear", "DQ").replace("QuantizeLinear", "Q")
    assert sorted(found.split()) == sorted(steps.split())


@pytest.mark.parametrize(
    "lines",
    [
        "k = Q(n, t, u); d = DQ(k, t, u); e = Softmax(d); y = Q(n, t, u)",
        "j = Concat<axis = 1>(f, n); y = Q(j, t, u); k = Q(n, t, u); e = DQ(k, t, u)",
    ],
)
def test_a_value_that_is_quantised_twice_is_ready_for_its_first_reader(lines):
    compared(model_of(f"n = Neg(f); {lines}", "y e"), {"x": X})


def test_a_long_function_of_one_byte_is_a_step_of_its_own():
    lines = """n = Neg(f); k = Q(n, t, u); d = DQ(k, t, u); m = Mul(d, f); j = Q(m, t, z);
        e = DQ(j, t, z); p = Transpose<perm = [0, 1, 2, 3]>(f); a = Add(e, p); y = Q(a, t, u)"""
    steps = compared(model_of(lines), {"x": X}).explain(x=X)
    assert [len(step.problem.inputs) for step in steps] == [1, 2]
    assert all(step.problem.output.dtype.itemsize == 1 for step in steps)


def test_a_layer_in_a_subgraph_reads_the_bytes_outside():
    branch = "g () => (int8[2, 4, 6, 8] {}) {{ {} }}"
    yes = branch.format("a", f"{CONV}  a = Q(c, t, u)")
    no = branch.format("n", "i = Identity(f)  n = Q(i, t, u)")
    lines = "m = ReduceMax<keepdims = 0>(f); k = Greater(m, one); "
    model = model_of(f"{lines} y = If<then_branch = {yes}, else_branch = {no}>(k)")
    session = compared(model, {"x": X}, {"x": X // 4})
    assert "Conv+QuantizeLinear" in steps_of(session, {"x": X})


@pytest.mark.parametrize(
    "attributes",
    [
        "strides = [3, 2]",
        "strides = [2, 4], pads = [1, 0, 2, 1], output_padding = [1, 3]",
        "strides = [2, 1], dilations = [2, 3], pads = [4, 0, 0, 2]",
        'strides = [2, 2], auto_pad = "SAME_UPPER"',
    ],
)
def test_a_transposed_convolution(attributes):
    model = model_of(f"c = ConvTranspose<group = 2, {attributes}>(f, halves, b); y = Q(c, t, u)")
    session = compared(model, {"x": X})
    assert steps_of(session, {"x": X}) == ["ConvTranspose+QuantizeLinear"]


@pytest.mark.parametrize(
    "lines",
    [
        "y = MatMulIntegerToFloat(x, matrix_bytes, s, scales, z, zeros, b)",
        "y = DynamicQuantizeMatMul(f, matrix_bytes, scales, zeros, b)",
        "rows = ReduceMax(f, last); y = MatMulIntegerToFloat(x, matrix_bytes, rows, s, z)",
        "n = Sub(f, f); y = DynamicQuantizeMatMul(n, matrix_bytes, scales)",
        "k = Flatten<axis = 3>(x); y = QGemm<alpha = 2.0>(k, s, z, matrix_bytes, scales, zeros)",
    ],
)
def test_a_product_that_ends_in_floats(lines):
    compared(model_of(lines), {"x": X})


@pytest.mark.parametrize(
    "lines",
    [
        "y = QLinearGlobalAveragePool<channels_last = 1>(x, s, z, s, z)",
        "y = QLinearAveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, "
        "count_include_pad = 1>(x, s, z, s, z)",
    ],
)
def test_a_rare_form_is_left_to_onnx_runtime(lines):
    (step,) = compared(model_of(lines), {"x": X}).explain(x=X)
    assert step.kernel == "ONNX Runtime"


def test_the_last_zero_point_may_be_left_out():
    short, full = (
        Session(model_of(f"y = QLinearLeakyRelu<alpha = 0.5>(x, s, z, t{last})")).run(
            None, {"x": X}
        )
        for last in ("", ", low")
    )
    np.testing.assert_array_equal(short, full, strict=True)


def test_its_own_conversions_give_an_old_opset_16_bits():
    model = model_of("c = Constant<value = int16 {9}>(); q = Q(f, s, c); y = DQ(q, s, c)")
    for node in model.graph.node[-2:]:
        node.domain = "com.microsoft"
    compared(model, {"x": X})


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("y = QLinearAdd(x, s, z)", "QLinearAdd node 'y' is unsupported"),
        ("y = QAttention(x)", "QAttention node 'y' is unsupported"),
        ("y = Q(f, two_scales)", r"shape \(2,\) does not fit axis 1"),
    ],
)
def test_a_wrong_node_is_refused(lines, complaint):
    with pytest.raises(opreg.OpregError, match=complaint):
        Session(model_of(lines)).run(None, {"x": X})


def test_a_dynamic_product_is_a_step_even_where_the_rank_is_unknown():
    lines = """sizes = Shape(f); some = Compress(sizes, all_four); g = Reshape(f, some);
        q, scale, zero = DynamicQuantizeLinear(g); sums = MatMulInteger(q, matrix_bytes, zero);
        y = Cast<to = 1>(sums)"""
    model = model_of("all_four = Constant<value = bool[4] {1, 1, 1, 1}>();" + lines)
    steps = Session(model).explain(x=X)
    assert "IntegerConvolution" in {step.problem.operator for step in steps if step.problem}
    compared(model, {"x": X})


def test_a_transposed_layer_and_a_mean_serve_new_sizes(monkeypatch):
    up = "c = ConvTranspose<group = 2, strides = [2, 2], pads = [1, 0, 0, 1]>(f, halves, b)"
    model = model_of(f"{up}; y = Q(c, t, u); a = GlobalAveragePool(f); m = Q(a, t, u)", "y m")
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.Clear()
    images = [RANDOM.integers(0, 256, (2, 4, *size), "uint8") for size in [(7, 9), (11, 5)]]
    expected = [peer_of(model).run(None, {"x": x}) for x in images]
    session = Session(model)
    for x, (y, m) in zip(images, expected, strict=True):
        found = session.run(None, {"x": x})
        np.testing.assert_array_equal(found[0], y, strict=True)
        np.testing.assert_array_equal(found[1], m, strict=True)
        monkeypatch.setattr(program, "record", None)  # the first recording must do
