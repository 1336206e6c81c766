"""The five operators beside Convolution: every eligible kernel, on drawn problems."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    DTYPES,
    as_operator,
    assert_case,
    cases,
    eligible_kernels,
    without,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg

WITH_OWN_KERNELS = ("Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT, "Adder")
OPERATORS = (*WITH_OWN_KERNELS, "GroupConvolution")
NON_FINITE = st.sampled_from([np.nan, np.inf, -np.inf])


def spoil(array, data):
    array.flat[data.draw(st.integers(0, array.size - 1))] = data.draw(NON_FINITE)


@pytest.mark.parametrize("operator", WITH_OWN_KERNELS)
@settings(max_examples=50)
@given(data=st.data())
def test_floats_match_the_reference(operator, data):
    case = data.draw(cases(operator=operator))
    assert_case(case, case.results())


@pytest.mark.parametrize("operator", OPERATORS)
@settings(max_examples=12)
@given(data=st.data())
def test_four_to_six_axes_match_the_reference(operator, data):
    case = data.draw(cases((4, 5, 6), ("float64", "int64"), operator=operator))
    assert_case(case, case.results())


@pytest.mark.parametrize("operator", OPERATORS)
@settings(max_examples=20)
@given(data=st.data())
def test_every_dtype_gives_a_fresh_array_of_the_inferred_kind(operator, data):
    case = data.draw(cases(dtypes=DTYPES, operator=operator))
    dtype, before = case.arrays[0].dtype, [array.copy() for array in case.arrays]
    problem = opreg.infer(operator, *case.arrays, **case.params)
    results = list(case.results())
    # The reference works out "same" and target_shape itself, and also takes what they became.
    assert_case(case, results)
    np.testing.assert_array_equal(case._replace(params=problem.params).expected(), case.expected())
    for kernel, result in results:
        assert result.dtype == (np.int64 if dtype.kind in "biu" else dtype), kernel
        assert opreg.TensorSpec(result.shape, result.dtype) == problem.output, kernel
        assert result.flags.c_contiguous, kernel
    assert all(map(np.array_equal, before, case.arrays))


@pytest.mark.parametrize("operator", OPERATORS)
@settings(max_examples=15)
@given(data=st.data())
def test_any_input_can_be_bound_and_used_again(operator, data):
    case = data.draw(cases(dtypes=("float32", "float16", "int64"), operator=operator))
    names = opreg.infer(operator, *case.arrays, **case.params).inputs
    constants = dict(zip(names, case.arrays, strict=True))
    slot = data.draw(st.sampled_from([0, 0, 1]))
    free = list(names)[slot]
    first = constants.pop(free)
    call = {"operator": operator, "constants": constants, **case.params}
    bound = {
        kernel: opreg.bind(operator, backend=kernel, **constants, **case.params)
        for kernel in eligible_kernels(*case.arrays, **call)
    }
    for array in (first, np.flip(first)):
        case.arrays[slot] = array
        assert_case(case, ((kernel, run(**{free: array})) for kernel, run in bound.items()))


@pytest.mark.parametrize("operator", WITH_OWN_KERNELS)
@settings(max_examples=30)
@given(data=st.data())
def test_a_non_finite_value_reaches_exactly_the_outputs_with_a_tap_on_it(operator, data):
    case = data.draw(cases(dtypes=("float32",), operator=operator))
    spoil(case.arrays[operator == BACKWARD_WEIGHT], data)
    expected, results = case.expected(), list(case.results())
    assert_case(case, results)
    for kernel, result in results:
        np.testing.assert_array_equal(np.isnan(result), np.isnan(expected), err_msg=kernel)


@pytest.mark.parametrize("operator", ["Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT])
@settings(max_examples=15)
@given(data=st.data())
def test_a_non_finite_factor_reaches_every_output_where_it_meets_data(operator, data):
    """The factor is the weight, or the gradient that stands in its place."""
    case = data.draw(cases(dtypes=("float32",), operator=operator))
    case = case._replace(params=without(case.params, "activation"))
    spoil(case.arrays[operator != BACKWARD_WEIGHT], data)
    reached = ~np.isfinite(case.expected())
    for kernel, result in case.results():
        assert not np.isfinite(result[reached]).any(), kernel


@settings(max_examples=50)
@given(cases(dtypes=("float64", "complex128", "int64")))
def test_the_gradients_are_the_adjoints_of_the_convolution(case):
    """<conv(x, w), dy> = <x, dx> = <w, dw>, which asks nothing of the reference."""
    x, w = case.arrays[:2]
    params = without(case.params, "activation")
    y = opreg.invoke("Convolution", x, w, **params)
    adjoints = [(BACKWARD_DATA, x), (BACKWARD_WEIGHT, w)]
    if params["pad_mode"] == "zeros" and set(params["data_dilate"]) == {1}:
        adjoints.append(("Deconvolution", x))
    for operator, primal in adjoints:
        adjoint = as_operator(case._replace(arrays=[x, w], params=params), operator)
        terms = y * adjoint.arrays[0]
        for kernel, gradient in adjoint.results():
            error = abs((primal * gradient).sum() - terms.sum())
            assert error <= 1e-12 * np.abs(terms).sum(), f"{operator} on {kernel}"
