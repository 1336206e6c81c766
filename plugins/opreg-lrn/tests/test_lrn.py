import re
from pathlib import Path

import numpy as np
import pytest

import opreg
import opreg.testing

ROW = [[1.0, 2.0, 2.0, 4.0]]


def test_the_kernels_conform():
    opreg.testing.check("lrn")


def test_the_readme_runs():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})


def test_known_values_from_mxnets_strings():
    found = opreg.nd.LRN(ROW, nsize="3", alpha="3.0", beta="1", knorm="1")
    np.testing.assert_allclose(found, [[1 / 6, 2 / 10, 2 / 25, 4 / 21]])


@pytest.mark.parametrize(("beta", "kernel"), [(0.75, "lrn.roots"), (0.5, "lrn.power")])
def test_the_usual_power_has_its_own_kernel(beta, kernel):
    assert opreg.explain("LRN", (1, 8, 5, 5), nsize=5, beta=beta).chosen == kernel


def test_float16_is_squared_in_float32():
    assert opreg.nd.LRN(np.float16([[1000]]), nsize=1, alpha=1, beta=0.5, knorm=0) == 1


def test_inference_takes_unknown_sizes():
    assert opreg.infer("LRN", (None, 64, None), nsize=5).output.shape == (None, 64, None)
    assert opreg.infer("LRN", opreg.TensorSpec(None), nsize=5).output.shape is None


@pytest.mark.parametrize(
    ("data", "params", "error", "words"),
    [
        (ROW, {}, opreg.ParamError, "nsize must be an odd number, got None"),
        (ROW, {"nsize": 2}, opreg.ParamError, "nsize must be an odd number, got 2"),
        (ROW[0], {"nsize": 3}, opreg.ShapeError, "a batch and channels"),
        ([[1j]], {"nsize": 3}, opreg.DTypeError, "complex128"),
    ],
)
def test_a_bad_call_names_its_cause(data, params, error, words):
    with pytest.raises(error, match=f"LRN: .*{words}"):
        opreg.nd.LRN(data, **params)


@pytest.mark.parametrize("nsize", [1, 3, 11])
def test_the_gradient_matches_finite_differences(nsize):
    params = {"nsize": nsize, "alpha": 0.7}
    data, grad = np.random.default_rng(0).normal(size=(2, 2, 4, 3))
    expected = [
        np.sum(grad * (opreg.nd.LRN(data + step, **params) - opreg.nd.LRN(data - step, **params)))
        for step in np.eye(data.size).reshape(-1, *data.shape) * 1e-6
    ]
    found = opreg.backward("LRN", grad, data, **params)["data"]
    np.testing.assert_allclose(found.ravel(), np.divide(expected, 2e-6), atol=1e-8)
