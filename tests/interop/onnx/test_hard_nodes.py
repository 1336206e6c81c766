"""Inputs on which ONNX Runtime is no judge, or which a draw would seldom meet."""

import ml_dtypes
import numpy as np
import pytest
from numpy import float16, float32, inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import floats
from onnx_peer import compared, parsed
from onnx_sessions import build

import opreg
from opreg.interop.onnx import Session

pytestmark = pytest.mark.judged_by("onnx", "1.22")
MOST = np.finfo(float32).max
RANDOM = np.random.default_rng(0)


@pytest.fixture(params=["numpy", None], ids=["numpy", "any"])
def run(request):
    """Run some nodes on the feed x and on constants. None may leave the registry."""

    def on_operators(lines, x, opset=23, fed=(), **constants):
        feeds = {"x": x} | {name: constants.pop(name) for name in fed}
        with opreg.config(backend=request.param):
            session = Session(build(lines, feeds, opset=opset, **constants))
        assert all(row.problem for row in session.explain(feeds))
        return session.run(None, feeds)[0]

    return on_operators


def whole(shape, dtype):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    ("lines", "x", "wanted"),
    [
        ("y = ReduceMean(x)", np.broadcast_to(np.int32(2**30), (30, 300)), 2**30),
        ("y = ReduceMean(x)", np.int64([2**62 + 1, 2**62 + 5]), 2**62 + 3),
        ("y = ReduceMean(x)", np.int32([-1, -2]), -1),
        ("y = ReduceL2(x)", np.uint32([300_000, 400_000]), 500_000),
        ("y = ReduceSum(x, ends)", np.int32([[[2**30] * 3] * 2, [[-(2**30)] * 3] * 2]), [0, 0]),
        ("y = ReduceMean(x)", np.full(5000, 60_000, float16), 60_000),
        ("y = ReduceMean(x)", np.full(5000, -MOST), -MOST),
        ("y = ReduceProd(x)", float16([1024, 1 / 1024] * 500), 1),
        ("y = ReduceL2(x)", float32([3, 4]) * 2**100, 5 * 2.0**100),
        ("y = ReduceL2(x)", float32([3, 4]) / 2**100, 5 / 2**100),
        ("y = ReduceL2(x)", np.array([3 * 2.0**90, 2.0**92], ml_dtypes.bfloat16), 5 * 2.0**90),
        ("y = LpNormalization(x)", float32([3, 4]) * 2**100, float32([0.6, 0.8])),
        ("y = GlobalLpPool(x)", float32([[[3, 4]]]) * 2**100, 5 * 2.0**100),
        ("y = LpPool<kernel_shape = [2]>(x)", float16([[[3000, 4000]]]), 5000),
        ("y = GlobalAveragePool(x)", np.full((1, 1, 5000), 100, float16), 100),
        ("y = Softmax(x)", np.zeros(2**17, float16), [2**-17] * 2**17),
        ("y = Mean(x, x, x, x, x, x, x, x, x, x)", float16([60_000]), 60_000),
        ("y = ReduceMax(x)", float32([1, nan, 2]), nan),
        ("y = Clip(x)", float32([inf, -inf]), [MOST, -MOST]),
        ("y = Pow(x, half)", float32([-inf, 4]), [inf, 2]),
        ("a = Pow(x, half); y = Reciprocal(a)", float32([-0.0]), inf),
        ("a = Sign(x); y = Reciprocal(a)", float32([-0.0]), inf),
        ("a = Sin(x); y = Reciprocal(a)", np.float64([-0.0]), -inf),
        ("y = Pow(x, odd)", float16([-1, -1]), [-1, 1]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_result_that_fits_is_exact(run, lines, x, wanted):
    y = run(lines, x, ends=[0, 2], half=float32(0.5), odd=[2049, 2050])
    assert_array_equal(y.ravel(), np.array(wanted, x.dtype).ravel(), strict=True)


def test_a_shift_that_rounds_is_not_folded_into_a_layer():
    text = "(float[1,4,6] x) => (float[] y) { a = Conv(x, w)  b = Add(a, k)  y = Sub(b, k) }"
    compared(parsed(text, w=floats(4, 4, 1), k=np.float32(1.5 * 2**23)), {"x": floats(1, 4, 6)})


def test_a_mean_over_axes_that_lie_apart_is_exact(run):
    x = RANDOM.integers(0, 99, (7, 200, 3)).astype(float32)
    x[0, :, 0] += 21 * 50 - x.sum((0, 2))
    assert (run("y = ReduceMean(x, ends)", x, ends=[0, 2]) == 50).all()


@pytest.mark.parametrize("dtype", [float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "lines",
    [
        "y = LayerNormalization(x, one)",
        "y = InstanceNormalization(x, one, zero)",
        "y = GroupNormalization<num_groups = 1>(x, one, zero)",
        "y = RMSNormalization(x, one)",
        "y = MeanVarianceNormalization<axes = [2]>(x)",
    ],
)
def test_no_square_overflows_in_a_normalisation(run, lines, dtype):
    signs = np.array([[[1, -1] * 20]], dtype)
    y = run(lines, signs * dtype(1e30), one=np.ones(1, dtype), zero=np.zeros(1, dtype))
    assert_allclose(y.astype(float), signs.astype(float), 1e-6)


@pytest.mark.parametrize(
    ("lines", "shape", "wanted"),
    [
        ("y = Gemm<transB = 1>(x, w)", (0, 3), np.zeros((0, 2))),
        ("t = Transpose(x); y = Gemm(x, t, two)", (2, 0), np.ones((2, 2))),
        ("y = InstanceNormalization(x, two, two)", (1, 2, 0), np.zeros((1, 2, 0))),
        ('y = Einsum<equation = "ij,kj,l">(x, x, two)', (2, 0), np.zeros((2, 2, 2))),
        ("y = Attention(x, x, x)", (0, 2, 3, 4), np.zeros((0, 2, 3, 4))),
        ("y = Softmax(x)", (2, 0), np.zeros((2, 0))),
        ("y = ReduceLogSumExp(x)", (2, 0), [[-inf]]),
        ("y = Squeeze(x, none)", (1, 2, 1), np.ones(2)),
    ],
)
def test_empty_data_and_empty_lists(run, lines, shape, wanted):
    constants = {"w": floats(2, 3), "two": np.ones(2, float32), "none": np.int64([])}
    assert_array_equal(
        run(lines, np.ones(shape, float32), **constants), float32(wanted), strict=True
    )


@pytest.mark.parametrize("fed", [(), ("b", "az", "bz")])
@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 4), (4, 4), (4,), (4,)],
        [(2, 3, 300), (2, 300, 5), (2, 3, 1), (2, 1, 5)],
        [(2, 3, 70), (70, 9), (), (9,)],
        [(3, 0), (0, 2), (), ()],
    ],
    ids=str,
)
def test_products_of_bytes_are_exact_with_any_zero_points(run, shapes, fed):
    a, b, az, bz = map(whole, shapes, ["uint8", "int8"] * 2)
    by_row = az[:, None] if az.ndim == 1 else az
    sums = (a.astype(np.int32) - by_row) @ (b.astype(np.int32) - bz)
    given = {"b": b, "az": az, "bz": bz, "fed": fed}
    assert_array_equal(run("y = MatMulInteger(x, b, az, bz)", a, **given), sums, strict=True)
    sa, sb = (np.asarray(2.0 ** RANDOM.integers(-2, 2, z.shape), float32) for z in (az, bz))
    lines = "y = QLinearMatMul(x, sa, az, b, sb, bz, s, z)"
    y = run(lines, a, sa=sa, sb=sb, s=float32(512), z=np.int8(3), **given)
    wanted = np.rint(sums * sa.reshape(by_row.shape) * sb / 512) + 3
    assert_array_equal(y, wanted.clip(-128, 127).astype(np.int8), strict=True)


