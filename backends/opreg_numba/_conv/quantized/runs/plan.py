"""Says which layers the kernel for runs takes, and which it is the best for."""

import math
from typing import NamedTuple

from opreg import Problem
from opreg.convolution import Geometry
from opreg_numba._conv.quantized.plan import MOST_OFFSET, MOST_TERMS
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.dots import PLAIN_BYTES, Dot
from opreg_numba._target.sizes import round_up

WORDS = 4
RUN = 4 * WORDS  # channels
_FEWEST_FILTERS = 32  # that repay staging each pixel once for each tap


class Layer(NamedTuple):
    """The sizes that a weight fixes."""

    filters: int
    taps: int
    channels: int

    @classmethod
    def of(cls, problem: Problem) -> "Layer":
        filters, *kernel, channels = problem.inputs["weight"].shape
        return cls(int(filters), int(math.prod(kernel)), int(channels))

    @property
    def depth(self) -> int:
        """The terms of a sum. The last run of each tap overlaps the one before, if need be."""
        return self.taps * round_up(self.channels, RUN)


def byte_dot(cpu: Cpu, flags: frozenset[str]) -> Dot:
    """Return the best instruction that multiplies bytes, even if it saturates."""
    dots = (dot for dot in (*cpu.dots, *cpu.saturating) if flags.issuperset(dot.needs))
    return next((dot for dot in dots if dot.source.itemsize == 1), PLAIN_BYTES)


def why_unsupported(problem: Problem) -> str | None:
    shape = Geometry.of(problem)
    if not shape.products or 0 in shape.image:
        return "an empty array"
    if (terms := shape.channels * math.prod(shape.kernel)) > MOST_TERMS:
        return f"{terms} terms in a sum, more than {MOST_TERMS}"
    if max(*shape.stride, *shape.dilate, *(abs(pad[0]) for pad in shape.pad)) > MOST_OFFSET:
        return f"a stride, dilation or pad above {MOST_OFFSET}"
    return None


def is_best(problem: Problem, cpu: Cpu, flags: frozenset[str]) -> bool:
    """Beside an exact instruction, it has only a dynamic product's weights in bytes to offer."""
    layer, dot, params = Layer.of(problem), byte_dot(cpu, flags), problem.params
    is_dynamic = problem.inputs["data"].dtype.kind == "f"
    if not dot.widener:
        return is_dynamic and layer.taps == 1 and dot != PLAIN_BYTES
    suits_winograd = params.kernel[-2:] == (3, 3) and {*params.stride, *params.dilate} == {1}
    return layer.taps == 1 or (layer.filters >= _FEWEST_FILTERS and not suits_winograd)
