"""Runs float16 and bfloat16 on a float32 kernel, which is how they are summed anyway.

A large problem is run in pieces, and each piece is widened as it is copied to its buffer.
"""

from functools import partial

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._linear.dtypes import is_narrow
from opreg.convolution._geometry import Geometry
from opreg.convolution._rewrites.adapter import Adapter
from opreg.convolution._rewrites.piece_op import InPieces, restate_as_piece
from opreg.convolution._rewrites.piece_size import (
    batched_elements,
    choose_piece,
    with_less_workspace,
)

_WIDE = np.dtype(np.float32)


def _wide_bytes(problem: Problem, geometry: Geometry) -> int:
    return batched_elements(problem, geometry) * _WIDE.itemsize


def _piece_of(problem: Problem) -> Geometry | None:
    nbytes = partial(_wide_bytes, problem)
    return choose_piece(problem, nbytes(Geometry.of(problem)), nbytes)


def _restate(problem: Problem) -> Problem | None:
    if not is_narrow(problem):
        return None
    inputs = {
        name: TensorSpec(spec.shape, _WIDE) if spec.dtype == problem.output.dtype else spec
        for name, spec in problem.inputs.items()
    }
    wide = opreg.restate(problem, inputs=inputs)
    if (piece := _piece_of(problem)) is not None:
        wide = restate_as_piece(wide, piece)
    return with_less_workspace(wide, _wide_bytes(wide, Geometry.of(wide)))


def _wrap(outer: Problem, inner: Problem, op: Op) -> Op:
    wrapped = (Adapter if _piece_of(outer) is None else InPieces)(outer, inner, op)
    wrapped.workspace += _wide_bytes(inner, Geometry.of(inner))
    return wrapped


WIDEN = Rewrite("widen to float32", _restate, _wrap, lossless=True)
