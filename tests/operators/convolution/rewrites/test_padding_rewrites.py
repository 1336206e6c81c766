"""A kernel that does not pad serves the gradients and Adder, with any pad."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    PAD_MODES,
    REFERENCES,
    assert_case,
    cases,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from registering import registered

import opreg
from opreg import when

PADDED = [BACKWARD_DATA, BACKWARD_WEIGHT, "Adder"]


@pytest.fixture(scope="module")
def unpadded():
    """Kernels that take float64 with no padding at all, so that every pad is rewritten."""

    def kernel_of(name):
        needs = [when.dtype("float64"), when.pad(0), when.layout()]
        needs += [when.activation()] * (name == "Adder")
        return opreg.Kernel("unpadded.plain", name, create_op, requires=needs)

    def create_op(problem):
        return lambda *arrays: REFERENCES[problem.operator](*arrays, **problem.params)

    with registered(*map(kernel_of, PADDED)):
        yield "unpadded"


@pytest.mark.parametrize("operator", PADDED)
@settings(max_examples=40)
@given(drawn=st.data())
def test_a_kernel_without_padding_serves_every_pad(unpadded, operator, drawn):
    case = drawn.draw(cases(dtypes=("float64",), operator=operator))
    result = opreg.invoke(operator, *case.arrays, backend=unpadded, **case.params)
    assert_case(case, [(unpadded, result)])


@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("holes", [1, 3])
def test_folding_is_the_adjoint_of_padding_and_a_nan_goes_back_to_its_source(
    unpadded, mode, size, holes
):
    one, numbers = np.ones((1, 1, 1)), np.arange(1.0, size + 1)
    for pad in [(0, 0), (2, 1), (1, -1), (-2, 7), (9, -11), (-12, 15), (25, 31)]:
        if (size - 1) * holes + 1 + sum(pad) < 1:
            continue
        params = {"pad": [pad], "pad_mode": mode, "data_dilate": holes}
        sources = REFERENCES["Convolution"](numbers[None, None], one, **params).ravel()
        # Each image has a NaN at one place, and a power of two at every other.
        grad = np.where(np.eye(len(sources)), np.nan, 2.0 ** (np.arange(len(sources)) % 40))
        expected = np.stack([grad[:, sources == number].sum(1) for number in numbers], 1)
        found = opreg.invoke(
            BACKWARD_DATA, grad[:, None], one, data_shape=[size], backend=unpadded, **params
        )
        np.testing.assert_array_equal(found[:, 0], expected, err_msg=str(pad))
