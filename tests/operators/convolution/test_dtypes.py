"""The dtype of the result and of the sums, on every kernel."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    assert_all_give,
    assert_close,
    assert_deconvolves_to,
    on_every_kernel,
    random_arrays,
)

import opreg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [
        (("float32", "float32", "float64"), "float64"),
        (("float16", "float32", "float16"), "float32"),
        (("uint8", "float16", "bool"), "float16"),
        (("int32", "float32", "float32"), "float64"),
        (("float64", "complex64", "float32"), "complex128"),
        (("uint64", "int8", "bool"), "int64"),
    ],
)
def test_mixed_inputs_give_their_common_dtype(dtypes, expected):
    arrays = map(np.ones, [(1, 2, 4), (1, 2, 3), (1,)], dtypes)
    for kernel, result in on_every_kernel(*arrays):
        assert result.dtype == expected, kernel
        assert_close(result, np.full((1, 1, 2), 7, np.result_type(result, np.int64)), kernel)


def test_the_dtype_does_not_depend_on_the_kernel():
    results = on_every_kernel(np.ones((1, 1, 9), bool), np.ones((1, 1, 3)))
    assert {result.dtype.name for _, result in results} == {"float64"}


def test_integers_are_exact_and_then_wrap():
    x, w = [2**53 + 1, 2**62 + 3, -(2**63), 7], [3, 1]
    exact = [3 * x[i] + x[i + 1] + 5 for i in range(3)]
    wrapped = [(value + 2**63) % 2**64 - 2**63 for value in exact]
    for kernel, result in on_every_kernel([[x]], [[w]], [5]):
        assert result.tolist() == [[wrapped]], kernel


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_in_float32(dtype):
    ones = np.ones((1, 4096, 1), opreg.TensorSpec((), dtype).dtype)
    assert_all_give([[[4096.0]]], ones, ones)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_other_operators_sum_narrow_floats_in_float32(dtype):
    ones = np.ones((1, 4096, 1), opreg.TensorSpec((), dtype).dtype)
    column, row = ones.reshape(-1, 1, 1), ones.reshape(1, 1, -1)
    assert_deconvolves_to([[[4096.0]]], ones, column)
    assert_all_give([[[4096.0]]], column, column, operator=BACKWARD_WEIGHT, kernel=1, workspace=0)
    assert_all_give([[[4096.0]]], row, row, operator=BACKWARD_WEIGHT, kernel=1, workspace=0)
    assert_all_give([[[-4096.0]]], ones, np.zeros_like(ones), operator="Adder")


def test_nothing_is_conjugated():
    assert_all_give([[[-2 + 0j]]], [[[1j]]], [[[2j]]])


def test_no_operator_conjugates():
    assert_deconvolves_to([[[-2 + 0j]]], [[[1j]]], [[[2j]]])
    assert_all_give([[[-2 + 0j]]], [[[1j]]], [[[2j]]], operator=BACKWARD_DATA, data_shape=(1, 1, 1))
    assert_all_give([[[-2 + 0j]]], [[[1j]]], [[[2j]]], operator=BACKWARD_WEIGHT, kernel=1)


def test_a_transposed_float64_gradient_into_a_float32_layer_gives_float32():
    arrays = random_arrays((2, 3, 6, 7), (4, 3, 3, 3), (4,))
    dy = random_arrays((5, 4, 4, 2), dtype="float64")[0].T
    expected = opreg.backward("Convolution", dy.astype(np.float32, order="C"), *arrays)
    for name, gradient in opreg.backward("Convolution", dy, *arrays).items():
        assert gradient.dtype == np.float32, name
        assert_close(gradient, expected[name], name)
