import re
from pathlib import Path

import numpy as np
import pytest

import opreg
import opreg.testing
from opreg_pooling import POOLING

ROW = [[[-1.0, -5.0, -3.0, -7.0]]]


def test_the_kernels_conform():
    opreg.testing.check("pooling")


def test_the_readme_runs():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"kernel": 2}, [-1, -3, -3]),
        ({"kernel": "(2,)", "stride": "(2,)", "pad": "(1,)", "cudnn_off": "True"}, [-1, -3, -7]),
        ({"kernel": 2, "stride": 2, "pad": 1, "pool_type": "avg"}, [-0.5, -4, -3.5]),
        (
            {"kernel": 3, "stride": 3, "pad": 1, "pool_type": "avg", "count_include_pad": 0},
            [-3, -5],
        ),
        ({"kernel": 9, "pad": 9, "global_pool": True, "pool_type": "avg"}, [-4]),
    ],
)
def test_known_values(params, expected):
    assert opreg.nd.Pooling(ROW, **params).tolist() == [[expected]]


@pytest.mark.parametrize("pool_type", ["max", "avg"])
@pytest.mark.parametrize("count_include_pad", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_padded_windows_match_the_reference(rank, count_include_pad, pool_type):
    random = np.random.default_rng(rank)
    for _ in range(20):
        kernel, stride = random.integers(1, 5, (2, rank))
        params = {"kernel": kernel, "stride": stride, "pad": random.integers(kernel)}
        params |= {"pool_type": pool_type, "count_include_pad": count_include_pad}
        data = random.normal(size=(2, 2, *random.integers(kernel, 8)))
        data.flat[random.integers(data.size, size=2)] = np.nan, -np.inf
        expected = POOLING.reference(data, **opreg.infer("Pooling", data, **params).params)
        np.testing.assert_allclose(opreg.nd.Pooling(data, **params), expected, atol=1e-12)


@pytest.mark.parametrize("pool_type", ["max", "avg"])
def test_a_nan_reaches_only_its_windows(pool_type):
    pooled = opreg.nd.Pooling([[[1, 1, np.nan, 1, 1]]], kernel=2, pool_type=pool_type)
    np.testing.assert_array_equal(pooled, [[[1, np.nan, np.nan, 1]]])


@pytest.mark.parametrize("backend", ["pooling.reduce", "pooling.taps"])
def test_float16_is_summed_in_float32(backend):
    data = np.full((1, 1, 4096), 32, np.float16)
    assert opreg.nd.Pooling(data, pool_type="avg", global_pool=True, backend=backend) == 32


def test_inference_takes_unknown_sizes():
    problem = opreg.infer("Pooling", (None, 64, 112, None), kernel=3, stride=2, pad=1)
    assert problem.output.shape == (None, 64, 56, None)
    assert problem.params.pad == (1, 1)
    assert opreg.infer("Pooling", (2, 3, None), global_pool=True).output.shape == (2, 3, 1)
    assert opreg.infer("Pooling", opreg.TensorSpec(None), kernel=2).output.shape is None


@pytest.mark.parametrize(
    ("data", "params", "error", "words"),
    [
        (ROW, {}, opreg.ParamError, "kernel is needed"),
        (ROW, {"kernel": 2, "pad": 2}, opreg.ParamError, "pad 2 must be below kernel 2"),
        (ROW, {"kernel": 5}, opreg.ShapeError, "kernel 5 exceeds the padded size 4"),
        (ROW, {"kernel": (2, 2)}, opreg.ShapeError, "one per spatial axis"),
        (ROW[0], {"kernel": 2}, opreg.ShapeError, "1 to 3 non-empty spatial axes"),
        ([[[]]], {"global_pool": True}, opreg.ShapeError, "1 to 3 non-empty spatial axes"),
        ([[[1j]]], {"kernel": 1}, opreg.DTypeError, "complex128"),
    ],
)
def test_a_bad_call_names_its_cause(data, params, error, words):
    with pytest.raises(error, match=f"Pooling: .*{words}"):
        opreg.nd.Pooling(data, **params)


@pytest.mark.parametrize("pool_type", ["max", "avg"])
@pytest.mark.parametrize(
    ("shape", "params"),
    [
        ((2, 2, 9), {"kernel": 2, "stride": 3}),
        ((1, 2, 5, 6), {"kernel": (3, 2), "stride": (2, 1), "pad": 1}),
        ((1, 1, 3, 2, 4), {"kernel": 3, "stride": 2, "pad": 2, "count_include_pad": False}),
        ((2, 1, 3, 4), {"global_pool": True}),
    ],
)
def test_the_gradient_matches_finite_differences(shape, params, pool_type):
    def pool(array):
        return opreg.nd.Pooling(array, pool_type=pool_type, **params)

    random = np.random.default_rng(0)
    # Distinct integers, so that a step of a half changes no window's winner.
    data = random.permutation(np.prod(shape)).reshape(shape).astype(float)
    grad = random.normal(size=pool(data).shape)
    steps = np.eye(data.size).reshape(-1, *shape) / 2
    expected = [2 * np.sum(grad * (pool(data + step) - pool(data))) for step in steps]
    found = opreg.backward("Pooling", grad, data, pool_type=pool_type, **params)["data"]
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("row", "expected"),
    [([1, 2, 2], [0, 1, 0]), ([3, np.nan, 1], [0, 1, 0]), ([-np.inf] * 3, [1, 0, 0])],
)
def test_the_first_maximum_takes_the_gradient(row, expected):
    data = np.float16([[row]])
    found = opreg.backward("Pooling", [[[1.0]]], data, kernel=5, pad=1)["data"]
    np.testing.assert_array_equal(found, np.float16([[expected]]), strict=True)
