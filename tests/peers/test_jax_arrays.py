"""JAX's arrays, which cannot be written to, on the backend `array_api` and through rewrites."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conv_cases import random_arrays
from device_cases import FLOAT_OPERATORS, WIDE_CALLS, check_example, check_widened

import opreg
from opreg import nd, when
from opreg.extend import device_of

DEVICE = device_of(jnp.ones(1))
X, W = map(jnp.asarray, random_arrays((2, 3, 6), (4, 3, 3)))


@pytest.mark.parametrize("operator", FLOAT_OPERATORS)
def test_every_float_operator(operator):
    check_example(DEVICE, operator)


@pytest.mark.parametrize(("operator", "name"), WIDE_CALLS)
def test_a_narrow_kernel_is_widened(operator, name):
    check_widened(DEVICE, operator, name)


def test_arrays_on_the_cpu_still_give_numpys_unless_a_backend_is_forced():
    assert type(nd.Convolution(X, W)) is np.ndarray
    result = nd.Convolution(X, W, backend="array_api")
    assert isinstance(result, jax.Array)
    with pytest.raises(opreg.ParamError, match="arrays of jax cannot be written to"):
        nd.Convolution(X, W, backend="array_api", out=result)


def test_a_call_can_be_traced_and_differentiated():
    def layer(w):
        return nd.Convolution(X, w, pad=1, stride=2, activation="gelu")

    np.testing.assert_allclose(jax.jit(layer)(W), expected := layer(W), atol=1e-5)
    params = {"pad": 1, "stride": 2, "activation": "gelu"}
    grads = opreg.backward("Convolution", np.ones_like(expected), X, W, **params)
    np.testing.assert_allclose(jax.grad(lambda w: layer(w).sum())(W), grads["weight"], atol=1e-4)


def test_a_layer_that_was_first_called_under_a_trace_works_after_it():
    x, w = X.astype("float16"), W.astype("float16")
    layer = opreg.bind("Convolution", weight=w, backend="array_api")
    traced = jax.jit(lambda: layer(x))()
    np.testing.assert_array_equal(layer(x), traced)


@pytest.mark.parametrize("is_transform", [False, True])
def test_only_a_transform_gets_products_of_jaxs_default_precision(is_transform, plug):
    needs = [when.library("jax")]
    plug(
        opreg.Kernel("a.b", "MatMul", lambda _: jnp.matmul, requires=needs, transform=is_transform)
    )
    program = str(jax.make_jaxpr(lambda a: nd.MatMul(a, a, backend="a"))(jnp.eye(2)))
    assert ("HIGHEST" in program) != is_transform


def test_an_exact_quotient_is_exact():
    ones = jnp.ones((2, 2, 41))  # 41 times its reciprocal is under 1
    with opreg.config(backend="array_api"):
        found = [
            nd.Reduce(ones, kind="mean", axis=2),
            nd.Pooling(ones, global_pool=True, pool_type="avg"),
            nd.Elementwise(ones * 41, program="v0 = div(x0, 41)"),
        ]
    assert all((each == 1).all() for each in found)


def test_a_traced_input_whose_values_must_be_checked_is_refused(plug):
    data = opreg.Input("data", "Any.", check=lambda name, array: None)
    operator = opreg.Operator("Checked", "Checked.", [data], [], lambda inputs, _: inputs["data"])
    plug(operator, opreg.Kernel("a.b", "Checked", lambda _: abs, requires=when.library("jax")))
    with pytest.raises(opreg.DTypeError, match="JAX is tracing it"):
        jax.jit(nd.Checked)(X)


def test_an_op_that_only_writes_is_told_to_return_its_result(plug):
    class Silent(opreg.Op):
        def compute(self, out, data):
            out.at[...].set(data)

    plug(opreg.Kernel("a.b", "Softmax", lambda _: Silent(), requires=when.library("jax")))
    with pytest.raises(opreg.PluginError, match="returned None, not an array on jax:cpu"):
        nd.Softmax(X, backend="a")


def test_a_call_of_several_tiles_gives_the_result_of_the_whole():
    arrays = random_arrays((2, 8, 700), (4, 8, 3))
    found = nd.Convolution(*map(jnp.asarray, arrays), pad=1, workspace=0.4, backend="array_api")
    np.testing.assert_allclose(found, nd.Convolution(*arrays, pad=1, backend="numpy"), atol=1e-5)
