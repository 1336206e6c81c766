"""Lets signals of similar lengths share their plans, since each call may bring a new length.

A 1-D layer on 4100 samples and one on 7000 are both planned as for 8192. The plan is then shortened
to the length at hand. What a problem gets thus depends on that problem alone, and not on the calls
before it.
"""

import math
from contextlib import suppress
from typing import Any

from propcache import cached_property

import opreg
from opreg import Problem, TensorSpec
from opreg.extend import PlanCache
from opreg_numba._conv.algorithms import ALGORITHMS
from opreg_numba._conv.common.correlation import length_axis
from opreg_numba._select.planner import Planner
from opreg_numba._target.cpu import Cpu

_OPERATORS = ("Convolution", "Deconvolution")
# Up to this length, the best plan changes with every few samples.
_LONGEST_EXACT = 32
# From this length on, a plan has many boxes, and the length hardly matters.
_LONG = 1024
_PLANNING_CYCLES = 2e6  # about what planning one algorithm and building its tables take
_MANY_BOXES = 8
_ROUND_LENGTH_HANDICAPS = {"winograd8": 1.1}  # a round length flatters the largest tile
# A larger batch is as a rule the rows of an image, whose number changes with their length.
_MOST_SIGNALS = 16
_MAX_KEPT_BYTES = 2**16  # of one class's tables


def rounded_length(length: int) -> int:
    """Round up to the next of 48, 64, 96, 128, ... 768, 1024, and then 2048, 4096, ..."""
    unit = 1 << (length - 1).bit_length() - (2 if length <= _LONG else 0)
    return -(-length // unit) * unit


def _resized(problem: Problem, length: int) -> Problem:
    inputs, shape = {**problem.inputs}, [*problem.inputs["data"].shape]
    shape[length_axis(problem)] = length
    inputs["data"] = TensorSpec(shape, inputs["data"].dtype)
    if "residual" in inputs:
        inputs["residual"] = TensorSpec(None, inputs["residual"].dtype)
    return opreg.restate(problem, inputs=inputs)


class _Class:
    """The plans for the longest signal of a class, and the Ops that its members shorten.

    Attributes:
        bounds: Each algorithm's least cycles for an output, or its estimate once it is planned.
        takes_all: The algorithms that are known to take each signal, if they take the longest.
    """

    def __init__(self, member: Problem, length: int, cpu: Cpu) -> None:
        longest = _resized(member, length)
        self.planner, self.outputs = Planner(longest, cpu), math.prod(longest.output.shape)
        self._ops: dict[str, Any] = {}
        algorithms = ALGORITHMS[member.operator]
        self.bounds = {name: self.planner.least_cycles(name) / self.outputs for name in algorithms}
        self.takes_all = {name for name, each in algorithms.items() if each.can_shorten}
        with suppress(opreg.ShapeError):  # the kernel may be longer than the shortest signal
            shortest = Planner(
                _resized(member, length // 2 if length > _LONG else length * 2 // 3), cpu
            )
            others = algorithms.keys() - self.takes_all
            self.takes_all.update(name for name in others if not shortest.why_wrong_shape(name))

    def cycles(self, name: str) -> float:
        """Return an algorithm's estimate for each output."""
        cycles = self.planner.cycles(name) * _ROUND_LENGTH_HANDICAPS.get(name, 1) / self.outputs
        self.bounds[name] = max(self.bounds[name], cycles)
        return self.bounds[name]

    def repays_own_plans(self, name: str) -> bool:
        """Say whether much work lies in a few boxes, whose best size then depends on the length."""
        plan = self.planner.plan(name)
        return plan.cycles * plan.threads > _PLANNING_CYCLES and plan.split.boxes < _MANY_BOXES

    def op(self, name: str) -> Any:
        op = self._ops.get(name) or self.planner.op(name)
        if op.nbytes <= _MAX_KEPT_BYTES:
            self._ops[name] = op
        return op


_classes: PlanCache[_Class] = PlanCache()


class SignalPlanner:
    """Answers as a `Planner` does, from the plans of the signal's class."""

    is_empty = False

    def __init__(self, problem: Problem, cpu: Cpu, shared: _Class) -> None:
        self._problem, self._cpu, self._class = problem, cpu, shared
        self._algorithms = ALGORITHMS[problem.operator]
        self._outputs = math.prod(problem.output.shape)

    def cycles(self, name: str) -> float:
        return self._class.cycles(name) * self._outputs

    def least_cycles(self, name: str) -> float:
        return self._class.bounds[name] * self._outputs

    @cached_property
    def _exact(self) -> Planner:
        return Planner(self._problem, self._cpu)

    def why_unsupported(self, name: str) -> str | None:
        reason = self._class.planner.why_unsupported(name)
        if reason or name in self._class.takes_all:
            return reason
        return self._exact.why_unsupported(name)

    def op(self, name: str) -> opreg.Op:
        op: opreg.Op | None = None
        if self._algorithms[name].can_shorten and not self._class.repays_own_plans(name):
            op = self._class.op(name).shortened(self._problem)
        return op or self._exact.op(name)


def planner_of(problem: Problem, cpu: Cpu) -> Planner | SignalPlanner:
    """Return what plans a problem's algorithms."""
    output = problem.output.shape
    is_signal = len(output) == 3 and problem.operator in _OPERATORS and 0 not in output
    if not is_signal or output[0] > _MOST_SIGNALS:
        return Planner(problem, cpu)
    axis = length_axis(problem)
    shape = [*problem.inputs["data"].shape]
    has_holes = problem.operator == "Convolution" and problem.params.data_dilate != (1,)
    # In a product of two fresh matrices, as in attention, the weight's size changes too.
    is_product = problem.params.kernel == (1,) and "weight" not in problem.constants
    if min(shape[axis], output[axis]) <= _LONGEST_EXACT or has_holes or is_product:
        return Planner(problem, cpu)
    shape[axis] = rounded_length(shape[axis])
    inputs = problem.inputs
    # The other inputs' shapes follow from the data's and the parameters.
    key = (
        (problem.operator, problem.params, problem.num_threads, id(cpu)),
        (*shape, problem.output.dtype, *inputs, problem.constants),
    )
    if (shared := _classes.get(key)) is None:
        try:
            _classes.put(key, shared := _Class(problem, shape[axis], cpu), 0)
        except opreg.ShapeError:  # the longer signal would have more elements than an array may
            return Planner(problem, cpu)
    return SignalPlanner(problem, cpu, shared)
