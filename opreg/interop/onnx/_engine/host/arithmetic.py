"""Arithmetic, comparisons, casts and indexing, which is how a model computes its sizes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg import ParamError, ShapeError
from opreg.extend import Array
from opreg.interop.onnx._engine.host.table import check_alike, computes

_PLAIN_DTYPES = {
    int(ir.DataType.from_numpy(dtype)): dtype for dtype in map(np.dtype, "?bBhHiIqQefd")
}


def _check_divisor(b: Array) -> None:
    if b.dtype.kind in "iu" and not b.all():
        raise ParamError("an integer is divided by zero")


def _divide(a: Array, b: Array) -> Any:
    """Integers are rounded toward zero, as in C."""
    if a.dtype.kind not in "iu":
        return a / b
    _check_divisor(b)
    floor = a // b
    return floor + ((floor < 0) & (floor * b != a))


def _from_axis(b: Array, axis: int, rank: int) -> Array:
    """Add unit axes at the end, so that the first axis of `b` meets this axis of the other."""
    return b.reshape(b.shape + (1,) * (rank - axis % max(rank, 1) - b.ndim))


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(x)


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None) -> Any:
        """The attributes are those of the opsets before 7."""
        check_alike(a, b)
        return function(a, _from_axis(b, axis, a.ndim) if broadcast and axis is not None else b)

    return compute


def _variadic(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*inputs: Array) -> Any:
        check_alike(*inputs)
        return functools.reduce(function, inputs)

    return compute


_UNARY: dict[str, Any] = {
    **{"Abs": np.abs, "Neg": np.negative, "Sign": np.sign, "Not": np.logical_not},
    **{"Ceil": np.ceil, "Floor": np.floor, "Round": np.rint, "Sqrt": np.sqrt},
    **{"Cos": np.cos, "Sin": np.sin, "Exp": np.exp, "Log": np.log},
}
_BINARY: dict[str, Any] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide},
    **{"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Equal": np.equal},
    **{"Less": np.less, "LessOrEqual": np.less_equal},
    **{"Greater": np.greater, "GreaterOrEqual": np.greater_equal},
}
_VARIADIC: dict[str, Any] = {"Max": np.maximum, "Min": np.minimum}
for _form, _functions in ((_unary, _UNARY), (_binary, _BINARY), (_variadic, _VARIADIC)):
    for _op_type, _function in _functions.items():
        computes(_op_type)(_form(_function))


@computes("Mod")
def _mod(a: Array, b: Array, *, fmod: int = 0) -> Any:
    check_alike(a, b)
    _check_divisor(b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


@computes("Where")
def _where(condition: Array, yes: Array, no: Array) -> Array:
    check_alike(yes, no)
    return np.where(condition, yes, no)


def _is_on_integers(node: ir.Node) -> bool:
    return any(value and value.dtype and value.dtype.is_integer() for value in node.inputs)


@computes("Clip", when=_is_on_integers)
def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    raised = x if low is None else np.maximum(x, low.reshape(()))
    return raised if high is None else np.minimum(raised, high.reshape(()))


def _is_plain_cast(node: ir.Node) -> bool:
    source = node.inputs[0]
    return source is not None and {source.dtype, node.attributes["to"].value} <= set(_PLAIN_DTYPES)


@computes("Cast", when=_is_plain_cast)
def _cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """The last two attributes bear only on 8-bit floats."""
    return x.astype(_PLAIN_DTYPES[to], copy=False)


@computes("CumSum")
def _cumulative_sum(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    is_narrow = x.dtype.itemsize == 2 and x.dtype.kind not in "iu"
    result = np.zeros(x.shape, np.float32 if is_narrow else x.dtype)
    terms, sums = (np.moveaxis(a, axis.item(), 0)[:: -1 if reverse else 1] for a in (x, result))
    if exclusive:
        terms, sums = terms[:-1], sums[1:]
    np.cumsum(terms, 0, result.dtype, sums)
    return result.astype(x.dtype, copy=False)


def _is_of_doubles(node: ir.Node) -> bool:
    return node.outputs[0].dtype == ir.DataType.DOUBLE


@computes("Hardmax", when=_is_of_doubles)
def _hardmax(x: Array, *, opset: int, axis: int | None = None) -> Array:
    """Before opset 13 it spans all the axes from `axis` on, which the reference code ignores."""
    rows = x
    if opset < 13:
        axis = 1 if axis is None else axis
        rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    along, result = -1 if opset < 13 or axis is None else axis, np.zeros(rows.shape, x.dtype)
    if x.size:
        np.put_along_axis(result, rows.argmax(along, keepdims=True), 1, along)
    return result.reshape(x.shape)


@computes("STFT")
def _short_time_transform(
    signal: Array,
    step: Array,
    window: Array | None = None,
    length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    """ONNX Runtime's is less accurate than this, and the reference code's is slow."""
    signal = np.atleast_3d(signal)  # exporters leave out the last axis of a real signal
    size = signal.shape[1] if window is None else len(window)
    size = size if length is None else length.item()
    wide = signal.astype(np.float64)
    samples = wide[..., 0] + 1j * wide[..., 1] if signal.shape[-1] == 2 else wide[..., 0]
    frames = np.lib.stride_tricks.sliding_window_view(samples, size, 1)[:, :: step.item()]
    frames = frames if window is None else frames * window.astype(np.float64)
    transform = np.fft.rfft if onesided and signal.shape[-1] == 1 else np.fft.fft
    bins = transform(frames)[..., : size // 2 + 1 if onesided else size]
    return np.stack([bins.real, bins.imag], -1).astype(signal.dtype)


@computes("GatherElements")
def _gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    if indices.ndim != x.ndim:
        raise ShapeError(f"data and indices need one rank, got {x.shape} and {indices.shape}")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return x[tuple(index)]


@computes("GatherND")
def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batch: Any = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batch, *np.moveaxis(indices, -1, 0), ...)]


def _replaces(node: ir.Node) -> bool:
    return node.attributes.get_string("reduction", "none") == "none"


@computes("ScatterND", when=_replaces)
def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if updates.shape != (shape := indices.shape[:-1] + x.shape[indices.shape[-1] :]):
        raise ShapeError(f"updates need the shape {shape}, got {updates.shape}")
    check_alike(x, updates)
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


@computes("NonZero")
def _non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64, "C")


@computes("Tile", when=lambda node: len(node.inputs) == 3)
def _tile_one_axis(x: Array, tiles: Array, axis: Array) -> Array:
    """The form of opset 1, which no other engine has."""
    repeats = [1] * x.ndim
    repeats[int(axis.item())] = int(tiles.item())
    return np.tile(x, repeats)
