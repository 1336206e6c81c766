"""The declarations of `Filter` and `Polyphase`."""

import math
from typing import Any

import numpy as np

from opreg import DTypeError, Input, Operator, Param, ParamError, ShapeError, TensorSpec
from opreg._operators.common.real_parts import real_dtype
from opreg._operators.filters import reference
from opreg._operators.filters.cases import FilterGuide, PolyphaseGuide
from opreg._operators.filters.rewrites import FILTER_PARTS, POLYPHASE_PARTS

FLOATS = ("float32", "float64")
INEXACT = (*FLOATS, "complex64", "complex128")
DTYPES = (*INEXACT, *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)))
MODES = ("constant", "replicate", "reflect", "symmetric", "circular")

_TUPLES = ("kernel", "start", "shape", "passes", "folds")  # one number stands for a tuple of it
_KNOWN_DTYPES = {np.dtype(name): name for name in DTYPES}  # `dtype.name` takes microseconds


def _modes(value: Any) -> tuple[str, ...]:
    if not set(MODES).issuperset(value):
        raise ValueError(f"each must be one of {', '.join(MODES)}")
    return tuple(value)


def _is_complex(inputs: dict[str, TensorSpec], name: str) -> bool:
    return name in inputs and inputs[name].dtype is not None and inputs[name].dtype.kind == "c"


def _complete_axes(shape: tuple[Any, ...], params: dict[str, Any]) -> None:
    rank = len(shape)
    defaults = {"kernel": (1,) * rank, "start": (0,) * rank, "modes": MODES[:1] * rank}
    for name, default in (defaults | {"shape": shape}).items():
        params[name] = params[name] or default
        if len(params[name]) != rank:
            raise ParamError(f"{name} needs one value for each of {rank} axes, got {params[name]}")
    if 0 in shape and 0 not in params["shape"]:
        raise ShapeError(f"data of shape {shape} is empty, so the result must be too")


def _count_weights(kernel: tuple[int, ...], passes: tuple[int, ...] | None) -> int:
    if passes is None:
        return math.prod(kernel)
    needed = {axis for axis, taps in enumerate(kernel) if taps > 1}
    if max(passes) >= len(kernel) or len(set(passes)) < len(passes) or needed.difference(passes):
        raise ParamError(f"passes must name each axis of the kernel {kernel} once, got {passes}")
    return sum(kernel[axis] for axis in passes)


def _complete_folds(params: dict[str, Any], has_complex_weights: bool) -> None:
    lengths = [params["kernel"][axis] for axis in params["passes"] or ()]
    if has_complex_weights and len(lengths) > 1:
        raise ParamError(f"complex weights take at most one pass, got {params['passes']}")
    lengths *= 1 + has_complex_weights
    folds = params["folds"] or (0,) * len(lengths)
    if len(folds) != len(lengths) or any(
        abs(fold) > taps % 2 for fold, taps in zip(folds, lengths, strict=True)
    ):
        raise ParamError(f"folds needs 0 for each pass, or 1 or -1 for an odd one, got {folds}")
    params["folds"] = folds or None


def _check_mean(shape: tuple[Any, ...], params: dict[str, Any]) -> None:
    if len(params["passes"] or ()) != 1 or params["sums"] != "float64":
        raise ParamError("a mean, which has no weights, needs one pass and sums in float64")
    starts = [first for axis, first in enumerate(params["start"]) if axis != params["passes"][0]]
    if any(starts) or params["shape"] != shape:
        raise ParamError("a mean keeps the data's shape, and starts at 0 on the other axes")


