import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opreg
import opreg.testing
from opreg._operators.lines import reference

ONES = np.ones((4, 3, 2), np.float32)
on_each_backend = pytest.mark.parametrize("backend", ["numpy", "numba"])
in_both_orders = pytest.mark.parametrize("inner", [1, 3])


@pytest.mark.parametrize("operator", ["Reduce", "Softmax", "Normalize"])
def test_numpy_conforms(operator):
    opreg.testing.check("numpy", operator=operator, cases=12)


@on_each_backend
@in_both_orders
def test_a_long_sum_is_accurate(backend, inner):
    data = np.full((1, 10**6, inner), 1.1, np.float32)
    found = opreg.invoke("Reduce", data, kind="mean", backend=backend)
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
    assert_allclose(opreg.invoke("Normalize", data, backend=backend), expected, atol=5e-6)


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
        return opreg.invoke(operator, data, backend=backend, **params)

    assert_allclose(
        run("Reduce", noise * sizes, kind="mean") / sizes, wide.mean(1)[:, None], tolerance
    )
    norms = run("Reduce", noise * sizes / 32, kind="norm") / sizes * 32
    assert_allclose(norms, np.linalg.norm(wide, axis=1)[:, None], tolerance)
    expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    assert_allclose(run("Normalize", noise * sizes, eps=0), expected, atol=tolerance)


@on_each_backend
@in_both_orders
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_line_of_one_fill_value_is_normalised_to_zero(backend, inner, dtype):
    fills = np.array([1e10 / 3, 1e20, np.finfo(dtype).min], dtype)[:, None, None]
    assert not opreg.invoke("Normalize", np.tile(fills, (1, 700, inner)), backend=backend).any()


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("kind", reference.REDUCTIONS)
def test_integers_are_exact_or_saturate(kind, dtype):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    for low, high in (limits.min, limits.max), (max(limits.min, -9), 9):
        data = random.integers(low, high, (20, 3, 2), dtype, endpoint=True)
        expected = reference.reduce(data, kind=kind)
        assert_array_equal(opreg.invoke("Reduce", data, kind=kind), expected, strict=True)


@on_each_backend
@in_both_orders
@pytest.mark.parametrize("length", [4, 37])
def test_a_masked_score_gets_no_weight(backend, inner, length):
    data = np.full((2, length, inner), -np.inf, np.float32)
    data[0, 0], data[0, 1:3] = np.finfo(np.float32).min, 1e30
    found = opreg.invoke("Softmax", data, backend=backend)
    assert_array_equal(found[0], (data[0] > 0) / 2)
    assert np.isnan(found[1]).all()


@on_each_backend
def test_the_log_of_a_near_certainty_keeps_its_digits(backend):
    data = np.float32([0, -30, -30]).reshape(1, 3, 1)
    found = opreg.invoke("Softmax", data, log=True, backend=backend)
    assert_allclose(found.ravel(), [-2 * np.exp(-30), -30, -30], rtol=1e-6)


@pytest.mark.parametrize(
    ("operator", "inputs", "params", "message"),
    [
        ("Reduce", [ONES[0]], {}, r"the axes \(outer, length, inner\)"),
        ("Reduce", [ONES[:, :0]], {}, "at least one element"),
        ("Reduce", [ONES.astype(complex)], {"kind": "mean"}, "must be one of float16"),
        ("Softmax", [ONES.astype(complex)], {}, "must be one of float16"),
        ("Normalize", [ONES], {"group": 4}, "2 lines do not make groups of 4"),
        ("Normalize", [ONES, ONES[:3, :1]], {}, "an n that divides 4"),
        ("Normalize", [ONES, ONES[:0, :1]], {}, "an n that divides 4"),
        ("Normalize", [ONES, ONES[0, 0]], {}, r"scale must be \(1, 3, 1\)"),
        ("Normalize", [ONES, ONES[:, :1], ONES[:2, :1]], {}, "but shift is"),
    ],
)
def test_a_bad_call_is_refused(operator, inputs, params, message):
    with pytest.raises(opreg.OpregError, match=message):
        opreg.invoke(operator, *inputs, **params)
