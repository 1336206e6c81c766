"""The residual and the smooth activations, through inference, gradients and Dask."""

import dask.array as da
import numpy as np
import pytest
from autograd.test_util import check_grads

import opreg
from opreg.testing import reference

LAYERS = {
    "Convolution": ((6, 2, 3), reference.convolution),
    "GroupConvolution": ((2, 3, 2, 3), reference.group_convolution),
    "Deconvolution": ((4, 3, 3), reference.deconvolution),
}
WINDOW = {"num_group": 2, "stride": 2, "pad": 1}


def draw(operator):
    data, weight = (2, 4, 9), LAYERS[operator][0]
    result = opreg.infer(operator, data, weight, **WINDOW).output.shape
    random = np.random.default_rng(0)
    return [random.standard_normal(shape) for shape in (data, weight, 6, result)]


def test_a_residual_tells_sizes_and_widens_the_dtype():
    residual = opreg.TensorSpec((7, None, None), "float64")
    data = opreg.TensorSpec((None, 2, 5), "float32")
    problem = opreg.infer("Convolution", data, (3, 2, 1), residual=residual)
    assert problem.output == problem.inputs["residual"] == opreg.TensorSpec((7, 3, 5), "float64")


@pytest.mark.parametrize("shape", [(1, 3, 4), (1, 3, 1), (3, 5), ()])
def test_a_residual_is_never_broadcast(shape):
    with pytest.raises(opreg.ShapeError, match=r"residual must have the output's shape \(1, 3, 5"):
        opreg.nd.Convolution(np.ones((1, 2, 5)), np.ones((3, 2, 1)), residual=np.ones(shape))


def test_integers_take_only_the_clipping_activations():
    with pytest.raises(opreg.DTypeError, match="gelu needs floating-point numbers, got int64"):
        opreg.nd.Convolution([[[1]]], [[[1]]], activation="gelu")


def test_a_bound_integer_weight_takes_any_activation_on_float_data():
    layer = opreg.bind("Convolution", weight=[[[2]]], activation="tanh")
    np.testing.assert_allclose(layer([[[0.5]]]), [[[np.tanh(1)]]])


def test_a_slope_that_nothing_reads_changes_no_problem():
    shapes = ((1, 1, 1), (1, 1, 1))
    plain = opreg.infer("Convolution", *shapes, activation="relu")
    assert opreg.infer("Convolution", *shapes, activation="relu", slope=0.5) == plain


@pytest.mark.parametrize("activation", [None, "leaky_relu", "gelu"])
@pytest.mark.parametrize("operator", LAYERS)
def test_autograd_differentiates_twice_without_a_bias(operator, activation):
    def layer(arrays):
        x, w, r = arrays
        params = {"activation": activation, "slope": 0.3, "backend": "numpy"}
        return opreg.invoke(operator, x, w, residual=r, **WINDOW, **params)

    x, w, _, r = draw(operator)
    np.random.seed(0)
    check_grads(layer, modes=["rev"], order=2)((x, w, r))


@pytest.mark.parametrize("channels", [4, 1])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("operator", LAYERS)
def test_dask_adds_the_residual_once(operator, has_bias, channels):
    x, w, b, r = draw(operator)
    params = WINDOW | {"activation": "leaky_relu", "slope": 0.3}
    rest = (w, b if has_bias else None)
    lazy = (da.from_array(x, (1, channels, 5)), *rest, da.from_array(r, 4))
    got = opreg.invoke(operator, *lazy, **params, backend="numpy").compute()
    np.testing.assert_allclose(got, LAYERS[operator][1](x, *rest, r, **params), atol=1e-12)
