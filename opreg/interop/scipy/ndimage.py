"""`scipy.ndimage`, with its linear filters on opreg's kernels. Any other name is SciPy's own."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.lib.array_utils import normalize_axis_index

from opreg.extend import Array
from opreg.interop.scipy import _ndimage_arguments as _read
from opreg.interop.scipy._arithmetic import EPSILON, ndimage_arithmetic
from opreg.interop.scipy._calls import SMALL, Translation, as_array, is_small, stand_in
from opreg.interop.scipy._filtering import Pass, dense, separable
from opreg.interop.scipy._pieces import spare

__all__ = list(scipy.ndimage.__all__)

_stand_in = partial(stand_in, scipy.ndimage)
_DIFFERENCE, _CURVATURE = np.array([-1.0, 0, 1]), np.array([1.0, -2, 1])
# What SciPy takes for each element and for each product, roughly.
_ELEMENT_NANOSECONDS, _TAP_NANOSECONDS = 2, 0.3


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(scipy.ndimage, name)


def _is_small(data: Array, passes: int, taps: float) -> bool:
    return is_small(data.size * passes * (_ELEMENT_NANOSECONDS + taps * _TAP_NANOSECONDS))


def _is_small_blur(data: Array, sigma: Any) -> bool:
    widest = sigma if isinstance(sigma, int | float) else np.max(sigma, initial=0)
    return _is_small(data, data.ndim, 8 * widest)


def _in_passes(data: Array, passes: Sequence[Pass], output: Any, cval: Any) -> Translation:
    return partial(separable, data, passes, *_read.output_and_fill(data, output, cval))


def _on_one_axis(
    flips: bool,
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Translation:
    data, weights = as_array(input), as_array(weights)
    if _is_small(data, 1, weights.size):
        return SMALL
    if weights.ndim != 1:
        raise ValueError("the weights do not have one axis")
    weights, axis = _read.weights_of(weights, flips), normalize_axis_index(axis, data.ndim)
    start, mode = _read.start_of(len(weights), origin, flips), _read.pad_mode(mode)
    passes = [Pass(axis, len(weights), weights, start, mode)]
    return partial(separable, data, passes, *_read.output_and_fill(data, output, cval, weights))


def _on_all_axes(
    flips: bool,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Translation:
    data, weights = as_array(input), as_array(weights)
    if _is_small(data, 1, 2 * weights.size):
        return SMALL
    axes, mode = _read.axes_of(axes, data.ndim), _read.pad_mode(mode)
    if weights.ndim != len(axes):
        raise ValueError("the weights do not have one axis for each that is filtered")
    others = [axis for axis in range(data.ndim) if axis not in axes]
    weights = np.expand_dims(_read.weights_of(weights, flips), others)
    # SciPy goes by the order of `axes` only where they leave some out.
    origins = dict(
        zip(axes if others else sorted(axes), _read.for_each(origin, len(axes)), strict=True)
    )
    start = [_read.start_of(n, origins.get(axis, 0), flips) for axis, n in enumerate(weights.shape)]
    out, fill = _read.output_and_fill(data, output, cval, weights)
    numbers = np.array(weights, order="C").view(np.float64)
    is_used = np.abs(numbers) > EPSILON  # SciPy leaves the others out of its sums
    used = np.where(is_used, numbers, 0).view(weights.dtype)
    how = ndimage_arithmetic(data.dtype, out.dtype, [used], fill)
    how = how._replace(skip_zeros=not is_used.all())
    return partial(dense, data, used, out, fill, start, mode, how)


def _edges(
    centre: float,
    input: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Translation:
    data = as_array(input)
    if _is_small(data, data.ndim, 3):
        return SMALL
    axis, modes = normalize_axis_index(axis, data.ndim), _read.for_each(mode, data.ndim)
    smoothing = np.array([1.0, centre, 1.0])
    passes = [_read.centred(each, smoothing, modes[each]) for each in range(data.ndim)]
    del passes[axis]
    return _in_passes(data, [_read.centred(axis, _DIFFERENCE, modes[axis]), *passes], output, cval)


def _combined(
    data: Array, terms: list[list[Pass]], output: Any, cval: Any, is_magnitude: bool = False
) -> Translation:
    """Add up one derivative for each axis, or else take the root of the sum of their squares."""
    if not terms:
        return _in_passes(data, [], output, cval)
    out, fill = _read.output_and_fill(data, output, cval)

    def run() -> Array:
        with spare(out.shape, out.dtype) as other:
            for passes, term in zip(terms, [out] + [other] * len(terms), strict=False):
                separable(data, passes, term, fill)
                if is_magnitude:
                    np.multiply(term, term, out=term)
                if term is other:
                    np.add(out, term, out=out)
        return np.sqrt(out, out=out, casting="unsafe") if is_magnitude else out

    return run


def _gaussian_derivatives(
    order: int,
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Translation:
    """Combine each axis's first derivative into a magnitude, or its second into a Laplacian."""
    data = as_array(input)
    if _is_small_blur(data, sigma):
        return SMALL
    axes, every = _read.axes_of(axes, data.ndim), tuple(range(data.ndim))
    if order == 2:  # here SciPy takes a sigma for each of `axes`, and not for every axis
        sigma = _read.for_each(sigma, len(axes))
        if len(axes) < data.ndim:
            sigma = [sigma[axes.index(axis)] if axis in axes else 0 for axis in every]
    terms = []
    for axis, own in zip(axes, _read.for_each(mode, len(axes)), strict=True):
        orders = [order * (each == axis) for each in every]
        terms.append(_read.gaussian_passes(data, every, sigma, orders, own, **kwargs))
    return _combined(data, terms, output, cval, is_magnitude=order == 1)


