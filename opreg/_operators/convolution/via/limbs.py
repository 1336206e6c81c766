"""Sums integers that are too large for float64, by cutting them into limbs that are not.

In decimal, 1234 * 56 is 12 * 56 * 100 + 34 * 56. Each pair of limbs is one float64 convolution,
whose result is shifted and added in int64. So a sum past 2**63 wraps around, as NumPy's does.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opreg import Op, Problem, Rewrite
from opreg._operators.common.rewrites import in_dtype
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.piece_size import batched_elements
from opreg._operators.convolution.rewrites.pieces import in_pieces_or_whole
from opreg._operators.convolution.roles import ROLES
from opreg._operators.convolution.via.switch import BareSums, bare
from opreg.extend import Adapter, Array


def largest_magnitude(array: Array) -> int:
    lowest = int(array.min(initial=0)) if array.dtype.kind == "i" else 0
    return max(-lowest, int(array.max(initial=0)))


def most_terms(problem: Problem) -> int:
    """Return a bound on the number of products in one output."""
    g, output = Geometry.of(problem), ROLES[problem.operator].output
    if output == "weight":
        return g.batch * math.prod(g.result)
    if output == "result":
        return g.channels * math.prod(g.kernel)
    if problem.params.get("pad_mode", "zeros") != "zeros":
        # An element also collects from the padding that was copied from it.
        copies = math.prod(1 + max(before, 0) + max(after, 0) for before, after in g.pad)
        return g.filters * math.prod(g.kernel) * copies
    periods = (stride // math.gcd(stride, d) for stride, d in zip(g.stride, g.dilate, strict=True))
    return g.filters * math.prod(-(-taps // n) for taps, n in zip(g.kernel, periods, strict=True))


def _limb_bits(problem: Problem) -> int:
    return max(1, (53 - most_terms(problem).bit_length()) // 2)


def _restate(problem: Problem) -> Problem:
    return in_dtype(bare(problem), np.float64)


class _InLimbs(BareSums):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._bits = _limb_bits(outer)
        self.packing = self.packing, self._bits

    def _limbs(self, array: Array) -> Iterator[Array]:
        """Yield the limbs from the lowest up. Only the last has a sign."""
        rest = array.astype(np.int64)
        for _ in range((largest_magnitude(array).bit_length() - 1) // self._bits):
            yield (rest & ((1 << self._bits) - 1)).astype(np.float64)
            rest >>= self._bits
        yield rest.astype(np.float64)

    def pack(self, name: str, array: Array) -> Any:
        if name not in self.inner.inputs:
            return array
        return [Adapter.pack(self, name, limb) for limb in self._limbs(array)]

    def sum(self, out: Array, packed: dict[str, Any]) -> None:
        limbs = [enumerate(packed[name]) for name in self.inner.inputs]
        sums, whole = np.empty(out.shape, np.float64), np.empty_like(out)
        out.fill(0)
        for (low, first), (high, second) in itertools.product(*limbs):
            if (shift := (low + high) * self._bits) < 64:
                self.op.compute(sums, first, second)
                whole[...] = sums
                whole <<= shift
                out += whole


def _copied(problem: Problem, geometry: Geometry) -> int:
    """Count the limbs, and two more copies: while cutting an input, or while adding to `out`."""
    return (-(-64 // _limb_bits(problem)) + 2) * batched_elements(problem, geometry)


IN_LIMBS, _ = in_pieces_or_whole(Rewrite("sum in limbs", _restate, _InLimbs), _copied)
