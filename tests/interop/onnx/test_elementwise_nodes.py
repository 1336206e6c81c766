import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_models import floats
from onnx_sessions import build, checked, operators

import opreg
from opreg.interop.onnx import Session
from opreg.interop.onnx._lowering.elementwise.formulas import FORMULAS

X, Y = floats(2, 3, 4, 5), floats(3, 1, 5)
MASK = floats(2, 1, 4, 5) > 0
TESTED_APART = {"BatchNormalization", "Cast", "DequantizeLinear", "QuantizeLinear"}


def feeds_for(op_type, dtype):
    x, y = X.astype(dtype), Y.astype(dtype)
    y[0] = x[0, 0, 0]
    if op_type in ("And", "Or", "Xor", "Not"):
        x, y = x > 0, y > 0
    if op_type == "Where":
        return {"a": MASK, "b": x, "c": y}
    arity = onnx.defs.get_schema(op_type).min_input + (op_type in ("Max", "Min", "Sum"))
    return dict(zip("ab"[:arity], (x, y), strict=False))


@pytest.mark.parametrize("op_type", sorted(FORMULAS.keys() - TESTED_APART))
@pytest.mark.judged_by("onnx", "1.22")
def test_each_node_alone(op_type):
    for dtype, tolerance in (("float32", 3e-6), ("float16", 3e-3)):
        feeds = feeds_for(op_type, dtype)
        checked(build(f"y = {op_type}({', '.join(feeds)})", feeds), feeds, tolerance)


@pytest.mark.parametrize(
    ("lines", "opset"),
    [
        ("y = Elu<alpha = 0.3>(x)", 6),
        ("y = Selu<alpha = 2.0, gamma = 3.0>(x)", 6),
        ("y = Celu<alpha = 2.0>(x)", 12),
        ("y = Celu<alpha = -2.0>(x)", 12),
        ("y = HardSigmoid<alpha = 0.7, beta = 0.1>(x)", 6),
        ("y = ThresholdedRelu<alpha = 0.2>(x)", 10),
        ("y = Shrink<bias = 0.1, lambd = 0.7>(x)", 9),
        ("y = Swish<alpha = 1.7>(x)", 24),
        ('y = Gelu<approximate = "tanh">(x)', 20),
        ("y = Clip<min = -0.5, max = 0.25>(x)", 6),
        ("y = Clip(x, half)", 11),
        ('y = Clip(x, "", half)', 11),
        ("y = Clip(x, two, half)", 13),
        ("y = Mean(x, x, half)", 13),
        ("y = Pow(half, x)", 13),
        ("y = Pow(x, three)", 13),
        ("y = CastLike(x, three)", 19),
        *(
            (f"p = Constant<value_float = {p}>(); y = Pow(x, p)", 13)
            for p in (-1.0, -0.5, 1.5, 4.0)
        ),
    ],
)
def test_attributes_and_constants(lines, opset):
    constants = {"half": np.float32(0.5), "two": np.float32(2), "three": np.int64(3)}
    checked(build(lines, {"x": X}, opset=opset, **constants), {"x": X})


@pytest.mark.parametrize(
    ("lines", "compute"),
    [
        ("y = Sub<broadcast = 1, axis = 1>(x, c)", lambda c: X - c),
        ("y = PRelu(x, c)", lambda c: np.where(X < 0, X * c, X)),
    ],
)
def test_the_broadcasts_of_opset_6(lines, compute):
    channels = floats(3)
    [y] = Session(build(lines, {"x": X}, opset=6, c=channels)).run(None, {"x": X})
    np.testing.assert_array_equal(y, compute(channels[:, None, None]))


@pytest.mark.parametrize(
    ("lines", "act_type"),
    [
        ("y = Clip(x, zero, six)", "relu6"),
        ("y = LeakyRelu<alpha = 0.25>(x)", "leaky_relu"),
        ("y = Softplus(x)", "softrelu"),
        ("y = HardSigmoid<alpha = 0.16666667>(x)", "hardsigmoid"),
    ],
)
def test_a_lone_activation_calls_the_public_operator(lines, act_type):
    [problem] = checked(build(lines, {"x": X}, zero=np.float32(0), six=np.float32(6)), {"x": X})
    assert (problem.operator, problem.params.act_type) == ("Activation", act_type)


@pytest.mark.judged_by("onnx", "1.22")
def test_a_value_with_several_readers_stays_in_one_pass_at_any_size():
    model = build("a = Mul(x, s); b = Erf(a); c = Sin(a); y = Sub(b, c)", {"x": X, "s": Y})
    for x, s in ((X, Y), (floats(1, 7, 9, 33), floats(7, 1, 1)), (X[:0], Y)):
        assert operators(checked(model, {"x": x, "s": s})) == ["Elementwise"] * bool(x.size)


