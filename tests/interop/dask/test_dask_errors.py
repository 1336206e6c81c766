"""A bad call on Dask arrays is refused, before anything is computed if that is possible."""

import dask
import dask.array as da
import numpy as np
import pytest
from lazy_arrays import lazily

import opreg

CONV = "Convolution"


@pytest.mark.parametrize(
    ("data", "keywords", "error", "words"),
    [
        (lambda x: x[:, :1], {}, opreg.ShapeError, "input channels"),
        (lambda x: x, {"stride": 0}, opreg.ParamError, "stride"),
        (lambda x: x, {"out": np.empty((2, 1, 6))}, opreg.ParamError, "out= and accumulate="),
        (lambda x: x, {"accumulate": True}, opreg.ParamError, "out= and accumulate="),
        (lambda x: x, {"backend": "nunpy"}, opreg.NoKernelError, "did you mean 'numpy'"),
        (lambda x: x[x[:, 0, 0] > 0], {}, opreg.ShapeError, "data.compute_chunk_sizes"),
        (lambda x: da.ma.masked_less(x, 0), {}, opreg.DTypeError, "masked"),
    ],
)
def test_errors_come_at_once(data, keywords, error, words):
    with pytest.raises(error, match=f"^Convolution: .*{words}"):
        lazily(
            opreg.invoke, CONV, data(da.ones((2, 2, 8), chunks=2)), np.ones((1, 2, 3)), **keywords
        )


@pytest.mark.parametrize("chunks", [-1, 2])
@pytest.mark.parametrize(
    ("block", "words"),
    [
        (np.ma.masked_greater([[[1, 999, 1, 1]]], 5), "masked"),
        (np.full((1, 1, 4), 0.5), "declares"),
    ],
)
def test_a_chunk_that_is_not_as_declared_is_refused_at_compute(block, words, chunks):
    data = da.from_delayed(dask.delayed(block), block.shape, np.int64).rechunk(chunks)
    lazy = opreg.invoke(CONV, data, np.ones((1, 1, 2), np.int64))
    with pytest.raises(opreg.DTypeError, match=f"data .*{words}"):
        lazy.compute()
