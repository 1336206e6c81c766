"""Computes the gradient of a long filter on few channels as a forward convolution.

A kernel for gradients keeps filters or channels in its lanes, and a single filter fills one. In
the forward form the taps are the outputs, and they fill whole vectors.
"""

from opreg import Op, Problem
from opreg._execute.dispatched import Dispatched
from opreg.convolution._geometry import Geometry
from opreg.convolution._rewrites import WEIGHT_FORWARD_FORMS

_REWRITE, _ = WEIGHT_FORWARD_FORMS
_MOST_FILTERS = 2
_FEWEST_TAPS = 12


def has_few_long_filters(problem: Problem) -> bool:
    g = Geometry.of(problem)
    is_plain = (g.stride[-1], g.dilate[-1]) == (1, 1)
    is_long = g.groups * g.filters <= _MOST_FILTERS and g.kernel[-1] >= _FEWEST_TAPS
    return is_plain and is_long and g.products > 0 and _REWRITE.restate(problem) is not None


def as_forward(problem: Problem) -> Op:
    inner = _REWRITE.restate(problem)
    assert inner is not None
    return _REWRITE.wrap(problem, inner, Dispatched(inner))
