"""What Pooling computes, on the NumPy kernel, which takes every call."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pool_cases import LAYOUTS, assert_pooled, drawn_calls, laid_out, noise, with_non_finite

import opreg
import opreg.testing
from opreg.testing import reference

ROW = [[[-1.0, -5.0, -3.0, -7.0, -2.0]]]
AVG, FULL = {"pool_type": "avg"}, {"pooling_convention": "full"}


def pool(data, **params):
    return opreg.nd.Pooling(data, backend="numpy", **params)


@pytest.mark.parametrize("compute", [pool, reference.pooling])
@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"kernel": 2}, [-1, -3, -3, -2]),
        ({"kernel": 2, "stride": 2, "pad": 1}, [-1, -3, -2]),
        ({"kernel": 2, "dilate": 2, "pool_type": "sum"}, [-4, -12, -5]),
        ({"kernel": 2, "stride": 2, "pad": 1, **AVG}, [-0.5, -4, -4.5]),
        ({"kernel": 2, "stride": 2, "pad": 1, "count_include_pad": False, **AVG}, [-1, -4, -4.5]),
        ({"kernel": 2, "stride": 2, "pad": "same_upper", **AVG}, [-3, -5, -1]),
        ({"kernel": 2, "pad": ((-1, -1),)}, [-3, -3]),
        ({"kernel": 2, "stride": 2, **FULL, **AVG}, [-3, -5, -2]),
        # The last window has an element, a pad, and two taps past the padding.
        ({"kernel": 4, "stride": 5, "pad": 1, **FULL, **AVG}, [-2.25, -1]),
        # The last window has no data.
        ({"kernel": 1, "stride": 3, **FULL}, [-1, -7, -np.inf]),
        ({"kernel": 1, "stride": 3, **FULL, **AVG}, [-1, -7, np.nan]),
        ({"kernel": 1, "stride": 3, "pool_type": "sum", **FULL}, [-1, -7, 0]),
        ({"kernel": (9, 9), "pad": 9, "global_pool": True, **FULL, **AVG}, [-3.6]),
    ],
)
def test_values_worked_out_by_hand(compute, params, expected):
    assert_array_equal(compute(ROW, **params), [[expected]])


def test_drawn_calls_match_the_reference():
    for shape, params in drawn_calls(200):
        for data in (noise(shape), with_non_finite(noise(shape, "float32"))):
            assert_pooled(pool(data, **params), data, params)


def test_the_kernel_conforms_for_pooling_and_its_derivatives():
    opreg.testing.check("numpy.pool", cases=12)


def test_the_attributes_that_gluon_writes_are_taken():
    data = noise((1, 2, 6, 7))
    attributes = {
        "global_pool": "False",
        "kernel": "(3, 3)",
        "layout": "NCHW",
        "pad": "(1, 0)",
        "pool_type": "avg",
        "pooling_convention": "full",
        "stride": "(2, 2)",
        "count_include_pad": "None",
        "cudnn_off": "False",
        "p_value": "None",
    }
    params = {"kernel": 3, "stride": 2, "pad": (1, 0), **FULL, **AVG}
    assert_pooled(pool(data, **attributes), data, params)


@pytest.mark.parametrize(
    ("dtype", "of_each_type"),
    [
        ("bool", ("bool", "float64", "int64")),
        ("int8", ("int8", "float64", "int64")),
        ("uint8", ("uint8", "float64", "int64")),
        ("float16", ("float16",) * 3),
        (ml_dtypes.bfloat16, (ml_dtypes.bfloat16,) * 3),
    ],
)
def test_each_dtype_has_its_result(dtype, of_each_type):
    data = np.array([[[100, 120, 0, 126, 2]]]).astype(dtype)
    for pool_type, result in zip(("max", "avg", "sum"), of_each_type, strict=True):
        params = {"kernel": 2, "pad": 1, "pool_type": pool_type}
        expected = reference.pooling(data, **params).astype(result)
        assert_array_equal(pool(data, **params), expected, strict=True)


def test_large_integers_stay_exact():
    data = np.array([[[2**62, 2**62 + 1, -(2**63)]]])
    assert pool(data, kernel=2, pad=1).tolist() == [[[2**62, 2**62 + 1, 2**62 + 1, -(2**63)]]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_long_average_is_accurate(dtype, layout):
    data = np.full(laid_out((1, 2, 200_000), layout), 1.1, dtype)
    assert_allclose(pool(data, global_pool=True, layout=layout, **AVG), data.flat[0], rtol=1e-6)


def test_a_huge_window_costs_no_more_than_its_data():
    params = {"kernel": 10**12, "stride": 10**12, "pad": 10**12 - 2}
    assert opreg.nd.Pooling(ROW, **params).tolist() == [[[-1, -2]]]


def test_a_narrow_kernel_gets_only_what_it_names_and_serves_both_layouts():
    def create_op(problem):
        return lambda data: data.max((2, 3), keepdims=True)

    class Plugin:
        @opreg.hookimpl
        def opreg_kernels(self):
            requires = [opreg.when.global_pool(True)]
            return [opreg.Kernel("mine.whole", "Pooling", create_op, requires=requires)]

    data, params = noise((2, 3, 4, 5)), {"global_pool": True, "layout": "channels_last"}
    opreg.register(Plugin)
    try:
        assert_pooled(opreg.nd.Pooling(data, backend="mine", **params), data, params)
        with pytest.raises(opreg.NoKernelError, match="does not name pool_type sum"):
            opreg.nd.Pooling(data, backend="mine", global_pool=True, pool_type="sum")
    finally:
        opreg.unregister(Plugin)
