import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opreg
import opreg.testing
from opreg.testing import reference

KINDS = ("sum", "mean", "max", "min", "prod", "sum_abs", "sum_square", "norm")
ONES = np.ones((4, 3, 2), np.float32)
on_each_backend = pytest.mark.parametrize("backend", ["numpy", "numba"])
in_both_orders = pytest.mark.parametrize("inner", [1, 3])


@pytest.mark.parametrize("operator", ["Reduce", "Softmax", "LayerNorm", "Normalize"])
def test_numpy_conforms(operator):
    opreg.testing.check("numpy", operator=operator, cases=12)


@on_each_backend
@in_both_orders
def test_a_long_sum_is_accurate(backend, inner):
    data = np.full((1, 10**6, inner), 1.1, np.float32)
    found = opreg.invoke("Reduce", data, kind="mean", axis=1, backend=backend)
    assert_allclose(found, np.float32(1.1), rtol=3e-7)


@on_each_backend
@in_both_orders
@pytest.mark.parametrize("length", [5, 5000])
def test_an_offset_or_an_outlier_costs_no_digits(backend, inner, length):
    data = np.random.default_rng(0).standard_normal((3, length, inner)).astype(np.float32)
    data[0] += 1e6
    data[1, : length // 8 + 1] += 1e4
    data[2] = 12345.678
    wide = data.astype(float)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert_allclose(opreg.invoke("LayerNorm", data, axis=1, backend=backend), expected, atol=5e-6)


def far_lines(dtype, length, inner):
    """Return noise, and powers of two that take its lines to both ends of the dtype's range."""
    noise = np.random.default_rng(0).uniform(0.25, 1, (4, length, inner)).astype(dtype)
    most = np.finfo(dtype).maxexp - 1
    return noise, np.ldexp(1.0, [most, 0, most * 2 // 3, -most * 3 // 4]).astype(dtype)[
        :, None, None
    ]


@on_each_backend
@in_both_orders
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [3, 700])
def test_no_total_leaves_the_range_on_the_way(backend, inner, dtype, length):
    noise, sizes = far_lines(dtype, length, inner)
    wide, tolerance = noise.astype(float), 20 * np.finfo(dtype).eps

    def run(operator, data, **params):
        return opreg.invoke(operator, data, axis=1, backend=backend, **params)

    means = run("Reduce", noise * sizes, kind="mean", keepdims=True)
    assert_allclose(means / sizes, wide.mean(1)[:, None], tolerance)
    norms = run("Reduce", noise * sizes / 32, kind="norm", keepdims=True) / sizes * 32
    assert_allclose(norms, np.linalg.norm(wide, axis=1)[:, None], tolerance)
    expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    assert_allclose(run("Normalize", noise * sizes, eps=0), expected, atol=tolerance)


@on_each_backend
@in_both_orders
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_line_of_one_fill_value_is_normalised_to_zero(backend, inner, dtype):
    fills = np.array([1e10 / 3, 1e20, np.finfo(dtype).min], dtype)[:, None, None]
    assert not opreg.invoke(
        "Normalize", np.tile(fills, (1, 700, inner)), axis=1, backend=backend
    ).any()


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("kind", KINDS)
def test_integers_are_exact_or_saturate(kind, dtype):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    for low, high in (limits.min, limits.max), (max(limits.min, -9), 9):
        data = random.integers(low, high, (20, 3, 2), dtype, endpoint=True)
        expected = reference.reduce(data, kind=kind, axis=1)
        assert_array_equal(opreg.invoke("Reduce", data, kind=kind, axis=1), expected, strict=True)


@on_each_backend
@in_both_orders
@pytest.mark.parametrize("length", [4, 37])
def test_a_masked_score_gets_no_weight(backend, inner, length):
    data = np.full((2, length, inner), -np.inf, np.float32)
    data[0, 0], data[0, 1:3] = np.finfo(np.float32).min, 1e30
    found = opreg.invoke("Softmax", data, axis=1, backend=backend)
    assert_array_equal(found[0], (data[0] > 0) / 2)
    assert np.isnan(found[1]).all()


@on_each_backend
def test_the_log_of_a_near_certainty_keeps_its_digits(backend):
    data = np.float32([0, -30, -30])
    found = opreg.invoke("Softmax", data, log=True, backend=backend)
    assert_allclose(found, [-2 * np.exp(-30), -30, -30], rtol=1e-6)


@pytest.mark.parametrize(
    ("operator", "inputs", "params", "message"),
    [
        ("Reduce", [ONES], {"axis": (0, -3)}, "names an axis twice"),
        ("Reduce", [ONES[:, :0]], {"kind": "max"}, "an empty axis has no max"),
        ("Reduce", [ONES.astype(complex)], {"kind": "mean"}, "must be one of float16"),
        ("Softmax", [ONES.astype(int)], {}, "must be one of float16"),
        ("Softmax", [ONES], {"axis": 3}, r"axis 3 is out of range for data of shape \(4, 3, 2\)"),
        ("Softmax", [1.0], {}, "axis -1 is out of range"),
        ("LayerNorm", [ONES, ONES[0, :, 0]], {}, r"gamma needs .* axis -1 of data \(4, 3, 2\)"),
        ("LayerNorm", [ONES, None, ONES[0]], {}, r"beta needs .* has shape \(3, 2\)"),
        ("LayerNorm", [ONES, [1j, 2]], {}, "gamma has dtype complex128"),
        ("LayerNorm", [ONES], {"eps": -1}, "eps must be at least 0"),
        ("Normalize", [ONES, ONES[:3]], {}, "does not broadcast to data"),
        ("Normalize", [ONES, None, ONES[None]], {}, "does not broadcast to data"),
    ],
)
def test_a_bad_call_is_refused(operator, inputs, params, message):
    with pytest.raises(opreg.OpregError, match=message):
        opreg.invoke(operator, *inputs, **params)


def test_unknown_sizes_are_inferred():
    problem = opreg.infer("LayerNorm", (None, None, 5), beta=(7,), gamma=(None,), axis=1)
    assert problem.output.shape == (None, 7, 5)
    assert (problem.inputs["gamma"].shape, problem.params.axis) == ((7,), -2)
    with pytest.raises(opreg.ShapeError, match=r"along gamma \(7,\)"):
        opreg.infer("LayerNorm", opreg.TensorSpec(None), (7,), (8,))
    assert opreg.infer("Softmax", opreg.TensorSpec(None), axis=3).output.shape is None
    assert opreg.infer("Reduce", (None, 3, None), axis=(-1, 1)).output.shape == (None,)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), (2, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("shape", [(4, 3, 2), (4, 0, 2), (1, 3, 1)])
def test_reduce_takes_axes_as_numpy_does(axis, keepdims, shape):
    data = np.random.default_rng(0).integers(1, 4, shape).astype("f")
    for kind in ("sum", "prod"):
        expected = getattr(np, kind)(data, axis, keepdims=keepdims)
        found = opreg.nd.Reduce(data, kind=kind, axis=axis, keepdims=keepdims)
        assert_allclose(found, expected, 1e-6, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_widely(dtype):
    pytest.importorskip("ml_dtypes")
    data = np.tile([-256, 256], 2**15).astype(dtype)
    assert_array_equal(opreg.nd.LayerNorm(data), data / data[1], strict=True)
    assert_array_equal(opreg.nd.Softmax(data).astype("f"), (data > 0) * 2.0**-15)


CALLS = [
    ("Softmax", [(3, 4, 5)], {"axis": 1}),
    ("Softmax", [(3, 4)], {"log": True}),
    ("LayerNorm", [(3, 4, 5), (4,), (4,)], {"axis": 1}),
    ("LayerNorm", [(4, 4), None, (4,)], {"axis": 0}),
    ("Normalize", [(3, 4, 5), (4, 1), (3, 1, 5)], {"axis": (0, 2)}),
    ("Normalize", [(3, 4), (4,)], {"center": False}),
]


def drawn(shapes):
    random = np.random.default_rng(0)
    return [shape and random.standard_normal(shape) for shape in shapes]


@pytest.mark.parametrize(
    ("operator", "shapes", "params"),
    [
        *CALLS,
        ("Reduce", [(3, 4, 5)], {"axis": 1}),
        ("Reduce", [(3, 4, 5)], {"axis": (0, 2), "keepdims": True}),
        ("Reduce", [(3, 4)], {"kind": "max"}),
    ],
)
def test_dask_splits_the_other_axes(operator, shapes, params):
    da = pytest.importorskip("dask.array")
    arrays = drawn(shapes)
    lazy = [each if each is None else da.from_array(each, chunks=2) for each in arrays]
    result, expected = (opreg.invoke(operator, *each, **params) for each in (lazy, arrays))
    assert result.npartitions > 1 or not result.shape
    assert_allclose(result.compute(), expected, 1e-12, strict=True)
    if operator != "Reduce":
        found, wanted = (opreg.backward(operator, x[0], *x, **params) for x in (lazy, arrays))
        for name, gradient in wanted.items():
            assert_allclose(found[name].compute(), gradient, atol=1e-12, strict=True)


@pytest.mark.parametrize(("operator", "shapes", "params"), CALLS)
def test_autograd_differentiates_twice(operator, shapes, params):
    util = pytest.importorskip("autograd.test_util")
    arrays = drawn(shapes)

    def call(given):
        rest = iter(given)
        return opreg.invoke(operator, *(shape and next(rest) for shape in shapes), **params)

    util.check_grads(call, order=2)([each for each in arrays if each is not None])


@pytest.mark.parametrize("size", [1e-3, 1, 1e25])
def test_a_norms_gradients_hold_at_any_size(size):
    random = np.random.default_rng(0)
    grad, data = random.normal(size=(2, 3, 40)).astype(np.float32)
    data, gamma = (data + 100) * np.float32(size), random.normal(size=40).astype(np.float32)
    got = opreg.backward("LayerNorm", grad, data, gamma)

    wide, scaled = data.astype(np.float64), grad * gamma.astype(np.float64)
    divisor = np.sqrt(wide.var(-1, keepdims=True) + 1e-5)
    normalized = (wide - wide.mean(-1, keepdims=True)) / divisor
    along = normalized * (scaled * normalized).mean(-1, keepdims=True)
    expected = (scaled - scaled.mean(-1, keepdims=True) - along) / divisor
    assert abs(got["data"] - expected).max() < 1e-5 * abs(expected).max()
    assert abs(got["gamma"] - (grad * normalized).sum(0)).max() < 1e-5
