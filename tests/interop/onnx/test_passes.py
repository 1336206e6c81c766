"""Each pass where it applies and where it may not, and random graphs, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import floats
from onnx_peer import compared, steps_of
from onnx_sessions import build

import opreg
from opreg.interop.onnx import Session
from opreg.testing import reference

X = floats(2, 8, 6, 8)
CONSTANTS = {
    "w": floats(8, 8, 3, 3) / 8,
    "point": floats(8, 8, 1, 1) / 3,
    "deep": floats(8, 1, 3, 3) / 3,
    "halves": floats(8, 4, 2, 2) / 4,
    "matrix": floats(8, 8) / 3,
    "b": floats(8),
    "variance": floats(8) ** 2 + 0.5,
    "channels": floats(8, 1, 1),
    "taller": floats(3, 1, 1, 1, 1),
    "zeros": [0, 0, 1, 2, 0, 0, 0, 1],
    "cropped": [0, 0, -1, 0, 0, 0, 0, 0],
    "rows": [-1, 8],
    "spatial": [2, 3],
    "twice": np.float32([1, 1, 2, 2]),
    **{name: np.float32(n) for name, n in {"zero": 0, "half": 0.5, "one": 1, "six": 6}.items()},
    "root": np.float32(2**0.5),
    **dict(zip(("three", "cubic", "slope"), np.float32([3, 0.044715, 0.79788456]), strict=True)),
}
CONV = "c = Conv<pads = [1, 1, 1, 1]>(x, w, b)"
NORM = "BatchNormalization(c, b, b, b, variance)"
GELU = "d = Div(c, root); e = Erf(d); f = Add(e, one); g = Mul(c, f); y = Mul(g, half)"
GELU_TANH = """p = Pow(c, three); a = Mul(p, cubic); s = Add(c, a); d = Mul(s, slope); t = Tanh(d);
    e = Add(t, one); h = Mul(c, half); y = Mul(h, e)"""


def model_of(lines, outputs):
    model = build(lines, {"x": X}, outputs, 19, **CONSTANTS)
    model.ir_version = 9
    return model


@pytest.mark.parametrize(
    ("lines", "outputs", "steps"),
    [
        # constants and unused nodes
        ("k = Neg(w); j = Relu(k); y = Conv(x, j); unused = Exp(y)", "y", "Conv"),
        (f"{CONV}; a = Identity(c); i = Identity(a); y = Relu(i)", "y", "Conv+Relu"),
        (f"{CONV}; a = Identity(c); i = Identity(a); y = Relu(i)", "y i", "Conv Relu"),
        ("k = Conv(w, w); y = MaxPool<kernel_shape = [1, 1]>(k)", "y k", ""),
        ("y, i = MaxPool<kernel_shape = [2, 2]>(x)", "y", "MaxPool"),
        ("y, mask = Dropout(x)", "y mask", ""),
        # Gemm
        (
            "f = Reshape(x, rows); g = Gemm<alpha = 2.0, beta = 0.5, transB = 1>(f, matrix, b);"
            "y = Relu(g)",
            "y",
            "Gemm+Relu",
        ),
        ("f = Reshape(x, rows); y = Gemm<transA = 1, beta = 0.0>(f, f, b)", "y", "Gemm"),
        # pads
        ("p = Pad(x, zeros); y = Conv<pads = [1, 0, 0, 1]>(p, w)", "y", "Conv+Pad"),
        ("p = Pad(x, zeros); y = Conv(p, w)", "y p", "Conv+Pad"),
        ("p = Pad(x, zeros, one); y = Conv(p, w)", "y", "Conv"),
        ("p = Pad(x, cropped); y = Conv<pads = [1, 1, 1, 1]>(p, w)", "y", "Conv"),
        ('p = Pad<mode = "edge">(x, zeros); y = Conv(p, w)', "y", "Conv"),
        ('p = Pad(x, zeros); y = Conv<auto_pad = "SAME_UPPER">(p, w)', "y", "Conv"),
        # scales
        (f"{CONV}; y = {NORM}", "y", "Conv+BatchNormalization"),
        (f"{CONV}; y = {NORM}", "y c", "Conv BatchNormalization"),
        (
            f"c = ConvTranspose<group = 2>(x, halves); y = {NORM}",
            "y",
            "ConvTranspose+BatchNormalization",
        ),
        (f"{CONV}; d = Div(c, channels); y = Sub(one, d)", "y", "Conv+Div+Sub"),
        (f"{CONV}; d = Mul(c, channels); y = Conv(d, w)", "y", "Conv+Mul Conv"),
        (f"{CONV}; y = Mul(c, b)", "y", "Conv Mul"),
        (f"{CONV}; y = Mul(c, taller)", "y", "Conv Mul"),
        (f"{CONV}; y = Div(c, zero)", "y", "Conv Div"),
        (f"c = MatMul(x, matrix); y = {NORM}", "y", "MatMul BatchNormalization"),
        # residuals
        (f"{CONV}; s = Add(x, c); y = Relu(s)", "y", "Conv+Add+Relu"),
        (f"{CONV}; s = Add(x, c); y = Relu(s)", "y s", "Conv+Add Relu"),
        (f"{CONV}; y = Add(x, c)", "y c", "Conv Add"),
        (f"{CONV}; y = Add(c, c)", "y", "Conv Add"),
        (f"{CONV}; late = Exp(x); y = Add(c, late)", "y", "Exp Conv+Add"),
        (f"{CONV}; s = Add(c, x); y = Mul(s, channels)", "y", "Conv+Add Mul"),
        (f"{CONV}; r = Relu(c); y = Add(r, x)", "y", "Conv+Relu Add"),
        (f"{CONV}; m = GlobalMaxPool(x); s = Add(c, m); y = Relu(s)", "y", None),
        # activations
        (f"{CONV}; y = Clip(c, zero, six)", "y", "Conv+Clip"),
        (f"{CONV}; y = Clip(c, zero, half)", "y", "Conv Clip"),
        (f"{CONV}; s = Sigmoid(c); y = Mul(c, s)", "y", "Conv+Sigmoid+Mul"),
        (f"{CONV}; s = Sigmoid(c); y = Mul(c, s)", "y s", "Conv Sigmoid Mul"),
        (f"{CONV}; {GELU}", "y", "Conv+Div+Erf+Add+Mul+Mul"),
        (f"{CONV}; {GELU.replace('root', 'six')}", "y", "Conv Div+Erf+Add+Mul+Mul"),
        (f"{CONV}; {GELU_TANH}", "y", "Conv+Pow+Mul+Mul+Add+Mul+Tanh+Add+Mul"),
        (f"{CONV}; y = Clip(c, zero)", "y", "Conv+Clip"),
        (f"{CONV}; y = HardSigmoid<alpha = 0.16666667>(c)", "y", "Conv+HardSigmoid"),
        (f"{CONV}; y = HardSigmoid(c)", "y", "Conv HardSigmoid"),
        (f"{CONV}; y = Relu(c); z = Tanh(c)", "y z", "Conv Relu Tanh"),
        (f"{CONV}; y = PRelu(c, channels)", "y", "Conv PRelu"),
        # elementwise chains
        ("a = Neg(x); e = Exp(a); y = Mul(e, a)", "y", "Neg+Exp+Mul"),
        ("a = Neg(x); e = Exp(a); y = Mul(e, a)", "y a", "Neg Exp+Mul"),
    ],
)
def test_a_pass_fuses_only_what_it_may(lines, outputs, steps):
    session = compared(model_of(lines, outputs), {"x": X}, {"x": floats(1, 8, 3, 8)})
    assert steps is None or steps_of(session, {"x": X}) == steps.split()


def test_data_turns_channels_last_only_for_a_later_convolution():
    for lines, layouts in ((CONV, {False}), (f"{CONV}; y = Conv(c, w)", {True})):
        rows = compared(model_of(lines, lines.split("; ")[-1][0]), {"x": X}).explain(x=X)
        problems = [row.problem for row in rows if row.problem.operator == "Convolution"]
        assert {
            each.params.get("layout") in ("NHWC", "channels_last") for each in problems
        } == layouts


@pytest.mark.parametrize(("scale", "steps"), [(1e-5, "Conv Mul"), (0.25, "Conv+Mul")])
def test_a_scale_stays_apart_if_half_weights_would_underflow(scale, steps):
    feeds, weight = {"x": np.full((1, 4, 2), 6e4, "f2")}, np.full((4, 4, 1), 1e-3, "f2")
    session = Session(build("c = Conv(x, w); y = Mul(c, k)", feeds, w=weight, k=np.float16(scale)))
    np.testing.assert_allclose(session.run(None, feeds)[0], 240 * scale, rtol=5e-3)
    assert steps_of(session, feeds) == steps.split()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("layer", "weight"),
    [("Conv", (1, 1, 7, 7)), ("ConvTranspose", (49, 1, 1, 1)), ("MatMul", (49, 1))],
)
@pytest.mark.parametrize(
    ("scaling", "is_folded"),
    [
        ("Div(c, count)", False),
        ("Mul(c, tenth)", False),
        ("BatchNormalization<epsilon = 0.0>(c, one, zero, zero, variance)", False),
        ("Div(c, sixteen)", True),
        ("Sub(tenth, c)", True),
    ],
)
def test_a_scale_stays_apart_from_whole_weights(layer, weight, scaling, is_folded, dtype):
    shape = {"Conv": (1, 1, 7, 7), "ConvTranspose": (1, 49, 1, 1), "MatMul": (1, 49)}[layer]
    numbers = {"count": 49, "tenth": 0.1, "sixteen": 16, "one": 1, "zero": 0, "variance": 49**2}
    constants = {name: np.array([number], dtype) for name, number in numbers.items()}
    feeds, lines = {"x": np.ones(shape, dtype)}, f"c = {layer}(x, w); y = {scaling}"
    session = Session(build(lines, feeds, w=np.ones(weight, dtype), **constants))
    assert len(steps_of(session, feeds)) == 2 - is_folded
    if "count" in scaling:
        assert session.run(None, feeds)[0].item() == 1


@pytest.mark.parametrize("mask", ["none", "last row"])
def test_a_run_of_layers_keeps_exact_sums_and_masks(mask):
    w, x = np.rint(floats(16, 16, 3, 3)), np.rint(floats(1, 16, 30, 30) * 9)
    if mask != "none":
        w, x = floats(16, 16, 3, 3) * np.float32([[1], [1], [0]]), floats(*x.shape)
    model = build("a = Conv(x, w); b = Relu(a); y = Conv(b, w)", {"x": x}, w=w)
    with opreg.config(backend="numba.winograd4"):
        session = Session(model)
    changed = np.concatenate([x[:, :, :-2], x[:, :, -2:] * 3], 2)
    before, after = (session.run(None, {"x": each})[0] for each in (x, changed))
    if mask == "none":
        expected = reference.convolution(reference.convolution(x, w, activation="relu"), w)
        np.testing.assert_array_equal(before, expected)
    else:
        np.testing.assert_array_equal(before, after)


def test_an_input_may_be_both_data_and_a_shape():
    feeds = {"x": X, "s": np.int64([-1, 8])}
    model = build("f = Cast<to = 1>(s); y = Reshape(x, s); z = Neg(f)", feeds, "y z", 19)
    model.ir_version = 9
    compared(model, feeds, feeds | {"s": np.int64([4, -1])})


# Each keeps the shape (N, 8, H, W). {a} and {b} are earlier values, and {y} is the new one.
PIECES = [
    *["{y} = Conv<pads = [1, 1, 1, 1]>({a}, w, b)", "{y} = Conv({a}, point)"] * 3,
    *["{y} = Add({a}, {b})", "{y} = Relu({a})"] * 3,
    "{y} = Conv<group = 8, dilations = [2, 1], pads = [2, 1, 2, 1]>({a}, deep)",
    "{y} = ConvTranspose<group = 2, pads = [1, 0, 0, 1]>({a}, halves, b)",
    "{y}p = Pad({a}, zeros); {y} = Conv<pads = [1, 0, 0, 0], dilations = [1, 1]>({y}p, wide)",
    "{y} = BatchNormalization({a}, b, b, b, variance)",
    "{y} = InstanceNormalization({a}, b, b)",
    "{y} = Mul({a}, channels)",
    "{y} = Sub({a}, {b})",
    "{y} = Max({a}, {b})",
    "{y} = Clip({a}, zero, six)",
    "{y} = LeakyRelu<alpha = 0.2>({a})",
    "{y} = HardSwish({a})",
    "{y} = Identity({a})",
    "{y} = Softmax<axis = 1>({a})",
    "{y}s = Sigmoid({a}); {y} = Mul({y}s, {b})",
    "{y}m = GlobalAveragePool({a}); {y}c = Conv({y}m, point, b); {y} = Add({y}c, {b})",
    "{y}m = ReduceMean({a}, spatial); {y} = Sub({b}, {y}m)",
    "{y} = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>({a})",
    '{y}u = Resize({a}, "", twice);'
    "{y} = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>({y}u)",
    "{y}l, {y}r = Split<axis = 1, num_outputs = 2>({a}); {y} = Concat<axis = 1>({y}r, {y}l)",
    "{y} = Slice({a}, last, first, width, last)",
    "{y}t = Transpose<perm = [0, 2, 3, 1]>({a}); {y}m = MatMul({y}t, matrix); {y}a = Add({y}m, b);"
    "{y} = Transpose<perm = [0, 3, 1, 2]>({y}a)",
    "{y}s = Shape({b}); {y}f = Reshape({a}, rows); {y}g = Gemm({y}f, matrix, b);"
    "{y} = Reshape({y}g, {y}s)",
    "{y}s = Shape({a}); {y}k = Expand(channels, {y}s); {y} = Add({y}k, {b})",
    "{y} = Trilu({a})",
]
EXTRAS = {"wide": floats(8, 8, 3, 4) / 9, "last": [-1], "first": [-(2**62)], "width": [3]}


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph(seed):
    random, names, lines = np.random.default_rng(seed), ["x"], []
    for index in range(random.integers(4, 16)):
        a, b = names[-min(len(names), random.geometric(0.7))], random.choice(names)
        names.append(f"v{index}")
        lines.append(random.choice(PIECES).format(a=a, b=b, y=names[-1]))
    outputs = {names[-1], *random.choice(names[1:], random.integers(4))}
    model = build("; ".join(lines), {"x": X}, " ".join(sorted(outputs)), 19, **CONSTANTS, **EXTRAS)
    model.ir_version = 9
    sizes = [(1, 8, 9, 7), (2, 8, 4, 11), (1, 8, 1, 5)]
    # Most seeds leave out the compiled kernels, which take seconds for each new variant.
    with opreg.config(backend="numpy" if seed % 10 else None):
        compared(model, *({"x": floats(*size)} for size in sizes), tolerance=2e-4)


@pytest.mark.parametrize(
    ("parts", "outputs"),
    [
        ("u0, u1, rest", "y"),
        ("u0, u1, rest", "y u1 size"),
        ("u1, u0, rest", "y"),
        ("u0, first, u1, rest", "y"),
        ("u0, v1, rest", "y"),
    ],
)
def test_a_reshape_takes_its_sizes_from_the_axes_that_it_names(parts, outputs):
    lines = f"""s = Shape(x); later = Shape<start = 1>(x);
        g0 = Gather(s, i0); g1 = Gather<axis = 0>(s, i1); h1 = Gather(later, i1);
        u0 = Unsqueeze(g0, axes); u1 = Unsqueeze(g1, axes); v1 = Unsqueeze(h1, axes);
        size = Concat<axis = 0>({parts}); y = Reshape(x, size)"""
    model = build(lines, {"x": X}, outputs, 19, i0=0, i1=1, axes=[0], first=[1], rest=[-1, 2])
    model.ir_version = 9
    compared(model, {"x": X}, {"x": X[:1, :3]})
