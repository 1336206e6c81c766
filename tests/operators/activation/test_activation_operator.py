import autograd
import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import opreg
from opreg import nd
from opreg.activation import ACT_TYPES
from opreg.testing import reference

# No point lies within a finite difference's step of a corner.
POINTS = np.linspace(-8.1, 8.1, 30)


def differences(function, x, step=1e-5):
    return (function(x + step) - function(x - step)) / (2 * step)


def gradient(x, name):
    return opreg.backward("Activation", np.ones_like(x), x, act_type=name, slope=0.3)["data"]


def test_it_takes_mxnet_strings_and_partial_shapes():
    problem = opreg.infer("Activation", (None, 3), act_type="Leaky_ReLU", slope="0.2")
    assert problem.output.shape == (None, 3)
    assert dict(problem.params) == {"act_type": "leaky_relu", "slope": 0.2}


@pytest.mark.parametrize(
    ("dtype", "params", "error", "words"),
    [
        ("float32", {}, opreg.ParamError, "act_type is missing"),
        ("float32", {"act_type": "rleu"}, opreg.ParamError, "relu"),
        ("int32", {"act_type": "tanh"}, opreg.DTypeError, "needs floating-point"),
        ("complex64", {"act_type": "relu"}, opreg.DTypeError, "needs real numbers"),
        ("bool", {"act_type": "relu"}, opreg.DTypeError, "has dtype bool, but must be one of"),
    ],
)
def test_a_bad_call_names_its_fault(dtype, params, error, words):
    with pytest.raises(error, match=words):
        nd.Activation(np.ones(2, dtype), **params)


@pytest.mark.parametrize("name", ACT_TYPES)
def test_the_gradient_agrees_with_finite_differences(name):
    want = differences(lambda x: reference.activation(x, act_type=name, slope=0.3), POINTS)
    np.testing.assert_allclose(gradient(POINTS, name), want, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("name", ACT_TYPES)
def test_the_gradient_keeps_its_dtype_and_is_finite_far_out(name, dtype):
    x = np.array([-np.inf, -6e4, *POINTS, 6e4, np.inf], dtype)
    got, want = gradient(x, name), gradient(x.astype(float).clip(-1e9, 1e9), name)
    assert got.dtype == dtype
    np.testing.assert_allclose(got.astype(float), want, atol=4 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.filterwarnings("ignore:Output seems independent")
@pytest.mark.parametrize("name", ACT_TYPES)
def test_autograd_differentiates_three_times(name):
    def function(x):
        return nd.Activation(x, act_type=name, slope=0.3, backend="numpy")

    for _ in range(3):
        want = differences(function, POINTS)
        function = autograd.elementwise_grad(function)
        np.testing.assert_allclose(function(POINTS), want, atol=1e-7)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "gelu", "softsign"])
def test_dask_keeps_the_chunks_in_both_directions(name):
    x = POINTS.reshape(5, 6)
    lazy, params = da.from_array(x, ((2, 3), (1, 5))), {"act_type": name, "slope": 0.3}
    result = nd.Activation(lazy, **params, backend="numpy")
    carried = opreg.backward("Activation", np.ones_like(x), lazy, **params)["data"]
    assert result.chunks == carried.chunks == lazy.chunks
    np.testing.assert_allclose(result.compute(), reference.activation(x, **params), atol=1e-14)
    np.testing.assert_allclose(carried.compute(), gradient(x, name), atol=1e-14)


@pytest.mark.parametrize("operator", ["Activation", "SpecialFunction"])
def test_the_numpy_kernels_pass_the_conformance_kit(operator):
    opreg.testing.check("numpy", operator=operator)
