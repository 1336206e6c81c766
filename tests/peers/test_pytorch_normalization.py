import numpy as np
import pytest
from numpy.testing import assert_allclose

import opreg

torch = pytest.importorskip("torch")
F = torch.nn.functional


def layer_norm_of_axis_1(x, gamma, beta):
    return F.layer_norm(x.movedim(1, -1), gamma.shape, gamma, beta, 0.1).movedim(-1, 1)


def group_norm(x, gamma, beta):
    return F.group_norm(x.flatten(1, 2), 4, gamma.ravel(), beta.ravel()).reshape(x.shape)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize(
    ("operator", "factors", "params", "peer"),
    [
        ("Softmax", [], {}, lambda x: x.softmax(-1)),
        ("Softmax", [], {"axis": 1, "log": True}, lambda x: x.log_softmax(1)),
        ("LayerNorm", [], {}, lambda x: F.layer_norm(x, [50])),
        ("LayerNorm", [(4,), (4,)], {"axis": 1, "eps": 0.1}, layer_norm_of_axis_1),
        ("Normalize", [(50,)], {"center": False}, lambda x, g: F.rms_norm(x, [50], g, 1e-5)),
        ("Normalize", [(4, 2, 1)] * 2, {"axis": (2, 3)}, group_norm),
    ],
)
def test_results_and_gradients(operator, factors, params, peer, dtype):
    random, shape = np.random.default_rng(0), (3, 4, 2, 50)
    grad, *arrays = (random.standard_normal(s).astype(dtype) for s in (shape, shape, *factors))
    arrays[0] += 300
    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]
    result = peer(*tensors)
    expected = [result.detach(), *torch.autograd.grad(result, tensors, torch.tensor(grad).double())]
    gradients = opreg.backward(operator, grad, *arrays, **params)
    found = [opreg.invoke(operator, *arrays, **params), *gradients.values()]
    tolerance = {"float64": 1e-9, "float32": 2e-6, "float16": 1e-3}[dtype]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == dtype
        assert_allclose(ours, theirs, 0, tolerance * float(theirs.abs().max()))
