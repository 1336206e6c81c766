"""Lets signals of similar lengths share one search, since each call may bring a new length.

A 1-D layer on 4100 samples and one on 7000 are both planned as for 8192. The plan is then shortened
to the length at hand. What a problem gets thus depends on that problem alone, and not on the calls
before it.
"""

import functools
import math
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import opreg
from opreg import Problem, TensorSpec
from opreg_numba._conv.algorithms import ALGORITHMS
from opreg_numba._select.survey import Survey
from opreg_numba._target.cpu import Cpu

_OPERATORS = ("Convolution", "Deconvolution")
# Up to this length, the best plan changes with every few samples.
_LONGEST_EXACT = 32
# From this length on, a plan has many boxes, and the length hardly matters.
_LONG = 1024
_MAX_CLASSES = 512
_MAX_KEPT_BYTES = 2**16  # of one class's tables


def rounded_length(length: int) -> int:
    """Round up to the next of 48, 64, 96, 128, ... 768, 1024, and then 2048, 4096, ..."""
    unit = 1 << (length - 1).bit_length() - (2 if length <= _LONG else 0)
    return -(-length // unit) * unit


class _Class:
    """The search for the longest signal of a class, and the Ops that its members shorten."""

    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        self.survey = Survey(problem, cpu)
        self.outputs = math.prod(problem.output.shape)
        self._ops: dict[str, Any] = {}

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

    @functools.cached_property
    def _exact(self) -> Survey:
        return Survey(self._problem, self._cpu)

    def why_unsupported(self, name: str) -> str | None:
        reason = self._class.survey.why_unsupported(name)
        if reason or self._algorithms[name].can_shorten:
            return reason
        return self._exact.why_unsupported(name)

    @property
    def fastest(self) -> str:
        name = self._class.survey.fastest
        return self._exact.fastest if name and self.why_unsupported(name) else name

    def op(self, name: str) -> opreg.Op:
        op: opreg.Op | None = None
        if self._algorithms[name].can_shorten:
            op = self._class.op(name).shortened(self._problem)
        return op or self._exact.op(name)


def survey_of(problem: Problem, cpu: Cpu) -> Survey | SignalSurvey:
    """Return the survey by which a problem's kernel is chosen and planned."""
    output = problem.output.shape
    if len(output) != 3 or problem.operator not in _OPERATORS or 0 in output:
        return Survey(problem, cpu)
    axis = 1 if problem.params.layout == "channels_last" else 2
    shape = [*problem.inputs["data"].shape]
    has_holes = problem.operator == "Convolution" and problem.params.data_dilate != (1,)
    if min(shape[axis], output[axis]) <= _LONGEST_EXACT or has_holes:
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
    longest = {**inputs, "data": TensorSpec(shape, inputs["data"].dtype)}
    if "residual" in inputs:
        longest["residual"] = TensorSpec(None, inputs["residual"].dtype)
    try:
        shared = _Class(opreg.restate(problem, inputs=longest), cpu)
    except opreg.ShapeError:  # the longer signal would have more elements than an array may
        return Survey(problem, cpu)
    _classes[key] = shared
    if len(_classes) > _MAX_CLASSES:
        _classes.popitem(last=False)
    return SignalSurvey(problem, cpu, shared)
