"""Lets signals of similar lengths share one search, since each call may bring a new length.

A 1-D layer on 4100 samples and one on 7000 are both planned as for 8192. The plan is then shortened
to the length at hand. What a problem gets thus depends on that problem alone, and not on the calls
before it.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from propcache import cached_property

import opreg
from opreg import Problem, TensorSpec
from opreg_numba._conv.algorithms import ALGORITHMS
from opreg_numba._conv.common.correlation import length_axis
from opreg_numba._select.survey import Survey
from opreg_numba._target.cpu import Cpu

_OPERATORS = ("Convolution", "Deconvolution")
# Up to this length, the best plan changes with every few samples.
_LONGEST_EXACT = 32
# From this length on, a plan has many boxes, and the length hardly matters.
_LONG = 1024
_PLANNING_CYCLES = 2e6  # about what planning one algorithm and building its tables take
_MANY_BOXES = 8
_CLOSE = 1.1  # the ratio of estimates within which a rounder length could decide
# A larger batch is as a rule the rows of an image, whose number changes with their length.
_MOST_SIGNALS = 16
_MAX_CLASSES = 512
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
    """The search for the longest signal of a class, and the Ops that its members shorten.

    Attributes:
        takes_all: The algorithms that are known to take each signal, if they take the longest.
    """

    def __init__(self, member: Problem, length: int, cpu: Cpu) -> None:
        longest = _resized(member, length)
        self.survey, self.outputs = Survey(longest, cpu), math.prod(longest.output.shape)
        self._longest, self._length, self._cpu = longest, length, cpu
        self._ops: dict[str, Any] = {}
        algorithms = ALGORITHMS[member.operator]
        self.takes_all = {name for name, each in algorithms.items() if each.can_shorten}
        with suppress(opreg.ShapeError):  # the kernel may be longer than the shortest signal
            shortest = Survey(
                _resized(member, length // 2 if length > _LONG else length * 2 // 3), cpu
            )
            others = algorithms.keys() - self.takes_all
            self.takes_all.update(name for name in others if not shortest.why_wrong_shape(name))

    @cached_property
    def fastest(self) -> str:
        """The winner. A round length flatters large tiles, so those must win at another too."""
        survey, algorithms = self.survey, ALGORITHMS[self._longest.operator]
        winner = survey.fastest
        rivals = [
            name
            for name in survey.planned
            if winner
            and algorithms[name].is_transform
            and algorithms[name].handicap < algorithms[winner].handicap
            and self.fits_workspace(name)
            and survey.cycles(name) < _CLOSE * survey.cycles(winner)
        ]
        with suppress(opreg.ShapeError):  # the kernel may be longer than that
            if rivals:
                inside = Survey(_resized(self._longest, self._length * 5 // 6 | 1), self._cpu)
                return min([winner, *rivals], key=lambda n: survey.cycles(n) + inside.cycles(n))
        return winner

    def fits_workspace(self, name: str) -> bool:
        plan = self.survey.plan(name)
        return plan.scratch_bytes <= plan.work.workspace

    def repays_own_plans(self, name: str) -> bool:
        """Say whether much work lies in a few boxes, whose best size then depends on the length."""
        plan = self.survey.plan(name)
        return plan.cycles * plan.threads > _PLANNING_CYCLES and plan.split.boxes < _MANY_BOXES

    def op(self, name: str) -> Any:
        op = self._ops.get(name) or self.survey.op(name)
        if op.nbytes <= _MAX_KEPT_BYTES:
            self._ops[name] = op
        return op


_classes: OrderedDict[Hashable, _Class] = OrderedDict()


class SignalSurvey:
    """Answers as a `Survey` does, from the search for the signal's class."""

    is_empty = False

    def __init__(self, problem: Problem, cpu: Cpu, shared: _Class) -> None:
        self._problem, self._cpu, self._class = problem, cpu, shared
        self._algorithms = ALGORITHMS[problem.operator]

    def cycles(self, name: str) -> float:
        share = math.prod(self._problem.output.shape) / self._class.outputs
        return self._class.survey.cycles(name) * share

    @cached_property
    def _exact(self) -> Survey:
        return Survey(self._problem, self._cpu)

    def fits_workspace(self, name: str) -> bool:
        return self._class.fits_workspace(name)

    def why_unsupported(self, name: str) -> str | None:
        reason = self._class.survey.why_unsupported(name)
        if reason or name in self._class.takes_all:
            return reason
        return self._exact.why_unsupported(name)

    @property
    def fastest(self) -> str:
        name = self._class.fastest
        return self._exact.fastest if name and self.why_unsupported(name) else name

    def op(self, name: str) -> opreg.Op:
        op: opreg.Op | None = None
        if self._algorithms[name].can_shorten and not self._class.repays_own_plans(name):
            op = self._class.op(name).shortened(self._problem)
        return op or self._exact.op(name)


def survey_of(problem: Problem, cpu: Cpu) -> Survey | SignalSurvey:
    """Return the survey by which a problem's kernel is chosen and planned."""
    output = problem.output.shape
    is_signal = len(output) == 3 and problem.operator in _OPERATORS and 0 not in output
    if not is_signal or output[0] > _MOST_SIGNALS:
        return Survey(problem, cpu)
    axis = length_axis(problem)
    shape = [*problem.inputs["data"].shape]
    has_holes = problem.operator == "Convolution" and problem.params.data_dilate != (1,)
    # In a product of two fresh matrices, as in attention, the weight's size changes too.
    is_product = problem.params.kernel == (1,) and "weight" not in problem.constants
    if min(shape[axis], output[axis]) <= _LONGEST_EXACT or has_holes or is_product:
        return Survey(problem, cpu)
    shape[axis] = rounded_length(shape[axis])
    inputs = problem.inputs
    # The other inputs' shapes follow from the data's and the parameters.
    key = (
        (problem.operator, problem.params, problem.accuracy, problem.num_threads, id(cpu)),
        (*shape, problem.output.dtype, *inputs, problem.constants),
    )
    if shared := _classes.get(key):
        return SignalSurvey(problem, cpu, shared)
    try:
        shared = _Class(problem, shape[axis], cpu)
    except opreg.ShapeError:  # the longer signal would have more elements than an array may
        return Survey(problem, cpu)
    _classes[key] = shared
    if len(_classes) > _MAX_CLASSES:
        _classes.popitem(last=False)
    return SignalSurvey(problem, cpu, shared)
