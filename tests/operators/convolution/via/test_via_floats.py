"""Integers run on the floating-point kernels, and stay exact however large they are."""

import numpy as np
import pytest
from conv_cases import BACKWARD_DATA, BACKWARD_WEIGHT, Case, as_operator, temporary_bytes

import opreg

OPERATORS = ("Convolution", "GroupConvolution", "Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT)


def integers(shape, dtype, bits=None, seed=0):
    info = np.iinfo(dtype)
    low, high = (info.min, info.max) if bits is None else (-(2**bits), 2**bits)
    return np.random.default_rng(seed).integers(low, high, shape, dtype, endpoint=True)


def case_of(operator, first, second, **params):
    """Make a case whose two factors are drawn by these functions of a shape."""
    x, w = np.zeros((2, 4, 9, 8), np.int8), np.zeros((6, 2, 3, 3), np.int8)
    params |= {"num_group": 2, "pad": 1, "stride": (2, 1)}
    case = as_operator(Case([x, w, integers(6, np.int8)], params), operator)
    a, b, *bias = case.arrays
    return case._replace(arrays=[first(a.shape), second(b.shape), *bias])


def assert_exact(case):
    wide = [array.astype(np.int64) for array in case.arrays]
    expected = case._replace(arrays=wide).expected()
    result = opreg.invoke(case.operator, *case.arrays, backend="via.floats", **case.params)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("operator", [*OPERATORS, "Adder"])
@pytest.mark.parametrize(
    "dtypes", ["uint8 int8", "int16 int16", "int32 uint32", "int64 int8", "uint64 int64"]
)
def test_the_whole_range_of_a_dtype_is_exact_and_wraps_around(operator, dtypes):
    first, second = (lambda shape, d=d: integers(shape, d) for d in dtypes.split())
    assert_exact(case_of(operator, first, second))


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("limit", [24, 53])
def test_equal_signs_are_exact_on_both_sides_of_a_floats_limit(operator, limit):
    for bits in range(limit - 10, limit - 1):
        first, second = (lambda shape, v=v: np.full(shape, v) for v in (2**bits - 1, 3))
        assert_exact(case_of(operator, first, second))


def test_what_folds_back_from_the_padding_counts_towards_the_bound():
    params = {"data_shape": (1, 1, 2), "pad": 40, "pad_mode": "replicate"}
    arrays = [np.full((1, 1, 82), 2**20 + 1), np.ones((1, 1, 1), np.int8)]
    assert_exact(Case(arrays, params, BACKWARD_DATA))


@pytest.mark.parametrize("large", ["bias", "residual"])
def test_a_large_addend_counts_towards_the_bound(large):
    x, w = integers((1, 2, 9), np.int8), integers((3, 2, 3), np.int8)
    addend = integers({"bias": 3, "residual": (1, 3, 7)}[large], np.int64, 60)
    expected = Case([x, w], {}).expected() + (addend[:, None] if large == "bias" else addend)
    result = opreg.nd.Convolution(x, w, **{large: addend}, activation="relu", backend="via")
    np.testing.assert_array_equal(result, np.maximum(expected, 0))


@pytest.mark.parametrize("workspace", [0, 64])
def test_a_bound_weight_serves_data_of_any_magnitude(workspace):
    w, b = integers((4, 3, 3, 3), np.int16), integers(4, np.int16)
    conv = opreg.bind("Convolution", weight=w, bias=b, pad=1, workspace=workspace)
    for size, bits in [(40, 1), (40, 20), (40, 62), (41, 62), (41, 1), (40, 20)]:
        x = integers((2, 3, size, 40), np.int64, bits)
        with opreg.trace() as trace:
            result = conv(x)
        assert [call.kernel for call in trace] == ["via.floats"]
        np.testing.assert_array_equal(result, Case([x, w, b], {"pad": 1}).expected())


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
def test_no_whole_copy_is_made_beyond_the_workspace(dtype):
    x, w = integers((1, 1, 700, 700), dtype), integers((1, 1, 3, 3), dtype)
    result, held = temporary_bytes(x, w, workspace=1)
    assert held <= 2**20
    np.testing.assert_array_equal(result, Case([x, w], {}).expected())
