"""FullyConnected as one matrix product, which reads the weight in place."""

import numpy as np

import opreg
from opreg.activation import finish
from opreg.extend import Array
from opreg_numpy._blas import blas_threads


class Matmul(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._problem = problem

    def compute(self, out: Array, *inputs: Array) -> None:
        data, weight, *addends = inputs
        hidden, features = weight.shape
        rows = out.size // hidden
        threads = blas_threads(self._problem.num_threads, out.size * features)
        with threads, np.errstate(all="ignore"):
            np.matmul(data.reshape(rows, features), weight.T, out=out.reshape(rows, hidden))
        finish(out, self._problem.params, *addends)
