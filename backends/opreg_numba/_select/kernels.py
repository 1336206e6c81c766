"""Makes a kernel of each algorithm, with its conditions and its estimate."""

import dataclasses
import functools
import math
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import opreg
from opreg import Problem, when
from opreg.activation import ACTIVATIONS
from opreg.sizes import fixed, typical
from opreg_numba._conv import split
from opreg_numba._conv.algorithms import ALGORITHMS
from opreg_numba._conv.common.algorithm import SpecialUnit
from opreg_numba._conv.common.correlation import MAX_RANK, correlation_of
from opreg_numba._conv.common.lines import fills_a_register
from opreg_numba._conv.quantized import methods as quantized
from opreg_numba._conv.quantized.runs import plan as runs
from opreg_numba._filter import cost as filter_cost
from opreg_numba._pool import limits
from opreg_numba._products import gains
from opreg_numba._reduction import NORMALIZE_CONDITIONS, REDUCE_CONDITIONS
from opreg_numba._select import availability
from opreg_numba._select.planner import Planner, why_wrong_shape
from opreg_numba._target import amx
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
_NARROW = ("float16", "bfloat16")
_FLOATS_OR_BYTES = when.dtype(*_DTYPES, *_NARROW, "int8", "uint8")
_WHOLE = ("bool", "int8", "uint8", "int16", "uint16", "int32", "int64")
_CASTABLE = (*_WHOLE, "float32", *_NARROW)
# From float64 to 16 bits would round twice.
_CASTS = (when.data_dtype(*_CASTABLE) & when.dtype(*_CASTABLE, "float64")) | (
    when.data_dtype("float64") & when.dtype(*_WHOLE, *_DTYPES)
)
_ANY_FLOATS = when.dtype(*_DTYPES, *_NARROW)
_ELEMENTS = when.dtype(*_DTYPES, *_NARROW, "int8", "uint8", "int32", "int64", "bool")
_UNBLENDED = _PLAIN_BITS & when.weights(False)
_REQUIRES = [when.rank(max=MAX_RANK), when.layout()]
_BOUND_NARROW = when.dtype(*_NARROW) & when.that(
    "a bound weight and bias",
    lambda problem: {"weight", "bias"}.intersection(problem.inputs) <= {*problem.constants},
)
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
_QUANTIZED_REQUIRES = [_NUMBA, when.rank(max=MAX_RANK), when.layout(), when.data_dilate()]
_BOUND_WEIGHT = when.that("a bound weight", lambda problem: "weight" in problem.constants)
_QUANTIZED_PREFERS = {
    "depthwise": [when.that("for bytes, several groups", lambda p: p.params.num_group > 1)],
    "winograd": [_BOUND_WEIGHT],
}
_BEATS_FLOATS = when.that(
    "for IntegerConvolution, 8 filters in a group or long sums", quantized.beats_floats
)
_QUANTIZED_OPTIONS = {
    "QuantizedConvolution": [
        *_EPILOGUE,
        *(when.residual_scale(), when.residual_zero_point()),
        *(when.layer_scale(), when.layer_zero_point()),
    ],
    "DynamicQuantizedConvolution": _EPILOGUE,
    "IntegerConvolution": [],
}
_NOTHING_TO_PACK = when.that(
    "a b that is not one bound matrix",
    lambda problem: problem.constants != ("b",) or len(problem.inputs["b"].shape) > 2,
)
_SHORT_SUM = 64  # terms, below which writing each row in order counts for more than packing


def _suits_matmul(problem: Problem) -> bool:
    """The convolutions would widen a weight of 16 bits, and write the output panel by panel."""
    is_short = problem.inputs["weight"].shape[1] < _SHORT_SUM
    return "weight" not in problem.constants and (is_short or problem.output.dtype.itemsize == 2)


_HAS_COLUMNS = when.that("at least 2 hidden units", lambda problem: problem.output.shape[-1] > 1)
_PACKED_IN_A_STEP = 2**16  # weights, in the time that NumPy takes for a step of a recurrent layer


def _repays_packing(problem: Problem) -> bool:
    fresh = {"weight", "recurrence"}.difference(problem.constants)
    count = sum(math.prod(problem.inputs[name].shape) for name in fresh)
    length = problem.output.shape[int(problem.params.batch_first)]
    return not fresh or bool(count <= _PACKED_IN_A_STEP * length)


