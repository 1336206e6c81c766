"""Sums integers exactly on the floating-point kernels.

float32 holds every whole number up to 2**24. So 25 products of a uint8 and an int8, which add up to
at most 25 * 255 * 128, are exact in it, in any order. float64 goes up to 2**53, and `limbs` takes
what is larger still. The bound comes from the dtypes or, if that is too high, from the values.
A layer of 8-bit operands is the exception: the kernels that multiply bytes are faster.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.common.rewrites import in_dtype
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.quantized.rewrites import LARGEST_PRODUCT
from opreg._operators.convolution.rewrites.piece_size import batched_elements, fits
from opreg._operators.convolution.rewrites.pieces import cast_in_pieces
from opreg._operators.convolution.roles import ROLES
from opreg._operators.convolution.via.limbs import IN_LIMBS, largest_magnitude, most_terms
from opreg._operators.convolution.via.switch import BareSums, Operand, Switch
from opreg.extend import Adapter, Array, Dispatched

_IN_FLOAT32, _IN_FLOAT64 = (
    cast_in_pieces(Rewrite(f"cast to {dtype}", partial(in_dtype, dtype=dtype), Adapter))
    for dtype in ("float32", "float64")
)
# Adding up a weight's magnitudes takes as long as this many products with each of its elements.
_PRODUCTS_PER_NORM = 256
# The kernels for bytes put filters in a vector's lanes. For an image filter, floats are faster.
_FEWEST_FILTERS = 8


def _by_dtype(operand: Operand) -> int:
    dtype = operand.array.dtype
    return 1 if dtype.kind == "b" else 1 << (8 * dtype.itemsize - (dtype.kind == "i"))


def _by_value(operand: Operand) -> int:
    if "magnitude" not in operand.derived:
        operand.derived["magnitude"] = largest_magnitude(operand.array)
    return int(operand.derived["magnitude"])


class ExactFloats(Switch):
    def __init__(self, problem: Problem) -> None:
        # A transform rounds even whole numbers.
        super().__init__(dataclasses.replace(problem, accuracy="strict"))
        self._geometry = geometry = Geometry.of(problem)
        self._terms = most_terms(problem)
        self._suits_bytes = _suits_bytes(problem)
        is_reused = geometry.batch * math.prod(geometry.result) >= _PRODUCTS_PER_NORM
        pads_with_zeros = problem.params.get("pad_mode", "zeros") == "zeros"
        self._uses_norm = (
            "weight" in problem.inputs
            and ("weight" in problem.constants or is_reused)
            and (ROLES[problem.operator].output == "result" or pads_with_zeros)
        )

    def pack(self, name: str, array: Array) -> Operand:
        # The largest uint64 values wrap around, as they do when cast to int64.
        return Operand(array.view(np.int64) if array.dtype == np.uint64 else array)

    def choose(self, operands: dict[str, Operand]) -> Rewrite:
        dtypes = [operands[name].array.dtype for name in self.factors]
        if self._suits_bytes and all(dtype in (np.int8, np.uint8) for dtype in dtypes):
            return _in_bytes(*dtypes)
        bound = self._bound(operands, _by_dtype)
        if bound >= 2**24:
            bound = self._bound(operands, _by_value)
        return _IN_FLOAT32 if bound < 2**24 else _IN_FLOAT64 if bound < 2**53 else IN_LIMBS

    def op_for(self, rewrite: Rewrite) -> Op:
        if rewrite is IN_LIMBS and self.problem.operator == "Adder":
            # A distance cannot be split into limbs. The adapter casts the operands to int64.
            return Adapter(self.problem, self.problem, Dispatched(self.problem, "numpy"))
        return super().op_for(rewrite)

    def _bound(self, operands: dict[str, Operand], magnitude: Callable[[Operand], int]) -> int:
        """Return a number that no partial sum exceeds in magnitude."""
        first, second = (operands[name] for name in self.factors)
        addends = sum(magnitude(each) for n, each in operands.items() if n not in self.factors)
        if self.problem.operator == "Adder":
            return (magnitude(first) + magnitude(second)) * self._terms + addends
        weights = magnitude(second) * self._terms
        if magnitude is _by_value and self._uses_norm:
            weights = min(weights, self._norm(second))
        return magnitude(first) * weights + addends

    def _norm(self, weight: Operand) -> int:
        """Return the largest sum of the magnitudes of the weights that feed one output channel."""
        if "norm" not in weight.derived:
            grouped = self._geometry.grouped_weight(weight.array)
            summed = 2 if ROLES[self.problem.operator].output == "result" else 1
            sums = np.abs(grouped, dtype=np.float64).sum((summed, *range(3, grouped.ndim)))
            weight.derived["norm"] = sums.max(initial=0)
        return int(weight.derived["norm"])


def _suits_bytes(problem: Problem) -> bool:
    """Say whether 8-bit operands should be summed in int32: exactly, and within the workspace."""
    if problem.operator != "Convolution" or problem.params.pad_mode != "zeros":
        return False
    g = Geometry.of(problem)
    is_depthwise = g.channels_last and g.channels == g.filters == 1
    return (
        (g.groups if is_depthwise else g.filters) >= _FEWEST_FILTERS
        and most_terms(problem) * LARGEST_PRODUCT < 2**31
        and fits(problem, 4 * batched_elements(problem, g))
    )


def _restate_in_bytes(dtypes: dict[str, np.dtype[Any]], problem: Problem) -> Problem:
    inputs = {name: TensorSpec(problem.inputs[name].shape, dtype) for name, dtype in dtypes.items()}
    return opreg.restate(problem, operator="IntegerConvolution", inputs=inputs)


@cache
def _in_bytes(data: np.dtype[Any], weight: np.dtype[Any]) -> Rewrite:
    restate = partial(_restate_in_bytes, {"data": data, "weight": weight})
    return Rewrite(f"multiply {data} by {weight}", restate, BareSums)
