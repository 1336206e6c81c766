"""The convolutions written plainly, to judge kernels by. `opreg.testing.reference` exports them.

It imports only another reference, so that it cannot share a mistake with what it checks.

In einsum's subscripts, n is the batch, g the group, c and f a group's channels and filters, and p
the pixels.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opreg._operators.common.reference import finished, widened

_Array = NDArray[Any]
_PLANES = (slice(None),) * 3  # the axes of an array in groups that come before the spatial ones
_NUMPY_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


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
    """Insert the zeros of `data_dilate`, add the positive pads, then crop by the negative ones."""
    rank = len(spans)
    for axis, span, stride, step, given in zip(
        itertools.count(2), spans, strides, _per_axis(data_dilate, rank), _per_axis(pad, rank)
    ):
        image = image.swapaxes(0, axis)
        if step > 1:
            image = np.insert(image, np.repeat(np.arange(1, len(image)), step - 1), 0, 0)
        before, after = _sides(given, len(image), span, stride)
        if max(before, after) > 0:
            widths = [(max(before, 0), max(after, 0))] + [(0, 0)] * (rank + 1)
            image = np.pad(image, widths, _NUMPY_MODES[pad_mode])  # type: ignore[call-overload]
        image = image[max(-before, 0) : len(image) - max(-after, 0)].swapaxes(0, axis)
    return image


def _windows(
    image: _Array,
    kernel: tuple[int, ...],
    /,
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


def _sources(
    image: tuple[int, ...], taps: tuple[int, ...], window: dict[str, Any]
) -> Iterator[tuple[tuple[int, ...], _Array, _Array]]:
    """Yield each tap, the output pixels where it meets data, and the pixels that it reads there.

    Both are flat indices. They are found by numbering the pixels, and padding those numbers.
    """
    numbers = np.arange(1, math.prod(image) + 1).reshape(1, 1, *image)
    for tap, read in _windows(numbers, taps, **window):
        outputs = np.flatnonzero(read)
        yield tap, outputs, read.ravel()[outputs] - 1


def _flat_pixels(array: _Array) -> _Array:
    return array.reshape(*array.shape[:2], math.prod(array.shape[2:]))


def _flat_weight(weight: _Array) -> _Array:
    return weight.reshape(weight.shape[0] * weight.shape[1], *weight.shape[2:])


def _in_groups(array: _Array, axis: int, groups: int) -> _Array:
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _at(weight: _Array, tap: tuple[int, ...]) -> _Array:
    """View one tap of a weight that is in groups."""
    return weight[_PLANES + tap]


def _merged(total: _Array, bias: _Array | None, layout: str) -> _Array:
    """Merge the groups of (batch, group, filter, *spatial), and add the bias."""
    total = total.reshape(len(total), total.shape[1] * total.shape[2], *total.shape[3:])
    if bias is not None:
        total = total + bias.reshape(-1, *[1] * (total.ndim - 2))
    return _in_layout(total, layout)


@np.errstate(all="ignore")
def _sum_over_taps(
    term: Callable[[_Array, _Array], _Array],
    arrays: list[Any],
    num_group: int = 1,
    layout: str = "channels_first",
    activation: str | None = None,
    slope: float = 0.01,
    **window: Any,
) -> _Array:
    """Sum `term(read, weight)` over the taps. Their axes are (n, g, c, *pixels) and (g, f, c)."""
    x, w, b, r = widened(*arrays)
    x, w = _channels_first(x, layout), _channels_first(w, layout)
    groups, windows = num_group or max(x.shape[1], 1), _windows(x, w.shape[2:], **window)
    w = _in_groups(w, 0, groups)
    total: Any = sum(term(_in_groups(read, 1, groups), _at(w, tap)) for tap, read in windows)
    return finished(_merged(total, b, layout), [r], activation, slope)


def _products(read: _Array, weight: _Array) -> _Array:
    total: _Array = np.einsum("ngc...,gfc->ngf...", read, weight)
    return total


def _negated_distances(read: _Array, weight: _Array) -> _Array:
    total = np.zeros((len(read), *weight.shape[:2], *read.shape[3:]), read.dtype)
    weight = weight.reshape(*weight.shape, *[1] * (read.ndim - 3))
    for channel in range(read.shape[2]):
        total -= np.abs(read[:, :, None, channel] - weight[:, :, channel])
    return total


def convolution(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    **params: Any,
) -> _Array:
    """Compute `Convolution`, one tap at a time."""
    return _sum_over_taps(_products, [data, weight, bias, residual], **params)


def group_convolution(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    **params: Any,
) -> _Array:
    """Compute `GroupConvolution`, whose weight has the groups in its first axis."""
    w = np.asarray(weight)
    return convolution(data, _flat_weight(w), bias, residual, **(params | {"num_group": len(w)}))


@np.errstate(all="ignore")
def quantized_convolution(
    data: ArrayLike,
    data_scale: ArrayLike,
    data_zero_point: ArrayLike,
    weight: ArrayLike,
    weight_scale: ArrayLike,
    weight_zero_point: ArrayLike,
    output_scale: ArrayLike,
    output_zero_point: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    residual_scale: ArrayLike | None = None,
    residual_zero_point: ArrayLike | None = None,
    layer_scale: ArrayLike | None = None,
    layer_zero_point: ArrayLike | None = None,
    *,
    activation: str | None = None,
    slope: float = 0.01,
    **params: Any,
) -> _Array:
    """Compute `QuantizedConvolution`: exact sums, and then real numbers in float64."""
    x, x_zero, w, w_zero = widened(data, data_zero_point, weight, weight_zero_point)
    sums = convolution(x - x_zero, (w.T - w_zero).T, bias, **params)
    axis = -1 if params.get("layout") == "channels_last" else 1
    step = np.asarray(data_scale, float) * np.asarray(weight_scale, float)
    real = np.moveaxis(np.moveaxis(sums, axis, -1) * step, -1, axis)
    if layer_scale is not None:
        steps, zero = widened(_to_bytes(real, layer_scale, layer_zero_point), layer_zero_point)
        real = (steps - zero) * np.asarray(layer_scale, float)
    if residual is not None:
        r, r_zero = widened(residual, residual_zero_point)
        real = real + (r - r_zero) * np.asarray(residual_scale, float)
    return _to_bytes(finished(real, [], activation, slope), output_scale, output_zero_point)


def _to_bytes(real: _Array, scale: ArrayLike, zero_point: ArrayLike | None) -> _Array:
    zero, steps = np.asarray(zero_point), np.rint(real / np.asarray(scale, float))
    limits = np.iinfo(zero.dtype)
    return np.ascontiguousarray(np.clip(steps + zero, limits.min, limits.max), zero.dtype)


@np.errstate(all="ignore")
def dynamic_quantized_convolution(
    data: ArrayLike,
    weight: ArrayLike,
    weight_scale: ArrayLike,
    weight_zero_point: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    activation: str | None = None,
    slope: float = 0.01,
    **params: Any,
) -> _Array:
    """Compute `DynamicQuantizedConvolution`: the bytes in float32, and all the rest in float64."""
    x = np.asarray(data, np.float32)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / np.float32(255) or np.float32(1)
    zero = np.clip(np.rint(-low / scale), 0, 255)
    unsigned = np.clip(np.rint(x / scale) + zero, 0, 255)
    w, w_zero = widened(weight, 0 if weight_zero_point is None else weight_zero_point)
    sums = convolution(np.nan_to_num(unsigned - zero).astype(float), (w.T - w_zero).T, **params)
    axis = -1 if params.get("layout") == "channels_last" else 1
    real = np.moveaxis(sums, axis, -1) * (float(scale) * np.asarray(weight_scale, float))
    real = np.moveaxis(real if bias is None else real + bias, -1, axis)
    return finished(real, [residual], activation, slope)


def integer_convolution(
    data: ArrayLike, weight: ArrayLike, data_zero_point: ArrayLike = 0, **params: Any
) -> _Array:
    """Compute `IntegerConvolution`, in int64 until the end."""
    x, zero = widened(data, data_zero_point)
    return convolution(x - zero, weight, **params).astype(np.int32)


def adder(
    data: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, **params: Any
) -> _Array:
    """Compute `Adder`, one tap and one channel at a time."""
    return _sum_over_taps(_negated_distances, [data, weight, bias, None], **params)


@np.errstate(all="ignore")
def adder_derivative(
    operator: str,
    *arrays: ArrayLike,
    num_group: int = 1,
    layout: str = "channels_first",
    **window: Any,
) -> _Array:
    """Compute one of the four operators of Adder's gradients, one tap at a time."""
    first, x, w = (_channels_first(array, layout) for array in widened(*arrays))
    groups, image, taps = num_group or max(x.shape[1], 1), x.shape[2:], w.shape[2:]

    def grouped(array: _Array) -> _Array:
        return _in_groups(_flat_pixels(array), 1, groups)

    reads, filters = dict(_windows(x, taps, **window)), _in_groups(w, 0, groups)
    signs = {
        tap: np.sign(grouped(read)[:, :, None] - _at(filters, tap)[..., None]).conj()
        for tap, read in reads.items()
    }
    if operator == "AdderBackwardData":
        total = np.zeros((math.prod(image), *grouped(x).shape[:3]), x.dtype)
        for tap, outputs, pixels in _sources(image, taps, window):
            terms = np.einsum("ngfcp,ngfp->pngc", signs[tap], grouped(first).real)
            np.subtract.at(total, pixels, terms[outputs])
        return _in_layout(np.moveaxis(total, 0, -1).reshape(x.shape), layout)
    if operator == "AdderBackwardWeight":
        sums = [np.einsum("ngfcp,ngfp->gfc", each, grouped(first).real) for each in signs.values()]
        return _in_layout(np.stack(sums, -1).reshape(w.shape), layout)
    if operator == "AdderDataTangent":
        changes = _windows(first, taps, **window)
        sums = [-np.einsum("ngfcp,ngcp->ngfp", signs[tap], grouped(dx)) for tap, dx in changes]
    else:
        dw = _in_groups(first, 0, groups)
        sums = [np.einsum("ngfcp,gfc->ngfp", signs[tap], _at(dw, tap)) for tap in signs]
    shape = (len(x), len(w), *reads[(0,) * len(taps)].shape[2:])
    return _in_layout(np.sum(sums, 0).real.astype(x.dtype).reshape(shape), layout)


