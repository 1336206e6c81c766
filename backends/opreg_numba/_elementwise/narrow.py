"""Applies a formula of one input in float32, where the input or the output is a 16-bit float."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opreg_numba._jit.ir import Int, Pointer, Words, loop, minimum
from opreg_numba._jit.records import Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import vector_math
from opreg_numba._micro.narrow_floats import narrowed, widened
from opreg_numba._target.types import FLOAT32, UINT16, Vectors

TASK_ELEMENTS = 1 << 14


class Conversion(NamedTuple):
    """The dtypes by name, and a formula as `Sweep` has it, or None to leave the values alone."""

    vectors: Vectors
    source: str
    target: str
    formula: Callable[..., Any] | None


class Flat(NamedTuple):
    """The elements of the array, and the formula's one constant as a float32."""

    size: Size
    constant: Table


@Routine
def convert(variant: Conversion, flat: Flat, arrays: Words, _: Words, task: Int) -> None:
    target, source = (
        Pointer.at(arrays[place], FLOAT32 if dtype == "float32" else UINT16)
        for place, dtype in enumerate((variant.target, variant.source))
    )
    first, lanes = task * TASK_ELEMENTS, variant.vectors.lanes
    stop = minimum(first + TASK_ELEMENTS, flat.size)
    whole = stop // lanes * lanes
    for width, ends in ((lanes, (first, whole)), (1, (whole, stop))):
        constant = Pointer.at(flat.constant.address, FLOAT32).broadcast(width)
        for offset in loop(*ends, width):
            value = (source + offset).load(width)
            if variant.source != "float32":
                value = widened(value, variant.source)
            if variant.formula:
                value = variant.formula(vector_math, [value], [constant])
            if variant.target != "float32":
                value = narrowed(value, variant.target)
            (target + offset).store(value)