def _gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Translation:
    data = as_array(input)
    if _is_small_blur(data, sigma):
        return SMALL
    axes = _read.axes_of(axes, data.ndim)
    passes = _read.gaussian_passes(data, axes, sigma, order, mode, truncate, radius=radius)
    return _in_passes(data, passes, output, cval)


def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Translation:
    data = as_array(input)
    if _is_small(data, 1, 8 * float(sigma)):
        return SMALL
    axis = normalize_axis_index(axis, data.ndim)
    blur = _read.gaussian_pass(data, axis, sigma, order, mode, truncate, radius)
    return _in_passes(data, [blur], output, cval)


def _uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Translation:
    data = as_array(input)
    if _is_small(data, data.ndim, 1):
        return SMALL
    axes = _read.axes_of(axes, data.ndim)
    columns = (_read.for_each(value, len(axes)) for value in (size, mode, origin))
    passes = [
        _read.mean_pass(axis, data.ndim, int(size), mode, origin)
        for axis, size, mode, origin in zip(axes, *columns, strict=True)
        if size > 1
    ]
    return _in_passes(data, passes, output, cval)


def _uniform_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Translation:
    data = as_array(input)
    if _is_small(data, 1, 1):
        return SMALL
    return _in_passes(data, [_read.mean_pass(axis, data.ndim, size, mode, origin)], output, cval)


def _laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Translation:
    data = as_array(input)
    if _is_small(data, 1, 3):
        return SMALL
    axes = _read.axes_of(axes, data.ndim)
    modes = zip(axes, _read.for_each(mode, len(axes)), strict=True)
    terms = [[_read.centred(axis, _CURVATURE, own)] for axis, own in modes]
    return _combined(data, terms, output, cval)


correlate = _stand_in("correlate", _on_all_axes, False)
convolve = _stand_in("convolve", _on_all_axes, True)
correlate1d = _stand_in("correlate1d", _on_one_axis, False)
convolve1d = _stand_in("convolve1d", _on_one_axis, True)
gaussian_filter = _stand_in("gaussian_filter", _gaussian_filter)
gaussian_filter1d = _stand_in("gaussian_filter1d", _gaussian_filter1d)
gaussian_gradient_magnitude = _stand_in("gaussian_gradient_magnitude", _gaussian_derivatives, 1)
gaussian_laplace = _stand_in("gaussian_laplace", _gaussian_derivatives, 2)
uniform_filter = _stand_in("uniform_filter", _uniform_filter)
uniform_filter1d = _stand_in("uniform_filter1d", _uniform_filter1d)
prewitt = _stand_in("prewitt", _edges, 1)
sobel = _stand_in("sobel", _edges, 2)
laplace = _stand_in("laplace", _laplace)
