"""Operands on which a transform, such as Winograd's method or the FFT, may break a rule.

- Error is local. A transform mixes a whole tile of inputs, so one value of 1e20 can ruin outputs
  that do not depend on it. The error at each position must stay within a share of that position's
  own scale: the sum of its terms' magnitudes, for the filter of its group that has the largest such
  sum. In a weight's gradient a position is a tap, and its scale is the largest over channels too.
- Exact stays exact. A sum that no order of its terms would round is not rounded.
- A mask is a mask. Data that meets only taps that are zero in every filter changes nothing.
"""

from collections.abc import Iterator

import numpy as np

from opreg._problem import Array
from opreg._tuning.operands import in_double
from opreg.cases import Locality
from opreg.testing._case import Arrays, Case

_SHARE_BY_BITS = {32: 1e-3, 64: 1e-10}
_ACTIVATION_ERROR = 2e-6  # of a curve such as the sigmoid, relative to max(1, abs(value))


def locality_of(case: Case) -> Locality | None:
    """Return the form of a case's sums, or None if the rules are not defined for it."""
    output, inputs = case.problem.output, case.problem.inputs.values()
    is_wide = output.dtype.kind in "fc" and np.finfo(output.dtype).bits in _SHARE_BY_BITS
    is_empty = any(0 in spec.shape for spec in (output, *inputs))
    return case.expectations.locality if is_wide and not is_empty else None


def _positions(array: Array, locality: Locality) -> Array:
    """Number an array's positions in reading order. All channels and samples share the numbers."""
    shape = list(array.shape)
    shape[0] = shape[locality.channel_axis] = 1
    return np.arange(np.prod(shape)).reshape(shape)


def uneven_operands(
    case: Case, locality: Locality, random: np.random.Generator
) -> Iterator[tuple[str, Arrays]]:
    """Yield operands whose magnitudes differ widely from place to place, and their names."""
    (data, weight), arrays = locality.factors, case.operands(random, is_whole=False)
    x, w = arrays[data], arrays[weight]
    pixel, tap = _positions(x, locality), _positions(w, locality)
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
    if locality.is_weight_gradient:
        kinds["a fill value of 1e20 in a corner"] = np.where(pixel == 0, 1e20, x), w
        kinds["silence, and a gradient 1e9 times as large there"] = (
            x * ~is_late,
            w * 1e9 ** (tap >= tap.size * 7 // 8),
        )
    for kind, (new_x, new_w) in kinds.items():
        yield kind, arrays | {data: new_x.astype(x.dtype), weight: new_w.astype(w.dtype)}


def allowed_errors(case: Case, locality: Locality, arrays: Arrays, want: Array) -> Array:
    """Return the largest error that each output may have."""
    _, axis, groups, is_weight_gradient = locality
    magnitudes = {name: np.abs(in_double(array)) for name, array in arrays.items()}
    sums = case.expected(magnitudes, **case.expectations.without_activation)
    if is_weight_gradient:
        sums, axis = np.broadcast_to(sums.max(axis, keepdims=True), sums.shape), 0
    sums = np.moveaxis(sums, axis, 0)
    largest = sums.reshape(groups, -1, *sums.shape[1:]).max(axis=1)
    scale = np.moveaxis(largest.repeat(len(sums) // groups, axis=0), 0, axis)
    allowed: Array = scale * _SHARE_BY_BITS[np.finfo(case.problem.output.dtype).bits]
    if not case.expectations.is_exact:
        allowed += _ACTIVATION_ERROR * np.maximum(1, np.abs(want))
    return allowed


def _term_counts(case: Case, marks: Arrays) -> Array:
    """Count, for each output, the products of two elements that are nonzero in `marks`."""
    arrays = {
        name: (np.broadcast_to(marks.get(name, 0), shape) != 0) * 1.0
        for name, shape in case.shapes.items()
    }
    return case.expected(arrays, **case.expectations.without_activation)


def exact_operands(
    case: Case, locality: Locality, random: np.random.Generator
) -> Iterator[tuple[str, Arrays, Array]]:
    """Yield a name, operands, and which outputs have sums that are exact in any order."""
    factors, everywhere = locality.factors, np.ones(case.problem.output.shape, bool)
    whole = case.operands(random)
    yield "whole numbers", whole, everywhere
    yield "sixteenths", {name: array / 16 for name, array in whole.items()}, everywhere
    ordinary = case.operands(random, is_whole=False)
    for name in factors:
        arrays = {
            n: a if n in factors and n != name else np.zeros_like(a) for n, a in ordinary.items()
        }
        arrays[name].flat[random.integers(arrays[name].size)] = 1
        terms = _term_counts(case, {each: arrays[each] for each in factors})
        yield f"a single 1 in {name}", arrays, terms <= 1


def masked_operands(
    case: Case, locality: Locality, random: np.random.Generator
) -> Iterator[tuple[str, Arrays, Arrays, Array]]:
    """Yield a name, two sets of operands, and which outputs differ only in masked terms."""
    (data, weight), arrays = locality.factors, case.operands(random, is_whole=False)
    pixel, tap = _positions(arrays[data], locality), _positions(arrays[weight], locality)
    is_changed = pixel >= pixel.size * 7 // 8
    reached = _term_counts(case, {data: is_changed, weight: np.ones(1)}) > 0
    for end, is_live in {"late": tap < tap.size / 2, "early": tap >= tap.size / 2}.items():
        is_spared = _term_counts(case, {data: is_changed, weight: is_live}) == 0
        # In a weight's gradient, the rule is for data that meets nothing but zeros at every tap.
        if (is_spared & reached).any() and (is_spared.all() or not locality.is_weight_gradient):
            before = arrays | {weight: arrays[weight] * is_live}
            for factor in (3, 1e20):
                after = before | {data: np.where(is_changed, arrays[data] * factor, arrays[data])}
                what = f"zeros in the {end} half of {weight}, and {data} {factor:g} times as large"
                yield what, before, after, is_spared & reached
