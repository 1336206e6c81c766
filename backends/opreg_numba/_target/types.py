"""The number types that a kernel reads, sums in and writes, and the vectors that hold them."""

from typing import Any, NamedTuple

import numpy as np

from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import CACHE_LINE

_MAX_TRANSPOSE_BYTES = 32  # wider rows would need shuffles across many lanes


class Element(NamedTuple):
    """One number type, by NumPy's name for it."""

    name: str
    itemsize: int


class Types(NamedTuple):
    """The number types of one kernel.

    Attributes:
        accumulator: What the sums, the bias and the scratch buffers hold.
        taps_per_dot: How many products one instruction adds to each lane of the accumulator.
    """

    source: Element
    weight: Element
    accumulator: Element
    output: Element
    taps_per_dot: int


FLOAT32, FLOAT64 = Element("float32", 4), Element("float64", 8)
UINT8, UINT16 = Element("uint8", 1), Element("uint16", 2)  # only for moving data

# The types that there are kernels for, by the dtype of the result.
TYPES = {np.dtype(each.name): Types(each, each, each, each, 1) for each in (FLOAT32, FLOAT64)}


class Vectors(NamedTuple):
    """A kernel's types, and how many accumulators fill one vector register."""

    types: Types
    lanes: int

    @classmethod
    def of(cls, cpu: Cpu, dtype: np.dtype[Any]) -> "Vectors":
        types = TYPES[dtype]
        return cls(types, cpu.vector_bytes // types.accumulator.itemsize)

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
