"""`backward` on the family, against finite differences of the reference and to second order."""

import autograd
import autograd.numpy as anp
import numpy as np
import pytest
from conv_cases import (
    REFERENCES,
    assert_close,
    cases,
    channels_last,
    random_arrays,
    temporary_bytes,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg
from opreg.interop.autograd import invoke

# Small enough that no random operand crosses a kink of Adder or of an activation.
STEP = 1e-7


@pytest.fixture(autouse=True)
def _on_numpy():
    """The rules are the same on every backend, and this one compiles nothing."""
    with opreg.config(backend="numpy"):
        yield


def assert_is_slope(gradient, function, arrays, index):
    """Compare a gradient with a central difference along a random direction."""
    (direction,) = random_arrays(arrays[index].shape, dtype=arrays[index].dtype, seed=300)
    ahead, behind = (
        function(*(a + step * direction if i == index else a for i, a in enumerate(arrays)))
        for step in (STEP, -STEP)
    )
    slope = (ahead - behind) / (2 * STEP)
    assert np.vdot(gradient, direction).real == pytest.approx(slope, rel=1e-4, abs=1e-4), index


@pytest.mark.parametrize("operator", REFERENCES)
@settings(max_examples=40)
@given(st.data())
def test_gradients_are_the_slopes_of_the_reference(operator, drawn):
    case = drawn.draw(cases(dtypes=("float64", "complex128"), operator=operator))
    (grad,) = random_arrays(case.expected().shape, dtype=case.arrays[0].dtype, seed=200)

    def loss(*arrays):
        return np.vdot(grad, case._replace(arrays=arrays).expected()).real

    gradients = opreg.backward(operator, grad, *case.arrays, **case.params)
    assert len(gradients) == len(case.arrays)
    for index, gradient in enumerate(gradients.values()):
        assert gradient.shape == case.arrays[index].shape
        assert_is_slope(gradient, loss, case.arrays, index)


@pytest.mark.parametrize("operator", REFERENCES)
@settings(max_examples=15)
@given(st.data())
def test_a_rule_can_be_differentiated_again_and_again(operator, drawn):
    case = drawn.draw(cases(ranks=(1, 2), dtypes=("float64",), operator=operator))
    weights = random_arrays(*(array.shape for array in case.arrays), dtype="float64", seed=400)
    every = tuple(range(len(case.arrays)))

    def loss(*arrays):
        return anp.sum(anp.sin(invoke(operator, *arrays, **case.params) / 4))

    def weighted_gradient(function):
        gradient = autograd.grad(function, every)
        return lambda *arrays: sum(map(anp.sum, map(anp.multiply, gradient(*arrays), weights)))

    for function in (weighted_gradient(loss), weighted_gradient(weighted_gradient(loss))):
        for index, gradient in enumerate(autograd.grad(function, every)(*case.arrays)):
            assert_is_slope(gradient, function, case.arrays, index)


def test_a_complex_adder_refuses_a_second_order_that_would_be_wrong():
    x, w, dy = random_arrays((1, 1, 3), (1, 1, 2), (1, 1, 2), dtype="complex64")
    with pytest.raises(opreg.DTypeError, match="real inputs only"):
        opreg.backward("AdderBackwardData", x, dy, x, w)


def test_complex_gradients_are_conjugated():
    found = opreg.backward("Convolution", [[[1]]], [[[1 + 2j]]], [[[3 + 4j]]])
    assert (found["data"].item(), found["weight"].item()) == (3 - 4j, 1 - 2j)
    mixed = opreg.backward("Convolution", [[[2 + 1j]]], [[[1.0]]], [[[3 + 4j]]], [5.0])
    assert [g.item() for g in mixed.values()] == [10, 2 + 1j, 2]
    assert [g.dtype for g in mixed.values()] == [np.float64, np.complex128, np.float64]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("operator", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize(
    ("activation", "expected"), [("relu", [0, 0, 1, 1, 1, 1]), ("relu6", [0, 0, 1, 0, 0, 1])]
)
def test_the_gradient_is_zero_at_and_beyond_the_clamps(operator, activation, expected, dtype):
    dtype = opreg.TensorSpec(None, dtype).dtype
    x, one = np.array([[[-2, -1, 2, 5, 6, np.nan]]], dtype), np.ones((1, 1, 1), dtype)
    grad = np.array([[[np.inf, 1, 1, 1, 1, 1]]], dtype)
    found = opreg.backward(operator, grad, x, one, one[0, 0], activation=activation)
    assert found["data"].ravel().tolist() == expected
    assert found["bias"].tolist() == [sum(expected)]
    assert {gradient.dtype for gradient in found.values()} == {dtype}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("float64 float32 float32 float32", "float32 float32 float32"),
        ("float16 float16 float32 float64", "float16 float32 float64"),
        ("float16 bfloat16 bfloat16 bfloat16", "bfloat16 bfloat16 bfloat16"),
        ("complex64 float32 float32 float32", "float32 float32 float32"),
        ("bool float32 float32 float32", "float32 float32 float32"),
        ("float32 uint8 float32 float32", "float32 float32 float32"),
        ("uint8 uint8 int32 int64", "int64 int64 int64"),
        ("float32 uint8 int32 int64", "float64 float64 float64"),
    ],
)
@pytest.mark.parametrize("operator", ["Convolution", "Adder"])
def test_the_dtypes_of_gradients(operator, given, expected):
    shapes = (2, 3, 4), (2, 2, 6), (3, 2, 3), (3,)
    arrays = [random_arrays(s, dtype=d)[0] for s, d in zip(shapes, given.split(), strict=True)]
    found = opreg.backward(operator, *arrays)
    exact = opreg.backward(operator, *(a.real.astype(np.float64) for a in arrays))
    assert [gradient.dtype.name for gradient in found.values()] == expected.split()
    for name, gradient in found.items():
        assert_close(gradient, exact[name], name)


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 3, 700_001), "float32"),
        ((300_001, 2, 3), "float32"),
        ((37, 131, 45), "float32"),
        ((3, 2, 9001), "float16"),
    ],
)
def test_a_long_bias_sum_keeps_its_accuracy(shape, dtype, layout):
    grad = np.full(shape, 0.1, dtype) * np.arange(1, shape[1] + 1, dtype=dtype)[:, None]
    exact = grad.sum((0, 2), np.float64)
    arrays = [grad, grad[:, :1], np.ones((shape[1], 1, 1), dtype), np.ones(shape[1], dtype)]
    if layout == "channels_last":
        arrays = map(channels_last, arrays)
    found = opreg.backward("Convolution", *arrays, layout=layout, wrt="bias")
    np.testing.assert_allclose(found["bias"], exact, rtol=2e-6 if dtype == "float32" else 2**-11)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("operator", ["Convolution", "Deconvolution", "Adder"])
