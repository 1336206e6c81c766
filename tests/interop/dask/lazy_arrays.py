"""Makes Dask arrays for tests, and checks that results are lazy and are what they declare."""

import dask
import dask.array as da
import numpy as np
import pytest


def lazily(function, *arguments, **keywords):
    def refuse(*_, **__):
        pytest.fail("something was computed")

    with dask.config.set(scheduler=refuse):
        return function(*arguments, **keywords)


def chunked(arrays, seed):
    """Split a few axes at random, into chunks that may be empty, and leave some arrays NumPy's."""
    rng = np.random.default_rng(seed)
    certain = rng.integers(len(arrays))

    def split(array):
        counts = rng.multinomial(4, [1 / array.ndim] * array.ndim)
        starts = (
            np.sort(rng.integers(0, n + 1, k)) for n, k in zip(array.shape, counts, strict=True)
        )
        sizes = (np.diff([0, *at, n]).tolist() for at, n in zip(starts, array.shape, strict=True))
        return da.from_array(array, tuple(map(tuple, sizes)))

    return [split(a) if at == certain or rng.random() < 0.6 else a for at, a in enumerate(arrays)]


def computed(lazy):
    """Compute an array, and check that each block has the shape and dtype that it declares."""
    blocks = lazy.to_delayed(optimize_graph=False)
    whole, *found = dask.compute(lazy, *blocks.flat, optimize_graph=False)
    for index, block in zip(np.ndindex(blocks.shape), found, strict=True):
        assert block.shape == tuple(sizes[at] for sizes, at in zip(lazy.chunks, index, strict=True))
        assert block.dtype == lazy.dtype
    return whole
