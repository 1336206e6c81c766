"""Converts between float32 and the 16-bit floats for a rewrite, which NumPy is slow at."""

import numpy as np

from opreg import Op, Problem, TensorSpec, restate
from opreg.extend import Array, Dispatched

# NumPy is done with fewer elements than this before a kernel would be planned.
_FEWEST_ELEMENTS = 4096


class Caster:
    """Copies C-contiguous arrays to another dtype, under the settings of a problem."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._ops: dict[tuple[object, ...], Op] = {}

    def copy(self, out: Array, array: Array) -> None:
        if array.size < _FEWEST_ELEMENTS:
            with np.errstate(all="ignore"):
                out[...] = array
            return
        key = array.shape, array.dtype, out.dtype
        if key not in self._ops:
            inputs, params = {"data": TensorSpec(array.shape, array.dtype)}, {"to": out.dtype.name}
            cast = restate(
                self._problem, operator="Cast", inputs=inputs, params=params, constants=()
            )
            self._ops[key] = Dispatched(cast)
        self._ops[key].compute(out, array)

    def widened(self, array: Array) -> Array:
        wide = np.empty(array.shape, np.float32)
        self.copy(wide, array)
        return wide