_SOLE_PREFERS = {
    "MatMul": [_NOTHING_TO_PACK],
    "FullyConnected": [when.that("an unbound weight of 16 bits or few features", _suits_matmul)],
    "Recurrent": [when.that("bound weights, or enough steps to repay packing", _repays_packing)],
}
# The operators that have one kernel: its name, its `Op(problem, cpu)`, and its conditions.
_SOLE_KERNELS: dict[str, tuple[str, str, list[Any]]] = {
    "Activation": ("activation", "_elementwise.op:activation_op", [_ANY_FLOATS, when.slope()]),
    "Pooling": ("pool", "_pool.op:pooling_op", [_FLOATS_OR_BYTES, *limits.CONDITIONS]),
    "PoolingBackward": ("pool", "_pool.op:gradient_op", [_FLOATS, *limits.GRADIENT_CONDITIONS]),
    "Cast": ("cast", "_elementwise.op:cast_op", [_CASTS]),
    "Assemble": ("assemble", "_move.assemble:assemble_op", [_PLAIN_BITS]),
    "Resample": ("resample", "_move.resample:resample_op", [_FLOATS | _UNBLENDED]),
    "LayerNorm": ("normalize", "_reduction.op:normalize_op", [_ANY_FLOATS]),
    "Normalize": ("normalize", "_reduction.op:normalize_op", [_ANY_FLOATS, *NORMALIZE_CONDITIONS]),
    "Reduce": ("reduce", "_reduction.op:reduce_op", [_ANY_FLOATS, *REDUCE_CONDITIONS]),
    "Softmax": ("softmax", "_reduction.op:softmax_op", [_ANY_FLOATS]),
    "Elementwise": ("elementwise", "_elementwise.op:elementwise_op", [_ELEMENTS, when.to()]),
    "Attention": ("attention", "_products.attention:attention_op", [_ANY_FLOATS, when.cached()]),
    "MatMul": ("matmul", "_products.matmul:matmul_op", [_ANY_FLOATS]),
    "FullyConnected": ("matmul", "_products.matmul:matmul_op", [_ANY_FLOATS, _HAS_COLUMNS]),
    "Recurrent": ("recurrent", "_recurrent.op:RecurrentOp", [_FLOATS]),
    "Filter": ("filter", "_filter.op:filter_op", [_PLAIN_BITS]),
    "Polyphase": ("polyphase", "_filter.polyphase:polyphase_op", [_FLOATS]),
}
# Their forms on AMX: the name, the conditions, and the test of their sizes.
_SPLIT_KERNELS = {
    "MatMul": ("split_matmul", [when.dtype("float32")], gains.matmul_gains),
    "Attention": (
        "split_attention",
        [when.dtype("float32", *_NARROW), when.cached()],
        gains.attention_gains,
    ),
}
_resolve = functools.cache(pkgutil.resolve_name)


def _has(unit: SpecialUnit, cpu: Cpu) -> Any:
    return when.that(
        unit.name, lambda _: not unit.why_missing(cpu), lambda _: unit.why_missing(cpu)
    )


_MANY_OUTPUTS = when.that(f"at least {amx.SIDE} rows or pixels", fills_a_register)


def _suited_sizes(unit: SpecialUnit, cpu: Cpu) -> Any:
    def is_heavy(problem: Problem) -> bool:
        return split.plan.is_heavy_product(correlation_of(problem, cpu))

    return (
        _MANY_OUTPUTS | when.that("a heavy 1x1 weight", is_heavy)
        if unit is split.AMX
        else _MANY_OUTPUTS
    )


def _create_op(path: str, arguments: tuple[Any, ...], problem: Problem) -> opreg.Op:
    availability.import_compiler()
    op: opreg.Op = _resolve(f"opreg_numba.{path}")(problem, *arguments)
    return op


def _sole_kernel(cpu: Cpu, backend: str, operator: str) -> opreg.Kernel:
    name, path, conditions = _SOLE_KERNELS[operator]
    create_op, requires = partial(_create_op, path, (cpu,)), [_NUMBA, *conditions]
    estimate = partial(filter_cost.seconds, cpu=cpu) if operator == "Filter" else None
    is_matmul = name == "matmul"  # which the convolutions serve too, after a search
    return opreg.Kernel(
        f"{backend}.{name}",
        operator,
        create_op,
        priority=PRIORITY + is_matmul,
        requires=requires,
        prefers=_SOLE_PREFERS.get(operator, ()),
        estimate=estimate,
        resizable=True,
    )


