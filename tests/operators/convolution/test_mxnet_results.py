"""Results computed by MXNet, with its string attributes passed as they are."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    REFERENCES,
    assert_all_give,
    assert_close,
    mxnet_cases,
    without,
)

import opreg

CONVOLUTIONS, DECONVOLUTIONS = mxnet_cases("Convolution"), mxnet_cases("Deconvolution")
CASES = [("Convolution", *case) for case in CONVOLUTIONS]
CASES += [("Deconvolution", *case) for case in DECONVOLUTIONS]


def inputs_of(arrays):
    return {name: arrays[name] for name in ("data", "weight", "bias") if name in arrays}


def assert_all_match(expected, operator, *inputs, **attrs):
    params = opreg.infer(operator, *inputs, **attrs).params
    np.testing.assert_array_equal(REFERENCES[operator](*inputs, **params), expected)
    assert_all_give(expected, *inputs, operator=operator, **attrs)


def test_all_the_stored_cases_are_found():
    assert (len(CONVOLUTIONS), len(DECONVOLUTIONS)) == (12, 6)


@pytest.mark.parametrize(("operator", "attrs", "arrays"), CASES)
def test_the_kernels_and_the_reference_give_mxnets_result(operator, attrs, arrays):
    assert_all_match(arrays["output"], operator, *inputs_of(arrays).values(), **attrs)


@pytest.mark.parametrize(("attrs", "arrays"), CONVOLUTIONS)
def test_the_gradient_operators_give_mxnets_gradients(attrs, arrays):
    grad, data, weight = arrays["grad"], arrays["data"], arrays["weight"]
    attrs = without(attrs, "no_bias")
    assert_all_match(
        arrays["grad_data"], BACKWARD_DATA, grad, weight, data_shape=data.shape, **attrs
    )
    assert_all_match(arrays["grad_weight"], BACKWARD_WEIGHT, grad, data, **attrs)


@pytest.mark.parametrize("backend", [None, "numpy"])
@pytest.mark.parametrize(("operator", "attrs", "arrays"), CASES)
def test_backward_gives_mxnets_gradients(operator, attrs, arrays, backend):
    inputs = inputs_of(arrays)
    with opreg.config(backend=backend):
        gradients = opreg.backward(operator, arrays["grad"], *inputs.values(), **attrs)
    assert gradients.keys() == inputs.keys()
    for name, gradient in gradients.items():
        assert_close(gradient, arrays[f"grad_{name}"], name)