def test_a_value_that_is_an_output_or_read_outside_is_computed_once():
    lines = "a = Neg(x); b = Exp(a); t = Transpose(b); u = Transpose(t); c = Abs(b); y = Add(c, u)"
    programs = [p.params.program for p in checked(build(lines, {"x": X}, "y a"), {"x": X})]
    assert programs == ["v0 = neg(x0)", "v0 = exp(x0)", "v0 = abs(x0); v1 = add(v0, x1)"]


@pytest.mark.parametrize("spread", ["Identity(s)", "Expand(s, size)"])
def test_a_small_part_is_not_computed_for_each_element(spread):
    feeds = {"x": X, "s": floats(3, 1, 1)}
    lines = f"e = {spread}; a = Exp(e); b = Sqrt(a); c = Div(x, b); y = Add(c, a)"
    problems = checked(build(lines, feeds, size=X.shape), feeds)
    [large] = [problem for problem in problems if np.prod(problem.output.shape) > 3]
    assert large.params.program == "v0 = div(x0, x1); v1 = add(v0, x2)"


def test_the_memory_order_is_kept():
    feeds = {"x": X, "s": floats(5, 1, 1)}
    lines = "a = Transpose<perm = [0, 3, 1, 2]>(x); b = Mul(s, a); c = Cos(b); "
    lines += "y = Transpose<perm = [0, 2, 3, 1]>(c)"
    assert operators(checked(build(lines, feeds), feeds)) == ["Elementwise"]


def test_masks_and_casts():
    feeds = {"x": X, "m": MASK, "n": np.arange(5)}
    lines = f"""a = Greater(x, zero); b = And(a, m); c = Where(b, x, low); d = Exp(c);
        e = Cast<to = {TensorProto.FLOAT}>(n); f = Cast<to = {TensorProto.FLOAT}>(a);
        y = Sum(d, e, f)"""
    model = build(lines, feeds, zero=np.float32(0), low=np.float32(-np.inf))
    assert sorted(operators(checked(model, feeds))) == ["Cast", "Elementwise"]


def test_a_cast_inside_a_chain_rounds():
    lines = f"""a = Neg(x); b = Cast<to = {TensorProto.FLOAT16}>(a);
        c = Cast<to = {TensorProto.FLOAT}>(b); y = Add(c, x)"""
    checked(build(lines, {"x": X}), {"x": X}, tolerance=0)


def test_a_chain_may_outgrow_a_program():
    feeds = {f"x{index}": floats(2, 3) * index for index in range(20)}
    lines = [f"v0 = Sum({', '.join(feeds)})", *(f"v{n + 1} = Neg(v{n})" for n in range(300))]
    assert len(checked(build(";".join(lines), feeds, "v300"), feeds, tolerance=0)) <= 5


def test_arithmetic_on_sizes_costs_no_step():
    lines = f"""s = Shape(x); a = Cast<to = {TensorProto.FLOAT}>(s); b = Mul(a, half); c = Ceil(b);
        d = Cast<to = {TensorProto.INT64}>(c); y = Slice(x, d, s)"""
    problems = checked(build(lines, {"x": X}, half=np.float32(0.5)), {"x": X})
    assert operators(problems) == ["Assemble"]


def test_shapes_that_do_not_broadcast_name_their_node():
    feeds = {"x": X, "s": floats(7)}
    with pytest.raises(opreg.ShapeError, match=r"Add node 'y': the shapes .* and \(7,\) do not"):
        Session(build("a = Neg(x); y = Add(a, s)", feeds)).run(None, feeds)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    random = np.random.default_rng(seed)
    shapes = [np.where(random.random(3) < 0.7, 6, 1)[random.integers(3) :] for _ in range(11)]
    feeds = {f"x{n}": floats(*shape, dtype="float64") * n / 9 for n, shape in enumerate(shapes)}
    arities = {
        "Add": 2,
        "Sub": 2,
        "Mul": 2,
        "Max": 3,
        "Sum": 3,
        "Sin": 1,
        "Tanh": 1,
        "Transpose": 1,
    }
    names, lines = list(feeds), []
    for index in range(30):
        op_type = random.choice(list(arities))
        lines.append(f"v{index} = {op_type}({', '.join(random.choice(names, arities[op_type]))})")
        names += [f"v{index}"] * (1 + index // 8)
    outputs = {"v29", *(f"v{index}" for index in random.integers(30, size=2))}
    with opreg.config(backend="numpy" if seed else "numba"):
        checked(build(";".join(lines), feeds, " ".join(sorted(outputs))), feeds, tolerance=1e-10)
