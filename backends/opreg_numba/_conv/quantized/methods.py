"""Lists the ways in which each 8-bit kernel can run a layer, and says when Winograd's is faster."""

import functools
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opreg import Problem
from opreg_numba._conv.quantized import plan as untiled
from opreg_numba._conv.quantized.plan import QuantizedPlan
from opreg_numba._conv.quantized.winograd import plan as tiled
from opreg_numba._conv.quantized.winograd.matrices import LARGE, SMALL, Tiling
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.dots import Dot
from opreg_numba._target.types import INT16

# Winograd's weights are several times as large, and in a network they come from memory.
_WINOGRAD_HANDICAP = 1.1


class Method(NamedTuple):
    """A dot instruction and, for Winograd's method, the size of its tiles."""

    dot: Dot
    tiling: Tiling | None = None

    def is_exact_for(self, weight: NDArray[Any]) -> bool:
        """Say whether it can take this centered weight."""
        if self.tiling:
            return self.tiling.is_exact_for(weight)
        return self.dot.weight.itemsize >= weight.itemsize


def why_unsupported(problem: Problem, cpu: Cpu, algorithm: str) -> str | None:
    if algorithm == "winograd":
        return tiled.why_unsupported(problem, cpu)
    return untiled.why_unsupported(problem, cpu, algorithm)


@functools.lru_cache(maxsize=8)
def plan_of(problem: Problem, cpu: Cpu, algorithm: str, method: Method) -> QuantizedPlan:
    if method.tiling:
        return tiled.plan_of(problem, cpu, method.dot, method.tiling)
    return untiled.plan_of(problem, cpu, method.dot, algorithm)


def methods_of(problem: Problem, cpu: Cpu, algorithm: str, flags: frozenset[str]) -> list[Method]:
    """List them for a CPU with these features, the fastest first. The last takes any weight."""
    dots = [dot for dot in cpu.dots if flags.issuperset(dot.needs)]
    if algorithm != "winograd":
        return [Method(dot) for dot in dots]
    dot = next(dot for dot in dots if dot.source == INT16)
    methods = [Method(dot, LARGE), Method(dot, SMALL)]
    large, small = (plan_of(problem, cpu, algorithm, method) for method in methods)
    is_better = large.cycles < small.cycles and large.scratch_bytes <= large.work.workspace
    return methods if is_better else methods[1:]


def winograd_ratio(problem: Problem, cpu: Cpu, flags: frozenset[str]) -> float:
    """Return the estimated time of Winograd's method over that of the direct sum."""
    winograd, direct = (
        plan_of(problem, cpu, name, methods_of(problem, cpu, name, flags)[0]).cycles
        for name in ("winograd", "direct")
    )
    return _WINOGRAD_HANDICAP * winograd / direct
