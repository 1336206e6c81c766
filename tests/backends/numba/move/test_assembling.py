import numpy as np
import pytest

import opreg
from opreg_numba._target.cpu import host

RNG = np.random.default_rng(0)


def strides_of(view):
    return tuple(stride // view.itemsize for stride in view.strides)


def offset_of(view, base):
    return (view.ctypes.data - base.ctypes.data) // view.itemsize


def assert_joins(shapes, view, axis, dtype):
    """Join `view` of an array of each shape, and compare the bits with NumPy's."""
    itemsize = np.dtype(dtype).itemsize
    arrays = [
        RNG.integers(0, 256, (*shape, itemsize), np.uint8).view(dtype)[..., 0] for shape in shapes
    ]
    views = [view(array) for array in arrays]
    want = np.concatenate(views, axis)
    out = np.zeros(want.shape, dtype)
    parts = np.split(out, np.cumsum([each.shape[axis] for each in views])[:-1], axis)
    pieces = [
        (n, v.shape, offset_of(v, a), strides_of(v), offset_of(part, out), strides_of(out))
        for n, (a, v, part) in enumerate(zip(arrays, views, parts, strict=True))
    ]
    flats = [array.reshape(-1) for array in arrays]
    with opreg.config(backend="row", num_threads=2):
        opreg.invoke("Assemble", *flats, shape=out.shape, pieces=pieces, out=out)
    assert out.tobytes() == want.tobytes(), (shapes, dtype)


def repeated(count):
    return lambda a: np.broadcast_to(a[..., None], (*a.shape, count))


# Each gives the inputs' shapes for a length, the view of them, and the axis of the join.
PATTERNS = {
    "runs": lambda n: ([(7, n), (7, 3), (7, 1)], lambda a: a, 1),
    "to planes": lambda n: ([(2, n, 37)], lambda a: a.swapaxes(1, 2), 0),
    "from planes": lambda n: ([(2, 37, n)], lambda a: a.swapaxes(1, 2), 0),
    "three channels first": lambda n: ([(2, n, 3)], lambda a: a.swapaxes(1, 2), 0),
    "three channels last": lambda n: ([(2, 3, n)], lambda a: a.swapaxes(1, 2), 0),
    "doubled": lambda n: ([(3, n)], repeated(2), 0),
    "filled": lambda n: ([(3,), (2,)], repeated(n), 0),
    "reversed": lambda n: ([(3, n)], lambda a: a[:, ::-1], 0),
    "every second": lambda n: ([(3, 2 * n - 1)], lambda a: a[::-1, ::2], 0),
    "pixel shuffle": lambda n: ([(3, 5, n, 2, 2)], lambda a: a.transpose(0, 3, 1, 4, 2), 0),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_pattern_of_strides_around_each_vector_width(cpu, pattern):
    for length in (1, 2, 3, 4, 5, 8, 15, 16, 17, 33, 4099):
        assert_joins(*PATTERNS[pattern](length), "float32")


@pytest.mark.parametrize("registered_cpu", [host()], ids=["host"], indirect=True)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64", "complex128"])
def test_each_item_size(cpu, dtype):
    for pattern in PATTERNS.values():
        for length in (3, 9, 17, 63, 131):
            assert_joins(*pattern(length), dtype)


def test_random_views_of_many_axes(cpu):
    random = np.random.default_rng(1)
    for _ in range(60):
        rank = random.integers(1, 6)
        shape = random.choice([1, 2, 3, 4, 7, 18, 70, 300][: 10 - rank], rank)
        steps = tuple(slice(None, None, s) for s in random.choice([1, 1, 1, -1, 2, 5], rank))
        order, copies = random.permutation(rank), random.integers(1, 4)
        view = lambda a, steps=steps, order=order: a[steps].transpose(order)  # noqa: E731
        assert_joins([shape] * copies, view, random.integers(rank), "float32")


def test_a_target_may_run_backwards(cpu):
    pieces = [(0, (5, 40), 0, (40, 1), 199, (-1, -5))]
    data = np.arange(200, dtype=np.float32)
    result = opreg.invoke("Assemble", data, shape=200, pieces=pieces, backend="row")
    np.testing.assert_array_equal(result[::-1], data.reshape(5, 40).T.ravel())
