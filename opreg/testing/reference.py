"""The operators written plainly, to judge kernels by. They share no arithmetic with the product.

Floating inputs are computed in float64 or complex128, and integers in int64. Parameters take the
values of `problem.params`, or an integer for all axes; `pad` may also be "same_upper" or
"same_lower". Those that only restate the shapes, and `workspace`, are ignored.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["convolution"]

_Array = NDArray[Any]
_NUMPY_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _widened(*arrays: ArrayLike | None) -> list[Any]:
    kinds = {np.asarray(array).dtype.kind for array in arrays if array is not None}
    dtype = np.int64 if kinds <= set("biu") else np.complex128 if "c" in kinds else np.float64
    return [None if array is None else np.asarray(array).astype(dtype) for array in arrays]


def _per_axis(value: Any, rank: int) -> list[Any]:
    return [value] * rank if isinstance(value, int | str) else list(value)


def _channels_first(array: _Array, layout: str) -> _Array:
    return np.moveaxis(array, -1, 1) if layout == "channels_last" else array


def _in_layout(array: _Array, layout: str) -> _Array:
    return np.ascontiguousarray(np.moveaxis(array, 1, -1) if layout == "channels_last" else array)


def _sides(pad: Any, size: int, span: int, stride: int) -> tuple[int, int]:
    if isinstance(pad, str):
        total = max(span - (size % stride or stride), 0)
        before = (total + (pad == "same_lower")) // 2
        return before, total - before
    return (pad, pad) if isinstance(pad, int) else pad


def _padded(
    image: _Array, spans: list[int], strides: list[int], data_dilate: Any, pad: Any, pad_mode: str
) -> _Array:
    """Put in the holes, pad, then crop."""
    rank = len(spans)
    for axis, span, stride, step, given in zip(
        itertools.count(2), spans, strides, _per_axis(data_dilate, rank), _per_axis(pad, rank)
    ):
        gaps = np.repeat(np.arange(1, image.shape[axis]), step - 1)
        image = np.moveaxis(np.insert(image, gaps, 0, axis), axis, 0)
        before, after = _sides(given, len(image), span, stride)
        widths = [(max(before, 0), max(after, 0))] + [(0, 0)] * (rank + 1)
        image = np.pad(image, widths, _NUMPY_MODES[pad_mode])  # type: ignore[call-overload]
        image = np.moveaxis(image[max(-before, 0) : len(image) - max(-after, 0)], 0, axis)
    return image


def _windows(
    image: _Array,
    kernel: tuple[int, ...],
    stride: Any = 1,
    dilate: Any = 1,
    data_dilate: Any = 1,
    pad: Any = 0,
    pad_mode: str = "zeros",
    **_: Any,
) -> Iterator[tuple[tuple[int, ...], _Array]]:
    """Yield each tap, and the element that it reads for every output pixel."""
    strides, steps = _per_axis(stride, len(kernel)), _per_axis(dilate, len(kernel))
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, steps, strict=True)]
    image = _padded(image, spans, strides, data_dilate, pad, pad_mode)
    for tap in np.ndindex(*kernel):
        axes = zip(tap, steps, spans, strides, image.shape[2:], strict=True)
        slices = (slice(t * d, t * d + size - span + 1, s) for t, d, span, s, size in axes)
        yield tap, image[(slice(None), slice(None), *slices)]


def _in_groups(array: _Array, axis: int, groups: int) -> _Array:
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _finished(total: _Array, bias: _Array | None, activation: str | None, layout: str) -> _Array:
    """Merge the groups of (batch, group, filter, *spatial), then add the bias and activate."""
    total = total.reshape(len(total), total.shape[1] * total.shape[2], *total.shape[3:])
    if bias is not None:
        total = total + bias.reshape(-1, *[1] * (total.ndim - 2))
    if activation is not None:
        total = np.where(total < 0, 0, total)
    if activation == "relu6":
        total = np.where(total > 6, 6, total)
    return _in_layout(total, layout)


@np.errstate(all="ignore")
def convolution(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    num_group: int = 1,
    layout: str = "channels_first",
    activation: str | None = None,
    **window: Any,
) -> _Array:
    """Compute `Convolution`, one tap at a time."""
    x, w, b = _widened(data, weight, bias)
    x, w = _channels_first(x, layout), _channels_first(w, layout)
    groups = num_group or max(x.shape[1], 1)
    window.pop("kernel", None)
    by_tap = np.moveaxis(_in_groups(w, 0, groups), (0, 1, 2), (-3, -2, -1))
    total: Any = sum(
        np.einsum("ngc...,gfc->ngf...", _in_groups(read, 1, groups), by_tap[tap])
        for tap, read in _windows(x, w.shape[2:], **window)
    )
    return _finished(total, b, activation, layout)
