"""Makes a kernel of each algorithm, with the conditions under which it can run and should run."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

import opreg
from opreg import Problem, when
from opreg.activation import ACTIVATIONS
from opreg_numba import _reduction as reduction
from opreg_numba._conv.algorithms import ALGORITHMS
from opreg_numba._conv.common.correlation import MAX_RANK
from opreg_numba._conv.quantized import methods as quantized
from opreg_numba._pool import limits
from opreg_numba._select import availability
from opreg_numba._select.lengths import SignalSurvey, survey_of
from opreg_numba._select.survey import Survey
from opreg_numba._target.costs import NOMINAL_HERTZ
from opreg_numba._target.cpu import Cpu

PRIORITY = 40

_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
_NUMBA = when.that(
    "Numba",
    lambda _: not availability.why_unavailable(),
    lambda _: availability.why_unavailable(),
)
_FLOATS = when.dtype(*_DTYPES)
_PLAIN_BITS = when.that(
    "a dtype that holds no objects",
    lambda problem: problem.output.dtype.itemsize > 0 and not problem.output.dtype.hasobject,
)
_FLOATS_OR_BYTES = when.dtype(*_DTYPES, "int8", "uint8")
_NARROW = ("float16", "bfloat16")
_NARROW_CAST = (when.dtype("float32") & when.data_dtype(*_NARROW)) | (
    when.dtype(*_NARROW) & when.data_dtype("float32")
)
# The operators that take other dtypes than float32 and float64.
_WIDER_DTYPES = {
    "Filter": _PLAIN_BITS,
    "Activation": when.dtype(*_DTYPES, *_NARROW),
    "Pooling": _FLOATS_OR_BYTES,
    "Elementwise": when.dtype(*_DTYPES, *_NARROW, "int8", "uint8", "bool"),
    "Cast": _NARROW_CAST,
    "Assemble": _PLAIN_BITS,
    "Resample": _FLOATS | _PLAIN_BITS & when.weights(False),
}
_REQUIRES = [_NUMBA, _FLOATS, when.rank(max=MAX_RANK), when.layout()]
_ACTIVATIONS = [when.activation(None, *ACTIVATIONS), when.slope()]
_EPILOGUE = [*_ACTIVATIONS, when.residual()]
# For each operator, what its kernels opt in to, and the rewrite that gives them the rest.
_OPTIONS = {
    "Convolution": ([*_EPILOGUE, when.data_dilate()], ["pad by mode"]),
    "Deconvolution": (_EPILOGUE, []),
    "ConvolutionBackwardData": ([when.data_dilate()], ["pad by mode"]),
    "ConvolutionBackwardWeight": ([], ["pad explicitly"]),
    "Adder": (_ACTIVATIONS, ["pad explicitly"]),
    "AdderBackwardData": ([], ["pad explicitly"]),
    "AdderBackwardWeight": ([], ["pad explicitly"]),
}
# Where several of the 8-bit kernels can run, the more special one is faster.
_QUANTIZED_PRIORITIES = {"direct": 1, "depthwise": 2, "strips": 3, "winograd": 2}
_QUANTIZED_OPTIONS = {
    "QuantizedConvolution": [*_EPILOGUE, when.residual_scale(), when.residual_zero_point()],
    "IntegerConvolution": [],
}
# The operators that have one kernel: its name, its `Op(problem, cpu)`, and its further conditions.
_SOLE_KERNELS: dict[str, tuple[str, str, list[Any]]] = {
    "Activation": ("activation", "_elementwise.op.Activation", [when.slope()]),
    "Pooling": ("pool", "_pool.op.Pooling", limits.CONDITIONS),
    "PoolingBackward": ("pool", "_pool.op.Gradient", limits.GRADIENT_CONDITIONS),
    "Cast": ("cast", "_elementwise.op.Cast", []),
    "Assemble": ("assemble", "_move.assemble.op.Assemble", []),
    "Resample": ("resample", "_move.resample.op.Resample", []),
    "LayerNorm": ("normalize", "_reduction.op.Normalize", []),
    "Normalize": ("normalize", "_reduction.op.Normalize", reduction.NORMALIZE_CONDITIONS),
    "Reduce": ("reduce", "_reduction.op.Reduce", reduction.REDUCE_CONDITIONS),
    "Softmax": ("softmax", "_reduction.op.Softmax", []),
    "Elementwise": ("elementwise", "_elementwise.op.Elementwise", [when.to()]),
    "Filter": ("filter", "_filter.op.Filter", []),
    "Polyphase": ("polyphase", "_filter.polyphase.Polyphase", []),
}


def _kernel(
    survey: Callable[[Problem], Survey | SignalSurvey], backend: str, operator: str, name: str
) -> opreg.Kernel:
    algorithm, (options, rewrites) = ALGORITHMS[operator][name], _OPTIONS[operator]
    # An Op holds no weights, so a network's equal layers can share one.
    made: WeakValueDictionary[Problem, opreg.Op] = WeakValueDictionary()

    def create_op(problem: Problem) -> opreg.Op | Callable[..., Any]:
        availability.import_numba()
        if survey(problem).is_empty:
            return lambda *_: np.zeros(problem.output.shape, problem.output.dtype)
        op = made.get(problem)
        if op is None:
            op = made[problem] = survey(problem).op(name)
        return op

    def why_unsupported(problem: Problem) -> str | None:
        # The conditions above have their own words for what the planner cannot take.
        is_plannable = problem.output.dtype in _DTYPES and len(problem.params.stride) <= MAX_RANK
        return survey(problem).why_unsupported(name) if is_plannable else None

    def why_passed_over(problem: Problem) -> str:
        found = survey(problem)
        ratio = found.cycles(name) / found.cycles(found.fastest)
        if ratio < 1:
            if isinstance(found, SignalSurvey) and found.fits_workspace(name):
                return f"too small a gain over {backend}.{found.fastest}"
            return "more scratch than the workspace allows"
        return f"{ratio:.2f} times that of {backend}.{found.fastest}"

    def seconds(problem: Problem) -> float | None:
        found = survey(problem)
        return None if found.is_empty else found.cycles(name) / NOMINAL_HERTZ

    fits = when.that(algorithm.need, lambda problem: not why_unsupported(problem), why_unsupported)
    wins = when.that(
        "the lowest estimated time",
        lambda p: survey(p).fastest == name,
        why_passed_over,
        estimate=seconds,
    )
    return opreg.Kernel(
        f"{backend}.{name}",
        operator,
        create_op,
        priority=PRIORITY,
        requires=[*_REQUIRES, *options, fits],
        prefers=[wins],
        transform=algorithm.is_transform,
        rewrites=rewrites,
    )


def _sole_kernel(cpu: Cpu, backend: str, operator: str) -> opreg.Kernel:
    name, path, conditions = _SOLE_KERNELS[operator]

    op_class = functools.cache(lambda: pkgutil.resolve_name(f"opreg_numba.{path}"))

    def create_op(problem: Problem) -> opreg.Op:
        availability.import_numba()
        op: opreg.Op = op_class()(problem, cpu)
        return op

    requires = [_NUMBA, _WIDER_DTYPES.get(operator, _FLOATS), *conditions]
    return opreg.Kernel(
        f"{backend}.{name}", operator, create_op, priority=PRIORITY, requires=requires
    )


def _winograd_pays(cpu: Cpu, backend: str) -> Any:
    def why_not(problem: Problem) -> str | None:
        if "weight" not in problem.constants:
            return "a weight that is not bound"
        ratio = quantized.winograd_ratio(problem, cpu, availability.compiler_flags())
        return f"{ratio:.2f} times that of {backend}.direct" if ratio >= 1 else None

    wish = "a bound weight, and the lowest estimated time"
    return when.that(wish, lambda problem: not why_not(problem), why_not)


def _quantized_kernel(cpu: Cpu, backend: str, operator: str, name: str) -> opreg.Kernel:
    def create_op(problem: Problem) -> opreg.Op:
        availability.import_numba()
        op_class = pkgutil.resolve_name("opreg_numba._conv.quantized.op.QuantizedOp")
        op: opreg.Op = op_class(problem, cpu, name)
        return op

    def why_unsupported(problem: Problem) -> str | None:
        is_plannable = len(problem.params.stride) <= MAX_RANK
        return quantized.why_unsupported(problem, cpu, name) if is_plannable else None

    requires = [_NUMBA, when.rank(max=MAX_RANK), when.layout(), when.data_dilate()]
    requires += _QUANTIZED_OPTIONS[operator]
    is_depthwise = name in ("depthwise", "strips")
    requires += [when.group_channels(1), when.group_filters(1)] * is_depthwise
    prefers = [when.num_group(min=2)] * is_depthwise
    if operator == "IntegerConvolution" and name != "strips":
        # The float kernels can serve it too, and leave no lanes empty where filters are few.
        prefers = [when.group_filters(min=8)]
    if name == "winograd":
        need = "a 3x3 window at stride 1"
        prefers += [when.group_channels(min=2), _winograd_pays(cpu, backend)]
    else:
        need = ALGORITHMS["Convolution"][name].need
    need += ", and sums that fit an int32"
    return opreg.Kernel(
        f"{backend}.{name}",
        operator,
        create_op,
        priority=PRIORITY + _QUANTIZED_PRIORITIES[name],
        requires=[*requires, when.that(need, lambda p: not why_unsupported(p), why_unsupported)],
        prefers=prefers,
    )


def kernels_for(cpu: Cpu, backend: str) -> list[opreg.Kernel]:
    """Return every kernel for one row of the CPU table, each named `<backend>.<algorithm>`."""
    # Each kernel asks about the same problem in turn.
    survey = functools.lru_cache(maxsize=32)(functools.partial(survey_of, cpu=cpu))
    convolutions = [
        _kernel(survey, backend, operator, name)
        for operator, algorithms in ALGORITHMS.items()
        for name in algorithms
    ]
    convolutions += [
        _quantized_kernel(cpu, backend, operator, name)
        for operator in _QUANTIZED_OPTIONS
        for name in _QUANTIZED_PRIORITIES
    ]
    return convolutions + [_sole_kernel(cpu, backend, operator) for operator in _SOLE_KERNELS]
