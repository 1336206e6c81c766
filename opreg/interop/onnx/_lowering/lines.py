"""Sees a tensor as (outer, length, inner), the form that reductions and normalisations take.

The axes are taken as they lie in memory. So the pixels of a channels-last image are the lines of
(batch, y * x, channels), those of a channels-first one are the lines of (batch * channels, y * x,
1), and neither is copied.
"""

import math
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from opreg.interop.onnx._lowering.elementwise.expressions import FLOATS
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.tensor import Sizes, Tensor, inverse


class Lines(NamedTuple):
    """Which of a tensor's axes make each of the three. Those of size 1 are in none."""

    outer: Sizes
    along: Sizes
    inner: Sizes

    @classmethod
    def moved_last(cls, x: Tensor, axes: Collection[int]) -> "Lines":
        """Return lines along all these axes. They take a copy, unless the axes lie last already."""
        order = _in_memory(x)
        along = tuple(axis for axis in order if axis in axes)
        return cls(tuple(axis for axis in order if axis not in axes), along, ())

    def _order(self, rank: int) -> Sizes:
        named = (*self.outer, *self.along, *self.inner)
        return (*(axis for axis in range(rank) if axis not in named), *named)

    def view(self, recorder: Recorder, x: Tensor) -> Tensor:
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in self]
        return recorder.reshape(x.transpose(self._order(x.ndim)), sizes)

    def restore(self, recorder: Recorder, result: Tensor, shape: Sequence[int]) -> Tensor:
        """Undo `view`, for an operator's result that should have this shape."""
        order = self._order(len(shape))
        return recorder.reshape(result, [shape[axis] for axis in order]).transpose(inverse(order))


def _in_memory(x: Tensor) -> Sizes:
    return tuple(axis for axis in x.order if x.shape[axis] > 1)


def lines_along(x: Tensor, axes: Collection[int], apart: Collection[int] = ()) -> list[Lines]:
    """Return the lines along each stretch of these axes that is one run in memory, longest first.

    The axes in `apart` join only each other.
    """
    order, found, start = _in_memory(x), [], 0
    for (is_wanted, _), members in groupby(order, lambda axis: (axis in axes, axis in apart)):
        stop = start + len(list(members))
        if is_wanted:
            found.append(Lines(order[:start], order[start:stop], order[stop:]))
        start = stop
    found.sort(key=lambda lines: -math.prod(x.shape[axis] for axis in lines.along))
    return found or [Lines(order, (), ())]


def need_floats(x: Tensor, *others: Tensor | None) -> None:
    """Decline data that is not of floats, and other inputs of another dtype."""
    dtypes = dict.fromkeys(each.dtype for each in (x, *others) if each is not None)
    if x.dtype not in FLOATS or len(dtypes) > 1:
        raise Decline(f"inputs of {' and '.join(map(str, dtypes))}")