def test_a_fed_weight_of_bytes_may_have_a_zero_point_for_each_filter(run):
    x, w, zero = whole((1, 40, 5), "uint8"), whole((9, 40, 1), "int8"), whole(9, "int8")
    y = run('y = ConvInteger(x, w, "", zero)', x, w=w, zero=zero, fed=("w", "zero"))
    assert_array_equal(y, (w[..., 0].astype(np.int32) - zero[:, None]) @ x, strict=True)


@pytest.mark.parametrize("dtype", [float16, ml_dtypes.bfloat16])
def test_a_jump_sees_each_step_rounded_to_16_bits(run, dtype):
    x, c = np.arange(-250, 250).astype(dtype), dtype(0.1)
    y = run("a = Mul(x, c); b = Add(a, x); y = Floor(b)", x, c=c)
    assert_array_equal(y, np.floor(x * c + x), strict=True)
    assert_array_equal(run("a = Mul(x, c); y = Equal(a, one)", x, c=c, one=dtype(1)), x == 10)


@pytest.mark.parametrize(
    ("lines", "compute"),
    [
        ("a = Div(t, d); y = Max(t, a)", lambda t: np.maximum(t, t / 41)),
        ("a = Add(t, big); b = Sub(a, big); y = Relu(b)", lambda t: np.maximum(np.rint(t), 0)),
    ],
)
def test_an_activation_is_not_fused_if_that_changes_an_exact_result(run, lines, compute):
    x = np.arange(-200, 200, dtype=float32).reshape(1, 1, -1) * 41 / 4
    constants = {"w": float32([[[1]]]), "d": float32(41), "big": float32(1.5 * 2**23)}
    assert_array_equal(run(f"t = Conv(x, w); {lines}", x, fed=["w"], **constants), compute(x))


def test_an_infinity_saturates_in_16_bits():
    x = float32([inf, -inf, 1e30])
    model = build("y = QuantizeLinear(x, s, z)", {"x": x}, opset=21, s=float32(1), z=np.int16(0))
    assert Session(model).run(None, {"x": x})[0].tolist() == [32767, -32768, 32767]


def test_a_factor_of_gemm_is_applied_before_rounding_to_float16():
    x = np.full((1, 64), 256, float16)
    model = build("y = Gemm<alpha = 0.00390625, transB = 1>(x, x)", {"x": x}, opset=13)
    assert Session(model).run(None, {"x": x})[0].item() == 2**14