@pytest.mark.parametrize(("batch", "channels"), [(0, 3), (2, 0)])
def test_empty_inputs_give_empty_or_zero_gradients(operator, batch, channels, dtype):
    x = np.ones((batch, channels, 5), dtype)
    w = np.ones((channels, 4, 3) if operator == "Deconvolution" else (4, channels, 3), dtype)
    grad = np.ones_like(opreg.invoke(operator, x, w))
    found = opreg.backward(operator, grad, x, w, np.ones(4, dtype))
    assert (found["data"].shape, found["weight"].shape) == (x.shape, w.shape)
    assert not found["weight"].any()
    assert found["bias"].tolist() == [batch * grad.shape[2]] * 4


def test_adder_has_no_slope_where_the_data_equals_the_weight_and_counts_padded_taps():
    found = opreg.backward("Adder", [[[1.0, 10.0]]], [[[2.0]]], [[[2.0, 3.0]]], pad=1)
    assert found["data"].tolist() == [[[1]]]
    assert found["weight"].tolist() == [[[-1, -11]]]


@pytest.mark.parametrize(
    "helper",
    ["AdderBackwardData", "AdderBackwardWeight", "AdderDataTangent", "AdderWeightTangent"],
)
def test_adders_gradient_stays_within_the_workspace(helper):
    x, w = random_arrays((2, 8, 90, 90), (8, 8, 3, 3))  # the output has the shape of the data
    operand = w if helper == "AdderWeightTangent" else x
    result, held = temporary_bytes(operand, x, w, operator=helper, pad=1, workspace=0.5)
    assert held <= 2**19
    assert_close(result, opreg.invoke(helper, operand, x, w, pad=1), helper)
