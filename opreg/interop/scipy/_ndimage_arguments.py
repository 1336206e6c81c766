"""Reads the arguments of `scipy.ndimage`'s filters. Whatever these refuse is left to SciPy."""

import functools
import numbers
import operator
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opreg.extend import Array
from opreg.interop.scipy._calls import check_numbers
from opreg.interop.scipy._filtering import Pass

_MODES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "replicate",
    "wrap": "circular",
    "grid-wrap": "circular",
    "constant": "constant",
    "grid-constant": "constant",
}
_NEGLIGIBLE_SIGMA = 1e-15
_QUICK_RADIUS = 500
_scipys_blur = scipy.ndimage.gaussian_filter1d  # even if a program later puts ours in its place


def pad_mode(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f"the mode {mode!r} is unknown")
    return _MODES[mode]


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axes is None else normalize_axis_tuple(axes, rank)


def for_each(value: Any, count: int) -> list[Any]:
    """Repeat a single value, or list a sequence of `count`."""
    if isinstance(value, str | numbers.Number | None) or not np.iterable(value):
        return [value] * count
    items = list(value)
    if len(items) != count:
        raise ValueError(f"a sequence has {len(items)} items for {count} axes")
    return items


def start_of(taps: int, origin: Any, is_convolution: bool = False) -> int:
    """Return where the first window begins. A convolution's kernel is already reversed."""
    origin = operator.index(origin)
    centre = (taps - 1) // 2 - origin if is_convolution else taps // 2 + origin
    if not 0 <= centre < taps:
        raise ValueError(f"the origin {origin} lies outside {taps} taps")
    return -int(centre)


def output_and_fill(
    data: Array, output: Any, cval: Any, weights: Array | None = None
) -> tuple[Array, Any]:
    """Return the array for the result, which is not yet written, and the border's value."""
    check_numbers(data)
    is_complex = data.dtype.kind == "c" or (weights is not None and weights.dtype.kind == "c")
    if output is None:
        dtype = np.promote_types(data.dtype, np.complex64 if is_complex else data.dtype)
        output = np.empty(data.shape, dtype)
    elif isinstance(output, type | np.dtype | str):
        if isinstance(output, str) and np.dtype(output).kind == "b":
            raise TypeError("a dtype that is given by name must be numeric")
        output = np.empty(data.shape, output)
    elif type(output) is not np.ndarray:
        output = np.asarray(output) if isinstance(output, np.ndarray) else np.empty(0)
    if output.shape != data.shape or not output.flags.writeable or 0 in output.strides:
        raise ValueError("the output is not a writeable array of the input's shape")
    check_numbers(output)
    if is_complex != (output.dtype.kind == "c"):
        raise TypeError("only one of the result and the output is complex")
    if np.ndim(cval) or np.asarray(cval).dtype.kind not in "biuf" + "c" * (data.dtype.kind == "c"):
        raise TypeError("cval is not one number of the input's kind")
    return output, complex(cval) if is_complex else float(cval)


def weights_of(weights: Array, is_convolution: bool) -> Array:
    """Return a correlation's factors, in double precision."""
    if weights.dtype.kind not in "biufc" or not weights.size:
        raise ValueError("the weights are not numbers")
    wide = weights.astype(np.complex128 if weights.dtype.kind == "c" else np.float64)
    return np.flip(wide) if is_convolution else wide.conj()


def centred(axis: int, weights: Array, mode: Any) -> Pass:
    return Pass(axis, len(weights), weights, -(len(weights) // 2), pad_mode(mode))


@functools.lru_cache(maxsize=32, typed=True)
def _bell(sigma: Any, order: int, radius: int) -> Array:
    """Return SciPy's own taps, from its blur of an impulse. Their last bits decide an integer."""
    impulse = np.zeros(2 * radius + 1)
    impulse[radius] = 1
    taps: Array = _scipys_blur(impulse, sigma, order=order, mode="constant", radius=radius)[::-1]
    if not np.isfinite(taps).all():
        raise ValueError("the Gaussian is not finite")
    return taps


def gaussian_pass(
    data: Array, axis: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> Pass:
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(radius, numbers.Integral) or radius < 0 or operator.index(order) < 0:
        raise ValueError("the radius or the order is not a whole number from 0 up")
    if not isinstance(sigma, int | float | np.integer | np.floating):
        raise TypeError("sigma is not a real number")
    if int(radius) > max(data.size // 2, _QUICK_RADIUS):
        raise ValueError("the Gaussian has more taps than the array has elements")
    return centred(axis, _bell(sigma, int(order), int(radius)), mode)


def gaussian_passes(
    data: Array,
    axes: tuple[int, ...],
    sigma: Any,
    order: Any,
    mode: Any,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> list[Pass]:
    columns = (for_each(value, len(axes)) for value in (sigma, order, mode, radius))
    return [
        gaussian_pass(data, axis, sigma, order, mode, truncate, radius)
        for axis, sigma, order, mode, radius in zip(axes, *columns, strict=True)
        if sigma > _NEGLIGIBLE_SIGMA
    ]


def mean_pass(axis: Any, rank: int, size: Any, mode: Any, origin: Any) -> Pass:
    size = operator.index(size)
    return Pass(
        normalize_axis_index(axis, rank), size, None, start_of(size, origin), pad_mode(mode)
    )
