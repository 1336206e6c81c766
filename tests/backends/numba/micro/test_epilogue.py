"""The bias, the residual and the activation, at the end of every tile."""

import numpy as np
import pytest
from tile_cases import LAYOUTS, small_integers

import opreg
from opreg.activation import ACTIVATIONS
from opreg.testing import reference

# Between them they reach every kernel, with targets that are staged and that are written in place.
LAYERS = [
    ("Convolution", (2, 5, 7, 19), (64, 5, 3, 3), {"pad": 1}),
    ("Convolution", (2, 70, 3, 23), (13, 70, 1, 1), {}),
    ("Convolution", (2, 19, 9, 5), (19, 1, 3, 3), {"num_group": 19, "pad": 1}),
    ("Convolution", (1, 2, 301), (3, 2, 21), {}),
    ("Deconvolution", (1, 3, 6, 7), (3, 2, 4, 4), {"stride": 2, "pad": 1, "adj": 1}),
]


def native_kernels(operator, *arrays, **params):
    rows = opreg.explain(operator, *arrays, **params).candidates
    return [r.kernel for r in rows if r.kernel[:4] == "row." and r.eligible and not r.rewrites]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("operator", "data", "weight", "params"), LAYERS)
def test_each_kernel_adds_the_residual_and_then_activates(
    cpu, layout, operator, data, weight, params
):
    output = opreg.infer(operator, data, weight, **params).output.shape
    x, w, bias, residual = small_integers(data, weight, output[1:2], output, layout=layout)
    params = params | {"layout": layout, "activation": "leaky_relu", "slope": 0.25}
    kernels = native_kernels(operator, x, w, bias, residual, **params)
    assert "row.direct" in kernels
    # The Winograd kernels differ only in their matrices.
    for kernel in (name for name in kernels if name[-1] not in "3568"):
        for arrays in ((x, w, bias, residual), (x, w, None, residual)):
            result = opreg.invoke(operator, *arrays, backend=kernel, **params)
            expected = getattr(reference, operator.lower())(*arrays, **params)
            np.testing.assert_allclose(result, expected, atol=2e-3, err_msg=kernel)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_fused_activation_is_accurate_for_every_input(cpu, dtype, name):
    sizes = np.geomspace(1e-37, 3e38, 500)
    values = np.r_[np.linspace(-20, 20, 4001), sizes, -sizes, np.inf, -np.inf, np.nan]
    data, one = values.astype(dtype).reshape(1, 1, -1), np.ones((1, 1, 1), dtype)
    result = opreg.invoke("Convolution", data, one, activation=name, backend="row.pointwise")
    expected = reference.activation(data.astype("float64"), act_type=name)
    tolerance = 1e-6 if dtype == "float32" else 2e-14
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
