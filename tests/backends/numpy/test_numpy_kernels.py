"""Which NumPy kernel is chosen, and the memory that it takes."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    Case,
    as_operator,
    assert_case,
    channels_last,
    random_arrays,
    temporary_bytes,
)

import opreg

SUMS_OF_PRODUCTS = ("Convolution", "Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT)


@pytest.mark.parametrize("operator", SUMS_OF_PRODUCTS)
@pytest.mark.parametrize(
    ("weight", "params", "chosen"),
    [
        ((32, 3, 3, 1), {"groups": 32, "layout": "NHWC"}, "numpy.depthwise"),
        ((32, 3, 3, 32), {"layout": "NHWC"}, "numpy.im2col"),
        ((32, 1, 3, 3), {"groups": 32}, "numpy.im2col"),
    ],
)
def test_the_depthwise_path_is_kept_for_channels_last(weight, params, chosen, operator):
    case = as_operator(Case(random_arrays((1, 32, 32, 32), weight), params), operator)
    assert opreg.explain(operator, *case.arrays, backend="numpy", **case.params).chosen == chosen


def test_a_pointwise_kernel_reads_the_data_in_place():
    x, w = random_arrays((1, 256, 32, 32), (2, 256, 1, 1))
    assert temporary_bytes(x, w, backend="numpy")[1] < x.nbytes / 10
    arrays = map(channels_last, (x, w))
    assert temporary_bytes(*arrays, layout="NHWC", backend="numpy")[1] < x.nbytes / 10


@pytest.mark.parametrize("operator", [*SUMS_OF_PRODUCTS, "Adder"])
def test_a_kernel_larger_than_the_workspace_is_summed_in_parts(operator):
    # The weight must outweigh the 200 KB of buffers that einsum always takes in NumPy 2.0.
    _, weight, _ = arrays = random_arrays((1, 1, 200, 201), (1, 1, 199, 197), (1,), dtype="float64")
    case = as_operator(Case(arrays, {"pad": 1, "workspace": 0}), operator)
    results = []
    for kernel in ["numpy.im2col"] + ["numpy.depthwise"] * (operator in SUMS_OF_PRODUCTS):
        call = {"operator": operator, "backend": kernel}
        result, held = temporary_bytes(*case.arrays, **call, **case.params)
        assert held < weight.nbytes, kernel
        results.append((kernel, result))
    assert_case(case, results)


def test_strict_floating_point_settings_do_not_reach_the_kernel():
    x = np.array([[[np.inf, -np.inf, 1e308, 1e308]]])
    with np.errstate(all="raise"):
        result = opreg.invoke("Convolution", x, np.ones((1, 1, 2)), backend="numpy")
    np.testing.assert_array_equal(result, [[[np.nan, -np.inf, np.inf]]])
