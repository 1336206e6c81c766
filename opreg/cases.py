"""How an operator tells the conformance kit which calls to try, and how to judge them.

The kit builds each call from knobs: named values, such as `stride` or `batch`, that it draws and
later simplifies one at a time. A knob has the name by which `when` tests it, so a kernel's
conditions tell the kit which values to try.

`Knobs` holds one value for each knob, and `Shapes` each input's shape. `SIZES` are good sizes for
an axis, and `TENS` and `HUNDREDS` lengths to stretch one to.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg._problem import Array, Problem

__all__ = [
    "HUNDREDS",
    "SIZES",
    "TENS",
    "CaseGuide",
    "Expectations",
    "Knob",
    "Knobs",
    "Locality",
    "Shapes",
    "per_axis",
]

Knobs = dict[str, Any]  # one value for each knob
Shapes = dict[str, tuple[int, ...]]

# Sizes for an axis, on both sides of the usual vector widths.
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 23, 33, 67)
# How long the kit makes one axis at a time, to pass every usual block size.
HUNDREDS, TENS = 600, 70
_ELEMENTS = 20_000  # the most that one array of a case usually has


class Knob(NamedTuple):
    """The values worth trying, the simplest first. One that is listed twice is drawn more often."""

    values: Sequence[Any]
    is_per_axis: bool = False


def per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    """Repeat or shorten a value to one item for each axis: (1, 2) at rank 3 gives (1, 2, 1)."""
    items = value if isinstance(value, tuple) else (value,)
    return tuple(items[axis % len(items)] for axis in range(rank))


class Locality(NamedTuple):
    """Describes a sum of products on which a transform must keep the rules for accuracy.

    Attributes:
        factors: The names of the data, and of the input that acts as its weight.
        channel_axis: In the factors and the output. Axis 0 is not spatial either.
        groups: The equal runs of the output's channels, or of axis 0 in a weight's gradient.
    """

    factors: tuple[str, str]
    channel_axis: int
    groups: int
    is_weight_gradient: bool


class Expectations(NamedTuple):
    """What the kit may demand of a kernel on one problem. The defaults suit any operator.

    Attributes:
        terms: The most terms in the sum for one output. The allowed error grows with it.
        is_exact: Whether inputs of small whole numbers must give the exact result.
        without_activation: The changes to the parameters that turn off a fused activation. The
            allowed error is relative to the values before the activation.
        non_finite: Pairs of an input and NaN or Inf. With that value in one element, exactly the
            reference's outputs must be non-finite. None means a NaN in the first input.
        factors: The names of the data and the weight, if each term is a product of the two. A NaN
            in the weight must then show in every output where it meets the data. It may or may not
            show where it meets only padding.
        locality: Is set if a transform must keep exact sums, masks and local error.
        has_gradient: Is False for a call that the gradient rule refuses on purpose.
    """

    terms: int = 1
    is_exact: bool = False
    without_activation: Mapping[str, Any] = {}
    non_finite: Sequence[tuple[str, float]] | None = None
    factors: tuple[str, str] | None = None
    locality: Locality | None = None
    has_gradient: bool = True


class CaseGuide(ABC):
    """Builds valid calls of one operator, whose shapes random draws would seldom get right.

    A subclass needs only `knobs` and `call`.

    Attributes:
        knobs: The knobs for the shapes and the parameters. The kit adds `dtype`, unless it is
            here, and `accuracy` and `num_threads`.
        edges: Pairs of a knob and a value that get a case of their own, whatever the kernel.
        long_axes: The knobs that are sizes, each with the most that it is stretched to.
        typical: A small call in which nothing is trivial. The kit stretches its axes in turn.
        tiled: Calls that span several tiles of a transform, to see whether its error is local.
            Of these and of `typical`, the kit takes as many values as the kernel allows.
        steps_allowed: How far an integer result may be from the reference's, if it was rounded.
    """

    knobs: Mapping[str, Knob]
    edges: Sequence[tuple[str, Any]] = ()
    long_axes: Mapping[str, int] = {"size": HUNDREDS}
    typical: Mapping[str, Any] = {"size": 3}
    tiled: Sequence[Knobs] = ()
    steps_allowed = 0

    def __init__(self, operator: Any = None) -> None:
        """Take the declaration, which a guide that serves several operators can read."""
        self.operator = operator

    def rank(self, knobs: Knobs) -> int:
        """Return how many values to draw for a knob that has one for each axis."""
        return int(knobs.get("rank", 1))

    def setting(self, name: str, value: Any) -> Knobs | None:
        """Return the knobs that make `when.<name>(value)` true.

        For example, `when.ndim(4)` may need {"rank": 2}. None means to set the knob called `name`.
        """
        return None

    @abstractmethod
    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        """Return the inputs' shapes and the parameters, or raise `OpregError` if there are none.

        `params` holds the knobs that are parameters and differ from their defaults.
        """

    def dtypes(self, knobs: Knobs) -> dict[str, str]:
        """Return the dtype of each input that does not have the one of the knob `dtype`."""
        return {}

    def operands(
        self, problem: Problem, random: "np.random.Generator", is_whole: bool
    ) -> dict[str, Array]:
        """Draw the inputs that cannot hold just any numbers, such as indices, for `compare` too.

        If `is_whole`, rounding should not affect the result.
        """
        return {}

    def cost(self, problem: Problem) -> float:
        """Say how slow a problem is to check, where 1 is as slow as is usually allowed."""
        specs = (*problem.inputs.values(), *problem.outputs)
        return float(max(math.prod(each.shape) for each in specs) / _ELEMENTS)

    def expectations(self, problem: Problem) -> Expectations:
        """Say what a kernel's results on this problem must satisfy."""
        return Expectations()
