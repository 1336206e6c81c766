"""Hands the sums of an 8-bit `Convolution` to the kernels that multiply bytes."""

import functools
from typing import Any

import numpy as np

import opreg
from opreg import Problem, Rewrite, TensorSpec
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.quantized.rewrites import LARGEST_PRODUCT
from opreg._operators.convolution.rewrites.piece_size import batched_elements, fits
from opreg._operators.convolution.via.limbs import most_terms
from opreg._operators.convolution.via.switch import BareSums

# Those kernels put filters in a vector's lanes. For an image filter, floats are faster.
_FEWEST_FILTERS = 8


def suits_bytes(problem: Problem) -> bool:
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


def _restate(dtypes: dict[str, np.dtype[Any]], problem: Problem) -> Problem:
    inputs = {name: TensorSpec(problem.inputs[name].shape, dtype) for name, dtype in dtypes.items()}
    return opreg.restate(problem, operator="IntegerConvolution", inputs=inputs)


@functools.cache
def in_bytes(data: np.dtype[Any], weight: np.dtype[Any]) -> Rewrite:
    restate = functools.partial(_restate, {"data": data, "weight": weight})
    return Rewrite(f"multiply {data} by {weight}", restate, BareSums)
