"""The Reduce nodes, Softmax and LogSoftmax."""

from collections.abc import Callable, Collection

import numpy as np
import onnx_ir as ir

from opreg._registry.names import builtin_name
from opreg.interop.onnx._engine.lowering import lowers
from opreg.interop.onnx._engine.recorder import Recorder
from opreg.interop.onnx._engine.tensor import Tensor
from opreg.interop.onnx._lowering.arguments import axes_in, axis_in, integers
from opreg.interop.onnx._lowering.elementwise.expressions import Chain, Term
from opreg.interop.onnx._lowering.lines import Lines, lines_along, need_floats
from opreg.interop.onnx._lowering.pooling import pool

# A formula gets a `Chain`, a function `total(kind, term)` that keeps the axes, and the data.
Total = Callable[[str, Term], Term]
Formula = Callable[[Chain, Total, Term], Term]

_KINDS = {
    "ReduceL1": "sum_abs",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum_square",
}
_POOL_TYPES = {"mean": "avg", "max": "max"}


def _log_sum_exp(f: Chain, total: Total, x: Term) -> Term:
    peak = total("max", x)
    peak = f("where", f("less", f("abs", peak), np.inf), peak, 0)
    return f("add", f("log", total("sum", f("exp", f("sub", x, peak)))), peak)


_FORMULAS: dict[str, Formula] = {
    "ReduceL2": lambda f, total, x: f("sqrt", total("sum_square", x)),
    "ReduceLogSum": lambda f, total, x: f("log", total("sum", x)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _channel_axis(x: Tensor, axes: Collection[int]) -> int | None:
    """Return where the channels are, if these axes are all the spatial ones of an image."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if x.ndim not in (4, 5) or kept not in ([0, 1], [0, x.ndim - 1]):
        return None
    return kept[1] if x.moveaxis(kept[1], 1).is_dense or x.moveaxis(kept[1], -1).is_dense else None


def _reduced(recorder: Recorder, kind: str, x: Tensor, axes: Collection[int]) -> Tensor:
    """Reduce some axes to size 1. It takes a call for each run that they make in memory."""
    if kind in _POOL_TYPES and x.dtype.kind == "f" and (channels := _channel_axis(x, axes)):
        image = x.moveaxis(channels, 1)
        pooled = pool(recorder, image, pool_type=_POOL_TYPES[kind], global_pool=True)
        return pooled.moveaxis(1, channels)
    while True:
        lines, *others = lines_along(x, axes)
        result = recorder.call(
            builtin_name("_Reduce"), {"data": lines.view(recorder, x)}, kind=kind
        )
        shape = [1 if axis in lines.along else size for axis, size in enumerate(x.shape)]
        x, kind = lines.restore(recorder, result, shape), "sum" if kind.startswith("sum") else kind
        if not others:
            return x


def compute(recorder: Recorder, formula: Formula, x: Tensor, axes: Collection[int]) -> Tensor:
    """Record a formula of totals over some axes. float16 and bfloat16 are computed in float32."""
    chain = Chain(recorder)

    def total(kind: str, term: Term) -> Term:
        return Term.of(_reduced(recorder, kind, chain.tensor(term).broadcast_to(term.shape), axes))

    wide = np.dtype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else x.dtype
    result = chain.cast(formula(chain, total, chain.cast(Term.of(x), wide)), x.dtype)
    return chain.tensor(result).broadcast_to(result.shape)


@lowers(*_KINDS, *_FORMULAS)
def _reduce(recorder: Recorder, node: ir.Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    kind = _KINDS.get(node.op_type, "")
    if x.dtype.kind not in "iu" or kind in ("", "mean") or not x.size:
        need_floats(x)
    named = axes_in(integers(recorder, "axes", axes) or [], x.ndim)
    if not named and not node.attributes.get_int("noop_with_empty_axes"):
        named = list(range(x.ndim))
    formula = _FORMULAS.get(node.op_type, lambda _, total, data: total(kind, data))
    result = compute(recorder, formula, x, named)
    if node.attributes.get_int("keepdims", 1):
        return result
    return recorder.reshape(result, [n for axis, n in enumerate(x.shape) if axis not in named])


@lowers("Softmax", "LogSoftmax")
def _softmax(recorder: Recorder, node: ir.Node, x: Tensor) -> Tensor:
    need_floats(x)
    if recorder.opset >= 13:
        axes: Collection[int] = [axis_in(node.attributes.get_int("axis", -1), x.ndim)]
    else:  # the axis and all after it count as one
        axes = range(axis_in(node.attributes.get_int("axis", 1), x.ndim), x.ndim)
    return softmax(recorder, x, axes, log=node.op_type == "LogSoftmax")


def softmax(recorder: Recorder, x: Tensor, axes: Collection[int], log: bool = False) -> Tensor:
    lines, *others = lines_along(x, axes)
    if others:
        lines = Lines.moved_last(x, axes)
    result = recorder.call(builtin_name("_Softmax"), {"data": lines.view(recorder, x)}, log=log)
    return lines.restore(recorder, result, x.shape)
