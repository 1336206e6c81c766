"""The operators that work on each element alone."""

import functools
import math
from types import SimpleNamespace
from typing import Any

import numpy as np

import opreg
from opreg.activation import activate
from opreg.extend import Array
from opreg_numpy._op import NumpyOp

_PIECE_BYTES = 2**15
_BYTES = ("int8", "uint8")


def _special(name: str, x: Any, **options: Any) -> Any:
    from scipy import special  # too slow to import for the calls that need none of it

    return getattr(special, name)(x, **options)


@functools.cache
def _functions() -> Any:
    names = {"erf": "erf", "sigmoid": "expit", "ndtr": "ndtr"}
    special = {name: functools.partial(_special, scipys) for name, scipys in names.items()}
    return SimpleNamespace(**vars(np), **special)


class Cast(NumpyOp):
    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Array) -> None:
        out[...] = inputs[0]


class Activation(NumpyOp):
    def compute(self, out: Array, *inputs: Array) -> None:
        out[...] = inputs[0]
        activate(out, {"activation": self.params.act_type, "slope": self.params.slope})


class SpecialFunction(NumpyOp):
    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Array) -> None:
        (x,) = inputs
        if self.params.function == "sigmoid":
            out[...] = x
            activate(out, {"activation": "sigmoid"})
        elif self.params.function == "normal_cdf":
            _functions().ndtr(x, out=out)
        else:
            np.square(x, out=out)
            out *= -0.5
            np.exp(out, out=out)
            out *= 1 / math.sqrt(2 * math.pi)


class Elementwise(opreg.Op):
    """Runs a program piece by piece, so that its temporary arrays stay in the cache."""

    def __init__(self, problem: opreg.Problem) -> None:
        program = problem.params.program
        self._formula = program.formula
        wide = (spec.dtype for spec in problem.inputs.values() if spec.dtype.itemsize == 8)
        self._dtype = next(wide, np.dtype(np.float32))
        with np.errstate(over="ignore"):
            self._constants = list(np.array(program.constants, self._dtype))
        self._limits = np.iinfo(problem.params.to) if problem.params.to in _BYTES else None
        self.workspace = _PIECE_BYTES * (len(problem.inputs) + len(program.formula.steps) + 1)

    def compute(self, out: Array, *inputs: Array) -> None:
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
                target[...] = self._formula(_functions(), sources, self._constants)
                if limits := self._limits:
                    np.rint(np.fmin(np.fmax(target, limits.min), limits.max), out=target)
