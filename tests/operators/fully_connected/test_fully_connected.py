from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from autograd.test_util import check_grads

import opreg
from opreg import nd
from opreg.testing import reference

# The data's shape, and `flatten`.
FORMS = [((5, 6), True), ((5, 4, 3), True), ((5, 4, 3), False), ((6,), True), ((6,), False)]
EMPTY_FORMS = [((0, 6), True), ((5, 0), True), ((5, 0, 3), False)]
LEAKY = {"activation": "leaky_relu", "slope": 0.5}


def draw(shape, flatten, dtype=float):
    problem = opreg.infer("FullyConnected", shape, num_hidden=7, flatten=flatten)
    shapes = [spec.shape for spec in (*problem.inputs.values(), problem.output)]
    random = np.random.default_rng(0)
    return [random.standard_normal(each).astype(dtype) for each in shapes]


def test_the_reference_is_a_matrix_product():
    x, w, b, r = draw((5, 4, 3), True)
    want = np.tanh(x.reshape(5, 12) @ w.T + b + r)
    np.testing.assert_allclose(reference.fully_connected(x, w, b, r, activation="tanh"), want)


@pytest.mark.parametrize("backend", [None, "numpy.matmul", "numpy.im2col"])
@pytest.mark.parametrize(("shape", "flatten"), FORMS + EMPTY_FORMS)
def test_invoke_and_bind_agree_with_the_reference(shape, flatten, backend):
    x, w, b, r = draw(shape, flatten, np.float32)
    params = {"flatten": flatten, **LEAKY}
    for bias in (b, None):
        want = reference.fully_connected(x, w, bias, r, **params)
        got = nd.FullyConnected(x, w, bias, r, backend=backend, **params)
        bound = opreg.bind("FullyConnected", weight=w, bias=bias, backend=backend, **params)
        np.testing.assert_allclose(got, want, atol=1e-5)
        np.testing.assert_allclose(bound(x, residual=r), want, atol=1e-5)


@pytest.mark.parametrize(
    ("shapes", "params", "data", "weight", "output"),
    [
        ([(None, 4, 5)], {"num_hidden": "3"}, (None, 4, 5), (3, 20), (None, 3)),
        ([(2, None, 5), (3, 20)], {}, (2, 4, 5), (3, 20), (2, 3)),
        ([(2, None, None), (3, 20)], {}, (2, None, None), (3, 20), (2, 3)),
        ([(2, None, None), (3, 20)], {"flatten": "False"}, (2, None, 20), (3, 20), (2, None, 3)),
        ([opreg.TensorSpec(None), (3, 20)], {}, None, (3, 20), (None, 3)),
    ],
)
def test_inference_fills_in_what_follows(shapes, params, data, weight, output):
    problem = opreg.infer("FullyConnected", *shapes, **params)
    found = (problem.inputs["data"], problem.inputs["weight"], problem.output)
    assert [spec.shape for spec in found] == [data, weight, output]


@pytest.mark.parametrize(
    ("shapes", "params", "words"),
    [
        ([(2, 4, 5), (3, 5)], {}, r"features is 20 by data \(2, 4, 5\) with flatten True, but 5"),
        ([(2, None, 3), (3, 20)], {}, "takes 20 features, but .* has a multiple of 3"),
        ([(2, 5), (3, 5)], {"num_hidden": 4}, "hidden units is 3 .* but 4 by num_hidden"),
        ([(2, 5), (3, 5), (4,)], {}, "but 4 by the length of bias"),
        ([(2, 5), (3, 5), (3,)], {"no_bias": True}, "a bias was passed"),
        ([(2, 5), (3, 5), None, (3,)], {}, "residual must have the output's shape"),
        ([(2, 5), (3, 5, 1)], {}, r"weight must be \(num_hidden, features\)"),
        ([(), (3, 5)], {}, "at least one axis"),
    ],
)
def test_a_bad_call_names_its_fault(shapes, params, words):
    with pytest.raises(opreg.OpregError, match=f"^FullyConnected: .*{words}"):
        opreg.infer("FullyConnected", *shapes, **params)


@pytest.mark.parametrize(("shape", "flatten"), FORMS)
def test_autograd_differentiates_twice(shape, flatten):
    def layer(arrays):
        return nd.FullyConnected(*arrays, flatten=flatten, activation="silu", backend="numpy")

    np.random.seed(0)
    check_grads(layer, modes=["rev"], order=2)(tuple(draw(shape, flatten)))


@pytest.mark.parametrize(("shape", "flatten"), FORMS + EMPTY_FORMS)
def test_dask_agrees_with_numpy_in_both_directions(shape, flatten):
    arrays, params = draw(shape, flatten), {"flatten": flatten, "backend": "numpy", **LEAKY}
    lazy = [da.from_array(array, size) for array, size in zip(arrays, (2, 5, 3, 4), strict=True)]
    got = nd.FullyConnected(*lazy, **params)
    assert got.chunks[-1] == (5, 2)
    np.testing.assert_allclose(got.compute(), nd.FullyConnected(*arrays, **params), atol=1e-12)
    carried = opreg.backward("FullyConnected", arrays[-1], *lazy, **params)
    for name, want in opreg.backward("FullyConnected", arrays[-1], *arrays, **params).items():
        np.testing.assert_allclose(carried[name].compute(), want, atol=1e-12)


def test_a_plugin_needs_only_the_product():
    def create_op(problem):
        return lambda x, w: x @ w.T

    requires = [opreg.when.flatten(False), opreg.when.bias(False)]
    options = {"priority": 200, "requires": requires, "rewrites": ["finish separately"]}
    kernel = opreg.Kernel("mine.dot", "FullyConnected", create_op, **options)
    source = SimpleNamespace(opreg_kernels=opreg.hookimpl(lambda: [kernel]))
    x, w, _, r = draw((5, 4, 3), False)
    params = {"residual": r, "flatten": False, "activation": "relu"}
    opreg.register(source)
    try:
        with opreg.trace() as calls:
            got = nd.FullyConnected(x, w, **params)
    finally:
        opreg.unregister(source)
    assert calls[0].kernel == "mine.dot"
    np.testing.assert_allclose(got, reference.fully_connected(x, w, **params))


def test_its_own_kernel_passes_the_conformance_kit():
    opreg.testing.check("numpy.matmul")


@pytest.mark.parametrize("features", [1, 5])
@pytest.mark.parametrize("is_data_real", [False, True])
def test_many_complex_rows_of_few_features(features, is_data_real):
    parts = np.random.default_rng(0).standard_normal((2, 77, features))
    data, weight = np.split(parts[0] + 1j * parts[1], [70])
    data = data.real if is_data_real else data
    found = opreg.invoke("FullyConnected", data, weight, backend="numpy.matmul")
    np.testing.assert_allclose(found, np.einsum("ik,jk->ij", data, weight), atol=1e-13)
