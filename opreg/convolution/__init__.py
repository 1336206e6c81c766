"""The convolution operators, declared through the same hook as any plugin's operators.

A backend's author needs one name from here: `Geometry.of(problem)`.
"""

import opreg
from opreg.convolution._adder_helpers import ADDER_HELPERS as _ADDER_HELPERS
from opreg.convolution._geometry import Geometry
from opreg.convolution._operators import OPERATORS as _OPERATORS
from opreg.convolution._quantized.integer import INTEGER_CONVOLUTION as _INTEGER
from opreg.convolution._quantized.operator import QUANTIZED_CONVOLUTION as _QUANTIZED
from opreg.convolution._via import KERNELS as _KERNELS

__all__ = ["Geometry"]


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return [*_OPERATORS, _QUANTIZED, _INTEGER, *_ADDER_HELPERS]


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return _KERNELS