def _transposed_crop(full: int, same: int, pad: Any, adj: int, target: int) -> tuple[int, int]:
    """Return what is cropped from the start of an axis of the full result, and the size left."""
    if target or isinstance(pad, str):
        size = target or same
        return (max(full - size, 0) + (pad != "same_upper")) // 2, size
    before, after = (pad, pad) if isinstance(pad, int) else pad
    return before, full - before - after + adj


def _stamps(places: _Array, size: int, stride: int) -> Iterator[tuple[int, slice, slice]]:
    """Yield each tap, the pixels that it lands inside, and where. Pixel p lands at [tap, p]."""
    for tap, at in enumerate(places):
        if len(kept := np.flatnonzero((at >= 0) & (at < size))):
            yield tap, slice(kept[0], kept[-1] + 1), slice(at[kept[0]], at[kept[-1]] + 1, stride)


@np.errstate(all="ignore")
def deconvolution(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    stride: Any = 1,
    dilate: Any = 1,
    pad: Any = 0,
    adj: Any = 0,
    target_shape: Any = None,
    num_group: int = 1,
    layout: str = "channels_first",
    activation: str | None = None,
    slope: float = 0.01,
    **_: Any,
) -> _Array:
    """Compute `Deconvolution`: each input pixel stamps the kernel on the output."""
    x, w, b, r = widened(data, weight, bias, residual)
    x, w = _channels_first(x, layout), _channels_first(w, layout)
    groups, rank = num_group or max(x.shape[1], 1), x.ndim - 2
    per_axis = (_per_axis(value, rank) for value in (stride, dilate, pad, adj, target_shape or 0))
    sizes, stamps = [], []
    for n, taps, s, d, *ends in zip(x.shape[2:], w.shape[2:], *per_axis, strict=True):
        before, size = _transposed_crop(s * (n - 1) + d * (taps - 1) + 1, s * n, *ends)
        sizes.append(size)
        places = np.add.outer(np.arange(taps) * d, np.arange(n) * s) - before
        stamps.append(_stamps(places, size, s))
    x, w = _in_groups(x, 1, groups), _in_groups(w, 0, groups)
    total = np.zeros((len(x), groups, w.shape[2], *sizes), x.dtype)
    for tap, source, target in (zip(*axes, strict=True) for axes in itertools.product(*stamps)):
        total[_PLANES + target] += np.einsum("ngc...,gcf->ngf...", x[_PLANES + source], _at(w, tap))
    return finished(_merged(total, b, layout), [r], activation, slope)


