"""Runs float16 and bfloat16 on a float32 kernel, which is how they are summed anyway.

A large problem is run in pieces, and each piece is widened as it is copied to its buffer.
"""

from functools import partial
from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.common.casting import Caster
from opreg._operators.common.layers.dtypes import is_narrow
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.adapter import Adapter
from opreg._operators.convolution.rewrites.piece_op import InPieces, restate_as_piece
from opreg._operators.convolution.rewrites.piece_size import (
    batched_elements,
    choose_piece,
    with_less_workspace,
)
from opreg.extend import Array


def _nbytes(dtype: np.dtype[Any], problem: Problem, geometry: Geometry) -> int:
    return batched_elements(problem, geometry) * dtype.itemsize


def _piece_of(dtype: np.dtype[Any], problem: Problem) -> Geometry | None:
    nbytes = partial(_nbytes, dtype, problem)
    return choose_piece(problem, nbytes(Geometry.of(problem)), nbytes)


def _restate(dtype: np.dtype[Any], problem: Problem) -> Problem:
    inputs = {
        name: TensorSpec(spec.shape, dtype) if spec.dtype == problem.output.dtype else spec
        for name, spec in problem.inputs.items()
    }
    cast = opreg.restate(problem, inputs=inputs)
    if (piece := _piece_of(dtype, problem)) is not None:
        cast = restate_as_piece(cast, piece)
    return with_less_workspace(cast, _nbytes(dtype, cast, Geometry.of(cast)))


class _Widened(Adapter):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._caster = Caster(outer)

    def converted(self, name: str, array: Array) -> Array:
        return self._caster.widened(array) if array.dtype == self.outer.output.dtype else array

    def finish(self, result: Array, out: Array) -> None:
        self._caster.copy(out, result)


def _wrap(outer: Problem, inner: Problem, op: Op) -> Op:
    dtype = inner.output.dtype
    whole = _Widened if is_narrow(outer) else Adapter
    wrapped = (whole if _piece_of(dtype, outer) is None else InPieces)(outer, inner, op)
    wrapped.workspace += _nbytes(dtype, inner, Geometry.of(inner))
    return wrapped


def cast_to(dtype: np.dtype[Any]) -> Rewrite:
    """Return the rewrite that sums any problem in this dtype, whether or not that is exact."""
    return Rewrite(f"cast to {dtype}", partial(_restate, dtype), _wrap)


def _widen(problem: Problem) -> Problem | None:
    return _restate(np.dtype(np.float32), problem) if is_narrow(problem) else None


WIDEN = Rewrite("widen to float32", _widen, _wrap, lossless=True)
