"""Sees contiguous data of any rank as three axes, of which the middle one is worked along."""

import math
import re
from typing import NamedTuple

from opreg import Problem

# How the axes may follow each other. An axis is "a" if `axis` names it and "o" otherwise, and is a
# capital if gamma and beta vary along it.
_BY_POSITION = re.compile(r"o*(?P<along>A*)o*(?P<group>)")
_BY_LINE = (
    re.compile(r"o*O*(?P<group>A*)(?P<along>a+)"),
    re.compile(r"o*O*(?P<along>a*)O*(?P<group>A*)"),
    re.compile(r"o*(?P<along>a+)o*(?P<group>a*)"),
)


class Lines(NamedTuple):
    """A call's data as (outer, length, inner), in which a line is `data[o, :, i]`.

    For example, axis 1 of a (2, 3, 8, 8) array makes the lines of (2, 3, 64).

    Attributes:
        group: How many lines share their totals, as the channels of a group norm do. They are
            neighbours on the inner axis or, if that has size 1, on the outer.
        period: None if gamma and beta have a value for each position in a line. Otherwise they have
            one for each line, and repeat after this many.
    """

    outer: int
    length: int
    inner: int
    group: int = 1
    period: int | None = None

    @classmethod
    def along(cls, problem: Problem) -> "Lines":
        """Return the lines of an operator whose `axis` is one number."""
        shape = problem.inputs["data"].shape
        at = len(shape) + problem.params.axis
        return cls(math.prod(shape[:at]), shape[at], math.prod(shape[at + 1 :]))

    @classmethod
    def of(cls, problem: Problem) -> "Lines | None":
        """Return the lines of a `Reduce` or a `Normalize`, or None if its axes make none."""
        shape, *factors = (spec.shape for spec in problem.inputs.values())
        factor, *others = [(1,) * (len(shape) - len(each)) + each for each in factors] or [()]
        if any(each != factor for each in others):
            return None
        axes = [axis for axis in range(-len(shape), 0) if shape[axis] != 1]
        letters = "".join(
            "oaOA"[(axis in problem.params.axis) + 2 * bool(factor and factor[axis] != 1)]
            for axis in axes
        )
        sizes = [shape[axis] for axis in axes]
        for form in (_BY_POSITION, *_BY_LINE):
            if found := form.fullmatch(letters):
                start, stop = found.span("along")
                parts = sizes[:start], sizes[start:stop], sizes[stop:]
                outer, length, inner = map(math.prod, parts)
                group = math.prod(sizes[slice(*found.span("group"))])
                period = None if form is _BY_POSITION else math.prod(factor)
                return cls(outer, length, inner, group, period)
        return None