@np.errstate(all="ignore")
def convolution_backward_data(
    grad: ArrayLike,
    weight: ArrayLike,
    *,
    data_shape: tuple[int, ...],
    num_group: int = 1,
    layout: str = "channels_first",
    **window: Any,
) -> _Array:
    """Compute `ConvolutionBackwardData`: each tap sends the gradient to the pixel that it read."""
    dy, w = widened(grad, weight)
    if w.ndim > dy.ndim:
        num_group, w = len(w), _flat_weight(w)
    batch, channels, *image = _channels_first(np.broadcast_to(0, data_shape), layout).shape
    groups = num_group or max(channels, 1)
    dy = _in_groups(_flat_pixels(_channels_first(dy, layout)), 1, groups)
    w = _in_groups(_channels_first(w, layout), 0, groups)
    total = np.zeros((math.prod(image), batch, groups, channels // groups), dy.dtype)
    for tap, outputs, pixels in _sources(tuple(image), w.shape[3:], window):
        np.add.at(total, pixels, np.einsum("ngfp,gfc->pngc", dy[..., outputs], _at(w, tap)))
    return _in_layout(np.moveaxis(total, 0, -1).reshape(batch, channels, *image), layout)


@np.errstate(all="ignore")
def convolution_backward_weight(
    grad: ArrayLike,
    data: ArrayLike,
    *,
    kernel: Any,
    num_group: int = 1,
    layout: str = "channels_first",
    **window: Any,
) -> _Array:
    """Compute `ConvolutionBackwardWeight`: each tap sums the gradient times what it read."""
    dy, x = (_channels_first(array, layout) for array in widened(grad, data))
    groups, image = num_group or max(x.shape[1], 1), x.shape[2:]
    taps = tuple(_per_axis(kernel, len(image)))
    dy, x = (_in_groups(_flat_pixels(array), 1, groups) for array in (dy, x))
    total = np.zeros((groups, dy.shape[2], x.shape[2], *taps), x.dtype)
    for tap, outputs, pixels in _sources(image, taps, window):
        _at(total, tap)[...] = np.einsum("ngfp,ngcp->gfc", dy[..., outputs], x[..., pixels])
    return _in_layout(_flat_weight(total), layout)
