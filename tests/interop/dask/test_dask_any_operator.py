"""The Dask handler knows no operator: it follows the chunking rule of a declaration, if any."""

from functools import partial
from itertools import accumulate, pairwise, product

import dask.array as da
import numpy as np
import pytest
from conv_cases import random_arrays
from lazy_arrays import computed, lazily

import opreg
from opreg import Operator
from opreg.chunking import ChunkPlan, OutputChunk, Selection, Term


def test_an_operator_without_a_chunking_rule_is_one_lazy_task():
    class Plugin:
        @opreg.hookimpl
        def opreg_operators(self):
            data = opreg.Input("data", "Any array.")
            return [opreg.Operator("Sort", "Sort.", [data], [], lambda inputs, _: inputs["data"])]

        @opreg.hookimpl
        def opreg_kernels(self):
            return [opreg.Kernel("mine.sort", "Sort", lambda problem: np.sort)]

    opreg.register(Plugin)
    try:
        lazy = lazily(opreg.invoke, "Sort", da.from_array(np.array([3, 1, 2]), 2), backend="mine")
        assert lazy.compute().tolist() == [1, 2, 3]
    finally:
        opreg.unregister(Plugin)


def infer_dense(inputs, params):
    return opreg.TensorSpec((inputs["data"].shape[0], inputs["weight"].shape[0]), "int64")


def dense(data, weight, shift=0, skip=0, *, activation):
    total = data @ weight.T + shift + skip
    return np.maximum(total, 0) if activation else total


def chunk_dense(problem, chunks):
    """Give each chunk of rows and outputs one term for each chunk of the features."""
    rows, features, outputs = (
        [range(*ends) for ends in pairwise([0, *accumulate(sizes)])]
        for sizes in (*chunks["data"], chunks["weight"][0])
    )

    def terms(row, output):
        for feature in features:
            reads = {"data": (row, feature), "weight": (output, feature)}
            selections = {name: tuple(map(Selection.of, box)) for name, box in reads.items()}
            yield Term(selections, {"activation": None}, None)

    planned = {
        (i, j): OutputChunk((row, output), list(terms(row, output)))
        for (i, row), (j, output) in product(enumerate(rows), enumerate(outputs))
    }
    return ChunkPlan([rows, outputs], planned, {"shift": (1,), "skip": (0, 1)}, np.dtype("int64"))


@pytest.mark.parametrize("features_per_chunk", [2, 5])
def test_a_chunking_rule_is_followed_and_its_addends_are_added_once(features_per_chunk):
    inputs = [opreg.Input(name, "An array.") for name in ("data", "weight")]
    inputs += [opreg.Input(name, "Added to the sum.", optional=True) for name in ("shift", "skip")]
    params = [opreg.Param("activation", str, "Applied last.")]

    class Plugin:
        @opreg.hookimpl
        def opreg_operators(self):
            return [Operator("Dense", "Dense.", inputs, params, infer_dense, chunking=chunk_dense)]

        @opreg.hookimpl
        def opreg_kernels(self):
            return [opreg.Kernel("mine.dense", "Dense", lambda p: partial(dense, **p.params))]

    arrays = random_arrays((7, 5), (6, 5), (6,), (7, 6), dtype="int64")
    lazy_arrays = map(da.from_array, arrays, [(3, features_per_chunk), 4, 5, (2, 5)])
    opreg.register(Plugin)
    try:
        lazy = lazily(opreg.invoke, "Dense", *lazy_arrays, activation="relu", backend="mine")
        assert lazy.chunks == ((3, 3, 1), (4, 2))
        np.testing.assert_array_equal(computed(lazy), dense(*arrays, activation="relu"))
    finally:
        opreg.unregister(Plugin)


def test_a_matrix_that_is_broadcast_does_not_split_the_batch():
    result = opreg.nd.MatMul(da.ones((4, 2, 3), chunks=-1), da.ones((3, 5), chunks=-1))
    assert result.chunks == ((4,), (2,), (5,))