def _infer_filter(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data, sums = inputs["data"], params["sums"]
    params.update({name: (params[name],) for name in _TUPLES if isinstance(params[name], int)})
    if data.dtype is not None:
        if data.dtype not in _KNOWN_DTYPES:
            raise DTypeError(f"data has dtype {data.dtype}, but must be one of {', '.join(DTYPES)}")
        is_complex = any(_is_complex(inputs, name) for name in inputs)
        own = np.promote_types(data.dtype, np.complex64) if is_complex else data.dtype
        params["to"] = params["to"] or _KNOWN_DTYPES[own]
        if params["to"].startswith("complex") != is_complex:
            raise DTypeError(f"to must be complex just if an input is, got {params['to']}")
        if _is_complex(inputs, "fill"):
            inputs["data"] = TensorSpec(data.shape, own)
    if data.shape is None:
        return TensorSpec(params["shape"], params["to"])
    _complete_axes(data.shape, params)
    shapes = {"weights": (_count_weights(params["kernel"], params["passes"]),), "fill": (1,)}
    _complete_folds(params, _is_complex(inputs, "weights"))
    if "weights" not in inputs:
        _check_mean(data.shape, params)
    for name in shapes.keys() & inputs.keys():
        if inputs[name].shape not in (shapes[name], None):
            raise ShapeError(f"{name} must have the shape {shapes[name]}, got {inputs[name]}")
        has_parts = _is_complex(inputs, "data" if name == "fill" else name)
        inputs[name] = TensorSpec(shapes[name], np.promote_types(sums, "F") if has_parts else sums)
    return TensorSpec(params["shape"], params["to"])


FILTER = Operator(
    "Filter",
    """Correlates an array of any rank with one kernel, or with one short kernel along each axis.

    On one axis, `result[i]` is the sum over t of `weights[t] * data[start + i + t]`, where the data
    goes on beyond its ends as `modes` says. The sums are direct, so a NaN stays in its windows.

    With `passes`, the data is extended once and then filtered along each of those axes in turn.
    Each pass gives values of the output's dtype.

    The order of a sum is that of `scipy.ndimage`. One kernel's products are added to 0 as they lie
    in memory. A pass begins with its last tap, and goes on from its first. A folded pass begins
    with its centre. From the outside in, it then adds each weight of its first half times the sum,
    or the difference, of the element under it and the opposite one.

    A mean adds up a line's first window. Each later sum is the one before, plus the difference of
    the element that enters and the one that leaves. NaN and Inf count as 0 in that running sum.

    A sum becomes an integer as in C on x86. It is cut toward zero to an int32, or to an int64 for
    uint32 and wider, and then wrapped. NaN, and a sum that does not fit, give that type's lowest
    value. Only a uint64 takes sums up to 2**64, and is 0 beyond.

    Each part of complex data is filtered with each part of the weights, and nothing is conjugated.
    Kernels see only those real filters. Complex weights take one pass at most, with two `folds`.
    """,
    [
        Input("data", "Integers, float32, float64, or complex numbers.", keeps_dtype=True),
        Input(
            "weights",
            "The kernel, flattened, or the kernels of the passes, joined. Without it, the one pass "
            "takes the mean of its window.",
            optional=True,
            keeps_dtype=True,
        ),
        Input("fill", "The one value of a constant border, or 0.", optional=True, keeps_dtype=True),
    ],
    [
        Param("kernel", tuple, "The taps on each axis.", minimum=1),
        Param("start", tuple, "Where the first window begins on each axis. It may be negative."),
        Param("shape", tuple, "The output's shape, which by default is the data's.", minimum=0),
        Param("modes", _modes, "For each axis, 'constant' or a `pad_mode` other than 'zeros'."),
        Param("passes", tuple, "The axes of a separable filter, in order.", minimum=0),
        Param("folds", tuple, "For each pass, 1 to fold by sums, -1 by differences, or else 0."),
        Param("skip_zeros", bool, "Let one kernel's zeros ignore even NaN and Inf.", default=False),
        Param("sums", str, "The dtype of the arithmetic.", default="float64", choices=FLOATS),
        Param(
            "freedom",
            str,
            "What a kernel may do for speed: nothing, fuse each product with its addition, or also "
            "add in any order.",
            default="none",
            choices=("none", "fuse", "reorder"),
        ),
        Param("to", str, "The output's dtype, which by default is the data's.", choices=DTYPES),
    ],
    _infer_filter,
    reference=reference.filtered,
    rewrites=[FILTER_PARTS],
    case_guide=lambda _: FilterGuide(MODES),
)


def _infer_polyphase(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data, phases, count = inputs["data"], inputs["phases"], params["count"]
    shapes = [spec.shape for spec in inputs.values() if spec.shape is not None]
    ends = {shape[2:] for shape in shapes}
    if ends not in (set(), {()}, {(2,)}) or any(len(shape) < 2 for shape in shapes):
        raise ShapeError(f"both inputs need two axes, or a third of 2, got {data} and {phases}")
    if data.dtype is not None and _KNOWN_DTYPES.get(data.dtype) not in INEXACT:
        raise DTypeError(f"data has dtype {data.dtype}, but must be one of {', '.join(INEXACT)}")
    dtype = data.dtype
    if dtype is not None:
        own = np.promote_types(dtype, "F") if _is_complex(inputs, "phases") else real_dtype(dtype)
        inputs["phases"], dtype = TensorSpec(phases.shape, own), np.promote_types(dtype, own)
        if dtype.kind == "c" and ends == {(2,)}:
            raise ShapeError(f"complex inputs need two axes, got {data} and {phases}")
    (lines, length), (up, taps) = ((spec.shape or (None, None))[:2] for spec in (data, phases))
    if 0 in (up, taps):
        raise ShapeError(f"phases must not be empty, got {phases}")
    if count and length is not None and up and taps:
        needed = (params["first"] + (count - 1) * params["down"]) // up + taps
        if length < needed:
            raise ShapeError(f"{count} outputs read {needed} samples, but data is {data}")
    return TensorSpec((lines, count), dtype)


POLYPHASE = Operator(
    "Polyphase",
    """Changes the rate of signals by up / down, and computes only the samples that are kept.

    With `sample, phase = divmod(first + i * down, up)`, `result[line, i]` is the sum over t of
    `phases[phase, t] * data[line, sample + t]`. The data must hold every sample that this reads.

    Either input may be complex, but kernels see only real ones. If both are, each sample and each
    tap comes as a pair, on a third axis. As in SciPy, a term is then the sum of its two products,
    and the terms are added in order, with nothing fused.
    """,
    [
        Input("data", "The signals, as (lines, samples).", keeps_dtype=True),
        Input("phases", "One short filter for each phase, as (up, taps).", keeps_dtype=True),
    ],
    [
        Param("count", int, "The outputs on each line.", default=1, minimum=0),
        Param("down", int, "The phases from one output to the next.", default=1, minimum=1),
        Param("first", int, "The first output's place, in phases.", default=0, minimum=0),
    ],
    _infer_polyphase,
    reference=reference.polyphase,
    rewrites=[POLYPHASE_PARTS],
    case_guide=lambda _: PolyphaseGuide(),
)
