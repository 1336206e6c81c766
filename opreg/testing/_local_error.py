"""Checks that a transform's rounding error stays local.

Winograd and FFT kernels mix a whole tile of inputs, so one value of 1e20 can ruin outputs that do
not depend on it. The error at each position must stay within a share of that position's own scale:
the sum of its terms' magnitudes, for the filter of its group that has the largest such sum.
In a weight's gradient a position is a tap, and its scale is the largest over the channels too.
"""

from collections.abc import Iterator

import numpy as np

from opreg._problem import Array
from opreg._tuning.precision import in_double
from opreg.cases import Expectations, Locality
from opreg.testing._case import Case
from opreg.testing._operands import Arrays, expected, operands

_SHARE_BY_BITS = {32: 1e-3, 64: 1e-10}
_ACTIVATION_ERROR = 2e-6  # of a curve such as the sigmoid, relative to max(1, abs(value))


def positions(array: Array, locality: Locality) -> Array:
    """Number an array's positions in reading order. All channels and samples share the numbers."""
    shape = list(array.shape)
    shape[0] = shape[locality.channel_axis] = 1
    return np.arange(np.prod(shape)).reshape(shape)


def uneven_operands(
    case: Case, expectations: Expectations, random: np.random.Generator
) -> Iterator[tuple[str, Arrays]]:
    """Yield operands whose magnitudes differ widely from place to place, and their names."""
    assert expectations.locality is not None
    data, weight = expectations.locality.factors
    arrays = operands(case, random, is_whole=False)
    x, w = arrays[data], arrays[weight]
    pixel, tap = positions(x, expectations.locality), positions(w, expectations.locality)
    spot = np.arange(x.size).reshape(x.shape) == random.integers(x.size)
    is_late, is_seen = pixel > pixel.size // 2, tap <= tap.size // 2
    kinds = {
        "a fill value of 1e20": (np.where(spot, 1e20, x), w),
        "one value of 1e6": (np.where(spot, 1e6, x), w),
        "a causal mask, and a future 1e9 times as large": (x * 1e9**is_late, w * is_seen),
        "a mask on the early taps, and a past 1e9 times as large": (
            x * 1e9**~is_late,
            w * ~is_seen,
        ),
        "sparse data": (np.ones_like(x) * (pixel == random.integers(pixel.size)), np.abs(w)),
        "data that ends in silence": (x * ~is_late, w),
    }
    if expectations.locality.is_weight_gradient:
        kinds["a fill value of 1e20 in a corner"] = np.where(pixel == 0, 1e20, x), w
        kinds["silence, and a gradient 1e9 times as large there"] = (
            x * ~is_late,
            w * 1e9 ** (tap >= tap.size * 7 // 8),
        )
    for kind, (new_x, new_w) in kinds.items():
        yield kind, arrays | {data: new_x.astype(x.dtype), weight: new_w.astype(w.dtype)}


def allowed_errors(case: Case, expectations: Expectations, arrays: Arrays, want: Array) -> Array:
    """Return the largest error that each output may have."""
    assert expectations.locality is not None
    _, axis, groups, is_weight_gradient = expectations.locality
    magnitudes = {name: np.abs(in_double(array)) for name, array in arrays.items()}
    sums = expected(case, magnitudes, **expectations.without_activation)
    if is_weight_gradient:
        sums, axis = np.broadcast_to(sums.max(axis, keepdims=True), sums.shape), 0
    sums = np.moveaxis(sums, axis, 0)
    largest = sums.reshape(groups, -1, *sums.shape[1:]).max(axis=1)
    scale = np.moveaxis(largest.repeat(len(sums) // groups, axis=0), 0, axis)
    allowed: Array = scale * _SHARE_BY_BITS[np.finfo(case.problem.output.dtype).bits]
    if not expectations.is_exact:
        allowed += _ACTIVATION_ERROR * np.maximum(1, np.abs(want))
    return allowed


def is_promised(case: Case, expectations: Expectations) -> bool:
    """Say whether the rules for a transform are defined for this case."""
    specs = (case.problem.output, *case.problem.inputs.values())
    dtype = case.problem.output.dtype
    is_wide = dtype.kind in "fc" and np.finfo(dtype).bits in _SHARE_BY_BITS
    return bool(expectations.locality) and is_wide and not any(0 in spec.shape for spec in specs)