def _split_kernel(cpu: Cpu, backend: str, operator: str) -> opreg.Kernel:
    name, conditions, pays = _SPLIT_KERNELS[operator]
    is_large = when.that("sizes that repay the split", partial(pays, cpu=cpu))
    return opreg.Kernel(
        f"{backend}.{name}",
        operator,
        partial(_create_op, f"_products.{name}:{name}_op", (cpu,)),
        priority=PRIORITY + 2,
        requires=[_NUMBA, *conditions],
        prefers=[_has(split.AMX, cpu), *_SOLE_PREFERS.get(operator, ()), is_large],
        transform=True,
        resizable=True,
    )


def _float_kernel(
    cpu: Cpu,
    planner: Callable[[Problem], Planner],
    backend: str,
    operator: str,
    name: str,
    made: dict[str, opreg.Kernel],
) -> opreg.Kernel:
    algorithm, (options, rewrites) = ALGORITHMS[operator][name], _OPTIONS[operator]
    takes_narrow = algorithm.takes_narrow and operator in ("Convolution", "Deconvolution")

    # Without its unit, a kernel can still be forced, so that any CPU can test it.
    unit = algorithm.unit

    def is_plannable(problem: Problem) -> bool:
        dtype = problem.output.dtype
        is_float = dtype in _DTYPES or (takes_narrow and dtype.name in _NARROW)
        return is_float and len(problem.params.stride) <= MAX_RANK

    def leader(problem: Problem) -> Planner | None:
        """Return the planner of the typical problem, if that is another and has memory to spare."""
        usual = typical(problem)
        if usual is problem or 0 in problem.output.shape:
            return None
        return found if (found := planner(usual)).is_roomy(name) else None

    def create_op(problem: Problem) -> opreg.Op | Callable[..., Any]:
        availability.import_compiler()
        if (found := leader(problem)) and (op := found.resized_op(name, problem)):
            return op
        if (found := planner(problem := fixed(problem))).is_empty:
            return lambda *_: np.zeros(problem.output.shape, problem.output.dtype)
        return found.op(name)

    def why_unsupported(problem: Problem) -> str | None:
        if not is_plannable(problem):
            return None  # the other conditions have their own words for that
        if typical(problem) is not problem and 0 not in problem.output.shape:
            wrong_shape = why_wrong_shape(algorithm, correlation_of(problem, cpu))
            if wrong_shape or leader(problem):
                return wrong_shape
        return planner(fixed(problem)).why_unsupported(name)

    def bids(problem: Problem) -> bool:
        if algorithm.prefers_bound and "weight" not in problem.constants:
            return False
        return not (unit and unit.why_missing(cpu))

    def seconds(problem: Problem) -> float:
        return float(planner(problem).cycles(name) / cpu.hertz) if bids(problem) else math.inf

    def least_seconds(problem: Problem) -> float:
        if not (bids(problem) and is_plannable(problem)):
            return math.inf
        return planner(problem).least_cycles(name) / cpu.hertz

    fits = when.that(algorithm.need, lambda problem: not why_unsupported(problem), why_unsupported)
    dtypes = _FLOATS | _BOUND_NARROW if takes_narrow else _FLOATS
    prefers = [_has(unit, cpu), _suited_sizes(unit, cpu)] if unit else []
    return opreg.Kernel(
        f"{backend}.{name}",
        operator,
        create_op,
        priority=PRIORITY,
        requires=[_NUMBA, dtypes, *_REQUIRES, *options, *algorithm.conditions, fits],
        prefers=prefers + [_BOUND_WEIGHT] * algorithm.prefers_bound,
        transform=algorithm.is_transform,
        rewrites=rewrites,
        estimate=seconds,
        lower_bound=least_seconds,
        packs_like=made[algorithm.packs_like] if algorithm.packs_like else None,
        resizable=True,
    )


