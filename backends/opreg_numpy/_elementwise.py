"""Runs an elementwise program piece by piece, so that its temporary arrays stay in the cache."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

import opreg

_PIECE_BYTES = 2**15
_XP = SimpleNamespace(**vars(np), erf=special.erf, sigmoid=special.expit)


class Elementwise(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        program = problem.params.program
        self._formula = program.formula
        is_double = any(spec.dtype == np.float64 for spec in problem.inputs.values())
        self._dtype = np.dtype(np.float64 if is_double else np.float32)
        with np.errstate(over="ignore"):
            self._constants = list(np.array(program.constants, self._dtype))
        self._limits = np.iinfo(problem.params.to) if problem.output.dtype.kind in "iu" else None
        self.workspace = _PIECE_BYTES * (len(problem.inputs) + len(program.formula.steps) + 1)

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        roles: Any = [["writeonly", "contig"]] + [["readonly", "contig"]] * len(inputs)
        with (
            np.errstate(all="ignore"),
            np.nditer(
                np.atleast_1d(out, *inputs),  # NumPy 2.0 does not write a cast scalar back
                flags=["external_loop", "buffered"],
                op_flags=roles,
                op_dtypes=[self._dtype] * len(roles),
                order="C",
                casting="unsafe",
                buffersize=_PIECE_BYTES // self._dtype.itemsize,
            ) as pieces,
        ):
            for target, *sources in pieces:
                target[...] = self._formula(_XP, sources, self._constants)
                if limits := self._limits:
                    np.rint(np.fmin(np.fmax(target, limits.min), limits.max), out=target)
