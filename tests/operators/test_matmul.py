import dask.array as da
import numpy as np
import pytest
from autograd.test_util import check_grads

import opreg
from opreg import nd
from opreg.testing import reference

SHAPES = [
    ((5, 4), (4, 3)),
    ((3, 4), (4, 9)),
    ((2, 3, 5, 4), (4, 3)),
    ((5, 4), (2, 3, 4, 6)),
    ((2, 3, 5, 4), (2, 3, 4, 6)),
    ((2, 3, 1, 4), (2, 1, 4, 6)),
    ((2, 1, 5, 4), (3, 4, 1)),
]
EMPTY = [((0, 4), (4, 3)), ((2, 5, 0), (2, 0, 3)), ((0, 5, 4), (1, 4, 3)), ((5, 4), (2, 4, 0))]
TURNS = [(False, False), (True, False), (False, True), (True, True)]


def calls(shapes, dtype=float):
    """Yield one product of whole numbers in each way to transpose it, with its result."""
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, shape) for shape in shapes)
    for ta, tb in TURNS:
        given = (np.swapaxes(x, -1, -2) if t else x for x, t in ((a, ta), (b, tb)))
        yield *(x.astype(dtype) for x in given), {"transpose_a": ta, "transpose_b": tb}, a @ b


@pytest.mark.parametrize("backend", [None, "numpy.matmul", "numpy.im2col"])
@pytest.mark.parametrize("shapes", SHAPES + EMPTY)
def test_invoke_bind_and_the_reference_give_numpys_product(shapes, backend):
    for a, b, turns, want in calls(shapes, np.float32):
        np.testing.assert_array_equal(reference.matmul(a, b, **turns), want)
        for got in (
            nd.MatMul(a, b, backend=backend, **turns),
            opreg.bind("MatMul", b=b, backend=backend, **turns)(a),
            opreg.bind("MatMul", a=a, backend=backend, **turns)(b),
        ):
            np.testing.assert_array_equal(got, want.astype(np.float32), strict=True)


@pytest.mark.parametrize("backend", [None, "numpy.matmul"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64", "int8"])
def test_it_takes_the_dtypes_of_a_layer(dtype, backend):
    dtype = opreg.TensorSpec((), dtype).dtype
    for a, b, turns, want in calls(((2, 9, 40), (2, 40, 30)), dtype):
        want = want.astype(np.int64 if dtype == np.int8 else dtype)
        np.testing.assert_array_equal(nd.MatMul(a, b, backend=backend, **turns), want, strict=True)


def test_a_bound_matrix_serves_any_batch():
    b = np.arange(24.0).reshape(2, 4, 3)
    for matrices in (b, b[0]):
        bound = opreg.bind("MatMul", b=matrices)
        for shape in ((5, 4), (2, 1, 4), (3, 2, 7, 4), (0, 4), (5, 4)):
            np.testing.assert_array_equal(bound(np.ones(shape)), np.ones(shape) @ matrices)


@pytest.mark.parametrize("shapes", SHAPES[2:] + EMPTY)
def test_the_gradients_are_those_of_the_product(shapes):
    for a, b, turns, want in calls(shapes):
        grad = np.random.default_rng(1).integers(-3, 4, want.shape).astype(float)
        found = opreg.backward("MatMul", grad, a, b, **turns)
        for name, x in {"a": a, "b": b}.items():  # the product is linear in each
            units = np.eye(x.size).reshape(x.size, *x.shape)
            moved = (reference.matmul(**{"a": a, "b": b, name: u}, **turns) for u in units)
            slopes = np.reshape([np.sum(each * grad) for each in moved], x.shape)
            np.testing.assert_array_equal(found[name], slopes)


def test_autograd_differentiates_it_twice():
    for a, b, turns, _ in calls(SHAPES[-1]):
        with opreg.config(backend="numpy"):
            check_grads(lambda x, t=turns: nd.MatMul(*x, **t), modes=["rev"], order=2)((a, b))


@pytest.mark.parametrize("shapes", [SHAPES[0], SHAPES[-2], SHAPES[-1], *EMPTY[1:3]])
def test_dask_multiplies_block_by_block(shapes):
    for a, b, turns, want in list(calls(shapes))[::3]:
        lazy = da.from_array(a, chunks=3), da.from_array(b, chunks=2)
        with opreg.config(backend="numpy"):
            got = nd.MatMul(*lazy, **turns)
            slopes = opreg.backward("MatMul", got, *lazy, **turns)
            eager = opreg.backward("MatMul", want.astype(float), a, b, **turns)
        assert got.npartitions > 1
        np.testing.assert_array_equal(got.compute(scheduler="sync"), want)
        for name in "ab":
            np.testing.assert_array_equal(slopes[name].compute(scheduler="sync"), eager[name])


def test_unknown_sizes_are_inferred():
    problem = opreg.infer("MatMul", (None, 1, 5, None), (3, None, 4), transpose_b=True)
    assert problem.output.shape == (None, 3, 5, None)
    assert problem.inputs["a"].shape == (None, 1, 5, 4)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((4,), (4, 3), "a must have at least two axes"),
        ((5, 4), (3, 4), r"summed axis is 4 by a \(5, 4\), but 3 by b \(3, 4\)"),
        ((2, 5, 4), (3, 4, 5), "leading axes .* do not broadcast"),
    ],
)
def test_bad_shapes_are_named(a, b, message):
    with pytest.raises(opreg.ShapeError, match=message):
        opreg.infer("MatMul", a, b)


def test_the_numpy_kernel_passes_the_kit():
    opreg.testing.check("numpy.matmul", operator="MatMul", cases=6)
