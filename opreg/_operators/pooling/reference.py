"""Pooling and its derivatives, one window at a time. It shares no code with the kernels."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Array = NDArray[Any]


class _Window(NamedTuple):
    """The positions of the data under one window's taps, and what an average divides by."""

    positions: list[list[int]]
    divisor: int

    @property
    def elements(self) -> tuple[Any, ...]:
        return (..., *np.ix_(*(np.array(each, np.intp) for each in self.positions)))


def _windows_on_axis(size: int, axis: int, params: dict[str, Any]) -> list[tuple[list[int], int]]:
    """Return, for each output on one axis, the positions that it reads and the taps it counts."""
    if params.get("global_pool"):
        return [(list(range(size)), size)]

    def on_axis(name: str, default: int) -> Any:
        value = params.get(name, default)
        return value[axis] if isinstance(value, tuple | list) else value

    stride, dilate, pad = on_axis("stride", 1), on_axis("dilate", 1), on_axis("pad", 0)
    span = (on_axis("kernel", 1) - 1) * dilate + 1
    rounds_up = params.get("pooling_convention") == "full"
    if isinstance(pad, str):
        total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        before = total - total // 2 if pad == "same_lower" else total // 2
        pad, rounds_up = (before, total - before), False
    before, after = (pad, pad) if isinstance(pad, int) else pad
    last_start = size + after - span + (stride - 1 if rounds_up else 0)
    windows = []
    for start in range(-before, last_start + 1, stride):
        taps = range(start, min(start + span, size + after), dilate)
        positions = [at for at in range(max(start, 0), min(taps.stop, size)) if at in taps]
        counted = taps if params.get("count_include_pad", True) else positions
        windows.append((positions, len(counted)))
    return windows


class _Windows:
    """All the windows over channels-first data, and the shape of their outputs."""

    def __init__(self, data: _Array, params: dict[str, Any]) -> None:
        sizes = enumerate(data.shape[2:])
        self._axes = [_windows_on_axis(size, axis, params) for axis, size in sizes]
        self.shape = (*data.shape[:2], *map(len, self._axes))

    def __iter__(self) -> Iterator[tuple[tuple[Any, ...], _Window]]:
        for pixel in np.ndindex(self.shape[2:]):
            parts = [along[at] for along, at in zip(self._axes, pixel, strict=True)]
            positions, counts = zip(*parts, strict=True)
            yield (..., *pixel), _Window(list(positions), math.prod(counts))


def _channels_first(array: ArrayLike, params: dict[str, Any]) -> _Array:
    found = np.asarray(array)
    if found.dtype.kind not in "biu":
        found = found.astype(np.complex128 if found.dtype.kind == "c" else np.float64)
    return np.moveaxis(found, -1, 1) if params.get("layout") == "channels_last" else found


def _laid_out(array: _Array, params: dict[str, Any]) -> _Array:
    return np.moveaxis(array, 1, -1) if params.get("layout") == "channels_last" else array


def _taps(array: _Array, window: _Window) -> _Array:
    """Return one window's elements as (batch, channels, taps)."""
    shape = (*array.shape[:2], math.prod(map(len, window.positions)))
    return np.reshape(array[window.elements], shape)


def _winners(data: _Array, window: _Window) -> _Array:
    """Mark the tap that is each window's first NaN, or else its first maximum."""
    taps = _taps(data, window)
    if not taps.size:
        return np.zeros(taps.shape, bool)
    return np.asarray(np.arange(taps.shape[2]) == taps.argmax(2, keepdims=True))


def pooling(data: ArrayLike, **params: Any) -> _Array:
    """Take the maximum, the average or the sum of each window."""
    image, pool_type = _channels_first(data, params), params.get("pool_type", "max")
    windows, kind = _Windows(image, params), image.dtype.kind
    dtypes = {"max": bool, "sum": np.int64, "avg": np.float64}
    out = np.empty(windows.shape, np.result_type(image, dtypes[pool_type]))
    lowest = np.iinfo(image.dtype).min if kind in "iu" else False if kind == "b" else -np.inf
    for pixel, window in windows:
        taps = _taps(image, window)
        if pool_type == "max":
            out[pixel] = taps.max(2, initial=lowest)
        elif pool_type == "sum":
            out[pixel] = taps.sum(2, out.dtype)
        else:
            out[pixel] = taps.sum(2, out.dtype) / window.divisor if window.divisor else np.nan
    return _laid_out(out, params)


def pooling_backward(grad: ArrayLike, data: ArrayLike, **params: Any) -> _Array:
    """Give each output's gradient to the elements that made it."""
    pooled, image = _channels_first(grad, params), _channels_first(data, params)
    pool_type = params.get("pool_type", "max")
    out = np.zeros(image.shape, np.result_type(pooled, float if pool_type == "avg" else int))
    for pixel, window in _Windows(image, params):
        share = pooled[pixel][..., None]
        if pool_type == "max":
            share = np.where(_winners(image, window), share, 0)
        elif pool_type == "avg" and window.divisor:
            share = share / window.divisor
        spread = np.broadcast_to(share, _taps(image, window).shape)
        out[window.elements] += spread.reshape(out[window.elements].shape)
    return _laid_out(out, params)


def pooling_tangent(tangent: ArrayLike, data: ArrayLike, **params: Any) -> _Array:
    """Pick from `tangent` the element at the place of each window's maximum of `data`."""
    change, image = _channels_first(tangent, params), _channels_first(data, params)
    windows = _Windows(image, params)
    out = np.empty(windows.shape, np.result_type(change, int))
    for pixel, window in windows:
        out[pixel] = np.where(_winners(image, window), _taps(change, window), 0).sum(2)
    return _laid_out(out, params)
