"""Operands on which a transform must give what a direct sum gives, to the last bit.

- Exact stays exact: a sum that no order of its terms would round is not rounded.
- A mask is a mask: data that meets only taps that are zero in every filter changes nothing.
"""

from collections.abc import Iterator

import numpy as np

from opreg._problem import Array
from opreg.cases import Expectations
from opreg.testing._case import Case
from opreg.testing._local_error import positions
from opreg.testing._operands import Arrays, expected, operands


def _term_counts(case: Case, expectations: Expectations, marks: Arrays) -> Array:
    """Count, for each output, the products of two elements that are nonzero in `marks`."""
    arrays = {name: np.zeros(shape) for name, shape in case.shapes.items()}
    arrays |= {
        name: (np.broadcast_to(m, arrays[name].shape) != 0) * 1.0 for name, m in marks.items()
    }
    return expected(case, arrays, **expectations.without_activation)


def exact_operands(
    case: Case, expectations: Expectations, random: np.random.Generator
) -> Iterator[tuple[str, Arrays, Array]]:
    """Yield a name, operands, and which outputs have sums that are exact in any order."""
    assert expectations.locality is not None
    factors, everywhere = expectations.locality.factors, np.ones(case.problem.output.shape, bool)
    whole = operands(case, random)
    yield "whole numbers", whole, everywhere
    yield "sixteenths", {name: array / 16 for name, array in whole.items()}, everywhere
    ordinary = operands(case, random, is_whole=False)
    for name in factors:
        arrays = {
            n: a if n in factors and n != name else np.zeros_like(a) for n, a in ordinary.items()
        }
        arrays[name].flat[random.integers(arrays[name].size)] = 1
        terms = _term_counts(case, expectations, {each: arrays[each] for each in factors})
        yield f"a single 1 in {name}", arrays, terms <= 1


def masked_operands(
    case: Case, expectations: Expectations, random: np.random.Generator
) -> Iterator[tuple[str, Arrays, Arrays, Array]]:
    """Yield a name, two sets of operands, and which outputs differ only in masked terms."""
    locality = expectations.locality
    assert locality is not None
    (data, weight), arrays = locality.factors, operands(case, random, is_whole=False)
    pixel, tap = (positions(arrays[name], locality) for name in locality.factors)
    is_changed = pixel >= pixel.size * 7 // 8
    reached = _term_counts(case, expectations, {data: is_changed, weight: np.ones(1)}) > 0
    for end, is_live in {"late": tap < tap.size / 2, "early": tap >= tap.size / 2}.items():
        is_spared = _term_counts(case, expectations, {data: is_changed, weight: is_live}) == 0
        # In a weight's gradient, the rule is for data that meets nothing but zeros at every tap.
        if (is_spared & reached).any() and (is_spared.all() or not locality.is_weight_gradient):
            before = arrays | {weight: arrays[weight] * is_live}
            for factor in (3, 1e20):
                after = before | {data: np.where(is_changed, arrays[data] * factor, arrays[data])}
                what = f"zeros in the {end} half of {weight}, and {data} {factor:g} times as large"
                yield what, before, after, is_spared & reached
