"""Moving data needs only the size of an item, so all dtypes of one size share their code."""

from typing import Any

import numpy as np

from opreg_numba._target.cpu import Cpu
from opreg_numba._target.types import FLOAT32, FLOAT64, UINT8, UINT16, Vectors

_CARRIERS = (FLOAT64, FLOAT32, UINT16, UINT8)


def carrier_of(cpu: Cpu, dtype: np.dtype[Any]) -> tuple[Vectors, int]:
    """Return the vectors that carry a dtype's bits, and how many lanes one item takes."""
    element = next(each for each in _CARRIERS if dtype.itemsize % each.itemsize == 0)
    return Vectors.carrying(cpu, element), dtype.itemsize // element.itemsize
