"""`scipy.signal`, with its convolutions on opreg's kernels. Any other name is SciPy's own."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np
import scipy.signal
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opreg.extend import Array
from opreg.interop.scipy._calls import (
    SMALL,
    Translation,
    as_array,
    check_numbers,
    is_small,
    stand_in,
)
from opreg.interop.scipy._convolving import (
    Request,
    convolution,
    is_ordinary,
    is_quick_to_sum,
    kept_ranges,
)
from opreg.interop.scipy._resampling import Resampling

__all__ = list(scipy.signal.__all__)

_stand_in = partial(stand_in, scipy.signal)
_BORDERS = {
    "fill": "constant",
    "pad": "constant",
    "wrap": "circular",
    "circular": "circular",
    "symm": "symmetric",
    "symmetric": "symmetric",
}
_BACKGROUNDS: dict[str, Any] = {
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
    "maximum": np.max,
}
_ZERO_CROSSINGS = 10  # on each side of the filter that `resample_poly` designs


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(scipy.signal, name)


def _reversed(kernel: Array) -> Array:
    """Return the kernel whose convolution is the correlation with this one."""
    return np.flip(kernel.conj() if kernel.dtype.kind == "c" else kernel)


def _by_method(
    is_correlation: bool, in1: Any, in2: Any, mode: Any = "full", method: Any = "auto"
) -> Translation:
    in1, in2 = as_array(in1), as_array(in2)
    if method == "auto":
        method = scipy.signal.choose_conv_method(in1, in2, mode)
    if method == "direct" and is_quick_to_sum(in1, in2):
        return SMALL
    check_numbers(in1, in2)
    kept = kept_ranges(in1.shape, in2.shape, mode, range(in1.ndim))
    if method not in ("direct", "fft"):
        raise ValueError(f"the method {method!r} is unknown")
    kernel = _reversed(in2) if is_correlation else in2
    return convolution(Request(in1, kernel, kept, np.result_type(in1, in2), method == "direct"))


def _on_axes(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Translation:
    in1, in2 = as_array(in1), as_array(in2)
    check_numbers(in1, in2)
    if is_quick_to_sum(in1, in2) and is_ordinary(min(in2, in1, key=np.size)):
        return SMALL
    named = range(in1.ndim) if axes is None else normalize_axis_tuple(axes, in1.ndim)
    long = [a for a, sizes in enumerate(zip(in1.shape, in2.shape, strict=True)) if min(sizes) > 1]
    summed, paired = [a for a in long if a in named], [a for a in long if a not in named]
    if not summed or any(in1.shape[axis] != in2.shape[axis] for axis in paired):
        raise ValueError("no axis is summed over, or the other axes do not match")
    dtype = np.result_type(*(a.dtype if a.dtype.kind in "fc" else np.float64 for a in (in1, in2)))
    kept = kept_ranges(in1.shape, in2.shape, mode, summed)
    return convolution(Request(in1, in2, kept, dtype, False, paired))


def _on_a_plane(
    is_correlation: bool,
    in1: Any,
    in2: Any,
    mode: Any = "full",
    boundary: Any = "fill",
    fillvalue: Any = 0,
) -> Translation:
    in1, in2 = as_array(in1), as_array(in2)
    if is_quick_to_sum(in1, in2):
        return SMALL
    check_numbers(in1, in2)
    if in1.ndim != 2 or boundary not in _BORDERS:
        raise ValueError("the arrays are not planes, or the boundary is unknown")
    kept, dtype = kept_ranges(in1.shape, in2.shape, mode, (0, 1)), np.result_type(in1, in2)
    given = np.asarray(fillvalue)
    if given.dtype.kind not in "biuf" + "c" * (dtype.kind == "c"):
        raise TypeError("fillvalue is not a number of the result's kind")
    fill = np.array(given.item(), dtype).item()
    if is_correlation:
        in2 = _reversed(in2)
        if mode == "same":  # it is centred the other way than a convolution, for an even kernel
            kept = [range(k // 2, k // 2 + n) for n, k in zip(in1.shape, in2.shape, strict=True)]
        if mode == "valid" and in2.size > in1.size:
            in1, in2 = in1.conj(), in2.conj()  # SciPy swaps these, and so conjugates the first
    border = ("constant", 0) if mode == "valid" else (_BORDERS[boundary], fill)
    return convolution(Request(in1, in2, kept, dtype, True, (), *border))


def _rates(up: Any, down: Any) -> tuple[int, int]:
    if up != int(up) or down != int(down) or min(up, down) < 1:
        raise ValueError("up and down are not whole numbers from 1 up")
    return int(up), int(down)


@lru_cache(maxsize=8)
def _low_pass(length: int, rate: int, window: Any) -> Array:
    taps: Array = scipy.signal.firwin(length, 1 / rate, window=window)
    return taps


def _upfirdn(
    h: Any,
    x: Any,
    up: Any = 1,
    down: Any = 1,
    axis: Any = -1,
    mode: Any = "constant",
    cval: Any = 0,
) -> Translation:
    taps, data = as_array(h), as_array(x)
    if is_small(0.5 * data.size * (taps.size + up) / down):
        return SMALL
    (up, down), axis = _rates(up, down), normalize_axis_index(axis, data.ndim)
    kept = range(((data.shape[axis] - 1) * up + taps.size - 1) // down + 1)
    return partial(Resampling(taps, up, down, axis, kept, mode, cval).checked(data).apply, data)


def _resample_poly(
    x: Any,
    up: Any,
    down: Any,
    axis: Any = 0,
    window: Any = ("kaiser", 5.0),
    padtype: Any = "constant",
    cval: Any = None,
) -> Translation:
    data, (up, down) = as_array(x), _rates(up, down)
    up, down = (rate // math.gcd(up, down) for rate in (up, down))
    is_given = isinstance(window, list | np.ndarray)
    length = len(window) if is_given else 2 * _ZERO_CROSSINGS * max(up, down) + 1
    if is_small(0.5 * data.size * (length + up) / down):
        return SMALL
    if up == down:
        raise ValueError("the rate stays the same")
    if padtype != str(padtype).lower() or (cval is not None and padtype != "constant"):
        raise ValueError("padtype is unknown, or takes no cval")
    if is_given:
        taps = np.asarray(window)
        check_numbers(taps)
    else:
        taps = _low_pass(length, max(up, down), window)
        taps = taps.astype(data.dtype if data.dtype.kind in "fc" else np.float64)
    if taps.dtype.kind == "b":
        raise TypeError("the window is boolean")
    # Leading zeros put the filter's centre on an output, and the outputs before it are dropped.
    axis, skipped = normalize_axis_index(axis, data.ndim), (length - 1) // 2 // down + 1
    taps = np.concatenate([np.zeros(skipped * down - (length - 1) // 2, taps.dtype), taps * up])
    kept = range(skipped, skipped - (-data.shape[axis] * up // down))
    if padtype not in _BACKGROUNDS:
        how = Resampling(taps, up, down, axis, kept, padtype, 0 if cval is None else cval)
        return partial(how.checked(data).apply, data)
    background = _BACKGROUNDS[padtype](data, axis=axis, keepdims=True)
    data = data - background
    how = Resampling(taps, up, down, axis, kept, "constant", 0).checked(data)
    return lambda: np.add(result := how.apply(data), background, out=result)


convolve = _stand_in("convolve", _by_method, False)
correlate = _stand_in("correlate", _by_method, True)
fftconvolve = _stand_in("fftconvolve", _on_axes)
oaconvolve = _stand_in("oaconvolve", _on_axes)
convolve2d = _stand_in("convolve2d", _on_a_plane, False)
correlate2d = _stand_in("correlate2d", _on_a_plane, True)
upfirdn = _stand_in("upfirdn", _upfirdn)
resample_poly = _stand_in("resample_poly", _resample_poly)