def _quantized_kernel(cpu: Cpu, backend: str, operator: str, name: str) -> opreg.Kernel:
    def why_unsupported(problem: Problem) -> str | None:
        is_plannable = len(problem.params.stride) <= MAX_RANK
        return quantized.why_unsupported(problem, cpu, name) if is_plannable else None

    def in_seconds(cycles: Callable[..., float], problem: Problem) -> float | None:
        if len(problem.params.stride) > MAX_RANK:
            return None
        return cycles(problem, cpu, name, availability.compiler_flags()) / cpu.hertz

    requires = [*_QUANTIZED_REQUIRES, *_QUANTIZED_OPTIONS[operator]]
    like = ALGORITHMS["Convolution"].get(name)
    need = f"{like.need if like else 'a 3x3 window at stride 1'}, and sums that fit an int32"
    if name in ("depthwise", "strips"):
        requires += [when.group_channels(1), when.group_filters(1)]
    priority, prefers = PRIORITY, [*_QUANTIZED_PREFERS.get(name, ())]
    # The float kernels serve this operator too, with bids that leave out converting the arrays.
    # Raising `depthwise` would also raise its float namesake, which takes more layers.
    if operator == "IntegerConvolution" and name != "depthwise":
        priority += 1
        if name != "strips":
            prefers.append(_BEATS_FLOATS)
    return opreg.Kernel(
        f"{backend}.{name}",
        operator,
        partial(_create_op, "_conv.quantized.op:QuantizedOp", (cpu, name)),
        priority=priority,
        requires=[*requires, when.that(need, lambda p: not why_unsupported(p), why_unsupported)],
        prefers=prefers,
        estimate=partial(in_seconds, quantized.cycles),
        lower_bound=partial(in_seconds, quantized.least_cycles),
        resizable=True,
    )


def _runs_kernel(cpu: Cpu, backend: str, operator: str) -> opreg.Kernel:
    def is_best(problem: Problem) -> bool:
        flags = availability.compiler_flags()
        # AMX needs each weight, less its zero point, to fit an int8. A uint8 seldom does.
        suits_amx = problem.inputs["weight"].dtype == np.int8 and quantized.is_faster_on_amx(
            problem, cpu, flags
        )
        return runs.is_best(problem, cpu, flags) and not suits_amx

    need = "sums that fit an int32"
    return opreg.Kernel(
        f"{backend}.runs",
        operator,
        partial(_create_op, "_conv.quantized.runs.op:RunsOp", (cpu,)),
        priority=PRIORITY + 1,
        requires=[
            *(_NUMBA, when.rank(max=MAX_RANK), when.layout("channels_last"), when.num_group(1)),
            *(when.group_channels(min=runs.RUN), when.group_filters(min=runs.RUN)),
            *_QUANTIZED_OPTIONS[operator],
            when.that(need, lambda p: not runs.why_unsupported(p), runs.why_unsupported),
        ],
        prefers=[when.that("a layer that it is the fastest for on this CPU", is_best)],
        resizable=True,
    )


def kernels_for(cpu: Cpu, backend: str) -> list[opreg.Kernel]:
    """Return every kernel for one row of the CPU table, each named `<backend>.<algorithm>`."""

    # Each kernel asks about the same problem in turn.
    @functools.lru_cache(maxsize=32)
    def planner(problem: Problem) -> Planner:
        if problem.accuracy != "standard":  # it rules out some algorithms, and changes no plan
            return planner(dataclasses.replace(problem, accuracy="standard"))
        return Planner(problem, cpu)

    convolutions: list[opreg.Kernel] = []
    for operator, algorithms in ALGORITHMS.items():
        made: dict[str, opreg.Kernel] = {}
        for name in algorithms:
            made[name] = _float_kernel(cpu, planner, backend, operator, name, made)
        convolutions += made.values()
    convolutions += [
        _quantized_kernel(cpu, backend, operator, name)
        for operator in _QUANTIZED_OPTIONS
        for name in ("direct", "depthwise", "strips", "winograd")
        if (operator, name) != ("DynamicQuantizedConvolution", "strips")  # it stages nothing
    ]
    convolutions += [
        _runs_kernel(cpu, backend, operator)
        for operator in ("QuantizedConvolution", "DynamicQuantizedConvolution")
    ]
    products = [_split_kernel(cpu, backend, operator) for operator in _SPLIT_KERNELS]
    return (
        convolutions
        + products
        + [_sole_kernel(cpu, backend, operator) for operator in _SOLE_KERNELS]
    )
