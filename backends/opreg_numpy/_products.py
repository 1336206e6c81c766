"""FullyConnected, MatMul and Attention, on BLAS. Each reads its inputs in place."""

from itertools import product
from typing import Any

import numpy as np

import opreg
from opreg.activation import finish
from opreg.extend import Array, blas_threads
from opreg_numpy._op import NumpyOp

_SCORES = 1 << 19  # the most that are held at once, unless one query of each head has more
_SHORT_SUM, _MANY_ROWS = 8, 64


def _multiply_parts(left: Array, right: Array, out: Array) -> None:
    """Multiply complex matrices as real ones, whose short sums BLAS is up to twice as fast at."""
    blocks, real = np.empty((len(right), 2, right.shape[1]), out.dtype), out.real.dtype
    blocks[:, 0], blocks[:, 1].real, blocks[:, 1].imag = right, -right.imag, right.real
    np.matmul(left.view(real), blocks.view(real).reshape(2 * len(right), -1), out=out.view(real))


class FullyConnected(NumpyOp):
    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Array) -> None:
        data, weight, *addends = inputs
        hidden, features = weight.shape
        rows = out.size // hidden
        multiply: Any = np.multiply if features == 1 else np.matmul  # which would not call BLAS
        if out.dtype.kind == "c" and 0 < features <= _SHORT_SUM and rows >= _MANY_ROWS:
            multiply = _multiply_parts
        with blas_threads(self.problem.num_threads, out.size * features):
            multiply(data.reshape(rows, features), weight.T, out=out.reshape(rows, hidden))
        finish(out, self.params, *addends)


class MatMul(NumpyOp):
    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Any) -> None:
        a, b = inputs
        a = a.swapaxes(-1, -2) if self.params.transpose_a else a
        b = b.swapaxes(-1, -2) if self.params.transpose_b else b
        with blas_threads(self.problem.num_threads, out.size * a.shape[-1]):
            np.matmul(a, b, out=out)


class Attention(NumpyOp):
    def __init__(self, problem: opreg.Problem) -> None:
        super().__init__(problem)
        self.workspace = 4 * _SCORES * problem.output.dtype.itemsize

    def _masked(self, scores: Any, mask: Array, last_seen: int) -> Any:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        if self.params.causal:
            is_seen = np.tri(mask.shape[-2], mask.shape[-1], last_seen, bool)
            return np.where(is_seen, scores, -np.inf)
        return scores

    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Any) -> None:
        (query, key, value), mask = inputs[:3], (*inputs, True)[3]
        (batch, heads, queries, width), (_, shared, keys, _) = query.shape, key.shape
        mask, group = np.broadcast_to(mask, (batch, heads, queries, keys)), heads // shared
        step = max(_SCORES // max(group * keys, 1), 1)
        with blas_threads(self.problem.num_threads, min(step, queries) * keys * width):
            for n, head, first in product(range(batch), range(shared), range(0, queries, step)):
                box = n, slice(head * group, (head + 1) * group), slice(first, first + step)
                last_seen = first + (keys - queries) * self.params.cached
                scores = query[box] @ key[n, head].T * self.params.scale
                scores = self._masked(scores, mask[box], last_seen)
                scores -= scores.max(-1, keepdims=True, initial=-np.inf)
                np.exp(scores, out=scores)
                scores /= scores.sum(-1, keepdims=True)
                is_hidden = self._masked(np.float32(0), mask[box], last_seen) == -np.inf
                is_blind = is_hidden.all(-1, keepdims=True)
                out[box] = np.where(is_blind, 0, scores @ value[n, head])
