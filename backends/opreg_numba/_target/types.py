"""The number types that a kernel reads, sums in and writes, and the vectors that hold them."""

from typing import Any, NamedTuple

import numpy as np

from opreg_numba._target.cpu import Cpu
from opreg_numba._target.dots import Dot
from opreg_numba._target.elements import FLOAT32 as FLOAT32
from opreg_numba._target.elements import FLOAT64 as FLOAT64
from opreg_numba._target.elements import INT8 as INT8
from opreg_numba._target.elements import INT16 as INT16
from opreg_numba._target.elements import INT32 as INT32
from opreg_numba._target.elements import UINT8 as UINT8
from opreg_numba._target.elements import UINT16 as UINT16
from opreg_numba._target.elements import Element as Element
from opreg_numba._target.sizes import CACHE_LINE

_MAX_TRANSPOSE_BYTES = 32  # wider rows would need shuffles across many lanes


class Types(NamedTuple):
    """The number types of one kernel.

    Attributes:
        accumulator: What the sums, the bias and the scratch buffers hold.
        dot: The instruction that multiplies integers. Their `weight` is then a word of several.
    """

    source: Element
    weight: Element
    accumulator: Element
    output: Element
    dot: Dot | None = None


# The types that there are kernels for, by the dtype of the result.
TYPES = {np.dtype(each.name): Types(each, each, each, each) for each in (FLOAT32, FLOAT64)}


class Vectors(NamedTuple):
    """A kernel's types, and how many accumulators fill one vector register."""

    types: Types
    lanes: int

    @classmethod
    def of(cls, cpu: Cpu, dtype: np.dtype[Any]) -> "Vectors":
        types = TYPES[dtype]
        return cls(types, cpu.vector_bytes // types.accumulator.itemsize)

    @classmethod
    def carrying(cls, cpu: Cpu, element: Element) -> "Vectors":
        """Return the vectors that only move items of this type."""
        return cls(Types(element, element, element, element), cpu.vector_bytes // element.itemsize)

    @property
    def element(self) -> Element:
        """The accumulator's type."""
        return self.types.accumulator

    @property
    def itemsize(self) -> int:
        """The bytes of one accumulator."""
        return self.types.accumulator.itemsize

    @property
    def line(self) -> int:
        """The accumulators in a cache line."""
        return CACHE_LINE // self.types.accumulator.itemsize

    @property
    def transposed(self) -> int:
        """The side of the largest square that is transposed in registers."""
        return min(self.lanes, _MAX_TRANSPOSE_BYTES // self.types.accumulator.itemsize)
