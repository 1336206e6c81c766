"""States a convolution of two arrays as `Filter` or as `Convolution`."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

import opreg
from opreg.exactness import is_coarse, is_masked
from opreg.extend import Array, estimated_seconds
from opreg.interop.scipy._arithmetic import signal_arithmetic
from opreg.interop.scipy._calls import (
    PLANNING_NANOSECONDS,
    SMALL,
    Translation,
    forced_backend_lacks,
    invoke,
    is_small,
)
from opreg.interop.scipy._filtering import dense

_FFT_CALL, _FFT_BUTTERFLY = 40_000, 1.0  # the nanoseconds of SciPy's transforms, in float64
# Planning a `Convolution` takes this many times as long as planning a `Filter`.
_PLANNING_RATIO = 8
_SAMPLE_OUTPUTS, _SAMPLE_TAPS = 10**5, 400


class Request(NamedTuple):
    """A convolution, as SciPy would compute it.

    Attributes:
        kept: For each axis, the part of the full convolution that is wanted.
        is_direct: Whether SciPy would sum the products, and not use a transform.
        paired: The axes that are not convolved, along which each array has its own partner.
    """

    data: Array
    kernel: Array
    kept: list[range]
    dtype: np.dtype[Any]
    is_direct: bool
    paired: Sequence[int] = ()
    border: str = "constant"
    fill: Any = 0


def _summing_nanoseconds(in1: Array, in2: Array) -> float:
    """Estimate SciPy's direct sums. Those on a line use BLAS."""
    return in1.size * in2.size * (0.1 if in1.ndim == 1 else 2.5) + in1.size + in2.size


def is_quick_to_sum(in1: Array, in2: Array) -> bool:
    """Say whether SciPy's direct sums are too quick to repay a plan."""
    return is_small(_summing_nanoseconds(in1, in2))


def is_ordinary(kernel: Array) -> bool:
    """Say whether SciPy's transform may serve: it would round whole numbers, and ignore a mask."""
    weight = kernel[None, None, None]
    return not (is_masked(weight) or is_coarse(weight))


def kept_ranges(
    first: tuple[int, ...], second: tuple[int, ...], mode: Any, summed: Sequence[int]
) -> list[range]:
    """Return what `mode` keeps of the full convolution over the axes `summed`."""
    if len(first) != len(second):
        raise ValueError("the arrays differ in rank")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"the mode {mode!r} is unknown")
    gaps = [first[axis] - second[axis] for axis in summed]
    if mode == "valid" and min(gaps) < 0 < max(gaps):
        raise ValueError("neither array is the larger on every axis")
    kept = []
    for axis, (n, k) in enumerate(zip(first, second, strict=True)):
        full = n + k - 1 if axis in summed else max(n, k)
        valid = abs(n - k) + 1 if axis in summed else full
        count = {"full": full, "same": n, "valid": valid}[mode]
        kept.append(range((full - count) // 2, (full - count) // 2 + count))
    return kept


def _sums_fit_filter(request: Request) -> bool:
    """Say whether `Filter` sums these integers exactly, and then wraps them as SciPy does."""
    data, total = request.data, np.abs(request.kernel, dtype=np.float64).sum()
    limit = 2**31 if np.can_cast(request.dtype, np.int32) else 2**53
    if max(256.0**data.itemsize, abs(request.fill)) * total < limit:
        return True
    largest = max(abs(int(each)) for each in (data.min(), data.max(), request.fill))
    return bool(float(largest) * total < limit)


def _by_filter(request: Request) -> Array:
    data, kernel = request.data, np.flip(request.kernel)
    start = [part.start - taps + 1 for part, taps in zip(request.kept, kernel.shape, strict=True)]
    out = np.empty([len(part) for part in request.kept], request.dtype)
    how = signal_arithmetic(data.dtype, out.dtype, kernel, request.fill)
    return dense(data, kernel, out, request.fill, start, request.border, how)


def _by_convolution(request: Request) -> Array:
    data, kernel, kept, dtype, is_direct, paired, *_ = request
    others = [axis for axis in range(data.ndim) if axis not in paired]
    batch = [a for a in others if kernel.shape[a] == 1 and len(kept[a]) == data.shape[a]]
    summed = [axis for axis in others if axis not in batch] or [batch.pop()]
    order, groups = [*batch, *paired, *summed], math.prod(data.shape[axis] for axis in paired)
    wide = np.int64 if dtype.kind in "iu" else dtype
    x = data.transpose(order).reshape(-1, groups, *(data.shape[axis] for axis in summed))
    w = np.flip(kernel, tuple(summed)).transpose(order)
    w = w.reshape(groups, 1, *(kernel.shape[axis] for axis in summed))
    pad = [(kernel.shape[a] - 1 - kept[a].start, kept[a].stop - data.shape[a]) for a in summed]
    # Direct sums of complex data with a real kernel take half the products.
    is_halved = is_direct and dtype.kind == "c" and kernel.dtype.kind != "c"
    x = x.astype(wide, order="C", copy=False)
    w = w.astype(x.real.dtype if is_halved else wide)
    with opreg.config(accuracy="strict" if is_direct else None):
        y = invoke("Convolution", x, w, pad=pad, num_group=groups)
    y = y.reshape([len(kept[axis]) for axis in order]).transpose(np.argsort(order))
    return y.astype(dtype, order="C", copy=False)


@cache
def _sample_filter(sums: np.dtype[Any]) -> opreg.Problem:
    specs = opreg.TensorSpec([_SAMPLE_OUTPUTS], sums), opreg.TensorSpec([_SAMPLE_TAPS], "float64")
    with opreg.config(num_threads=1, accuracy="standard"):
        return opreg.infer("Filter", *specs, kernel=_SAMPLE_TAPS, sums=sums.name, freedom="reorder")


def _suits_filter(request: Request, transforming: float) -> bool:
    """Say whether `Filter` is done before a transform could be, SciPy's or `Convolution`'s.

    The registry is asked about a sample, since asking about each size would cost as much as a plan.
    """
    data, kernel, kept, dtype, is_direct, *_ = request
    wide = np.dtype(np.float64) if dtype.kind in "iu" else dtype
    seconds = estimated_seconds(_sample_filter(np.finfo(wide).dtype))
    if seconds is None:
        return False
    parts = (1 + (data.dtype.kind == "c")) * (1 + (kernel.dtype.kind == "c"))
    products = parts * math.prod(map(len, kept)) * kernel.size
    filtering = 1e9 * seconds * products / (_SAMPLE_OUTPUTS * _SAMPLE_TAPS)
    is_quick = filtering < _PLANNING_RATIO * PLANNING_NANOSECONDS
    if kernel.dtype.kind == "c" and not is_quick:
        return False  # its parts would be filtered one by one
    return (is_direct and is_quick) or filtering < transforming * wide.itemsize / 8


def convolution(request: Request) -> Translation:
    """Choose the operator. `Filter` takes any border and plans quickly, but has no transform."""
    data, kernel, kept, dtype, is_direct, *_ = request
    is_plain = request.border == "constant" and request.fill == 0
    if dtype.kind == "b":
        raise TypeError("no kernel sums booleans")
    if kernel.size > data.size and is_plain:
        if is_direct and data.ndim > 1 and not np.isfinite(kernel).all():
            raise ValueError("the second array is the larger, and is not finite")
        data, kernel = kernel, data
        request = request._replace(data=data, kernel=kernel)
    if not np.isfinite(kernel).all():
        raise ValueError("the kernel is not finite")
    is_whole, full = dtype.kind in "iu", math.prod(map(max, data.shape, map(len, kept)))
    transforming = _FFT_CALL + _FFT_BUTTERFLY * full * math.log2(full)
    theirs = _summing_nanoseconds(data, kernel) if is_direct else transforming
    if not is_direct and is_small(theirs) and is_ordinary(kernel):
        return SMALL
    is_wanted = (is_direct and (is_whole or data.ndim > 1)) or _suits_filter(request, transforming)
    is_wanted = is_wanted and not request.paired and not forced_backend_lacks("Filter")
    if (is_wanted or not is_plain) and (not is_whole or _sums_fit_filter(request)):
        return partial(_by_filter, request)
    if not is_plain:
        raise ValueError("sums of such large integers have no kernel with this border")
    if is_small(theirs / _PLANNING_RATIO) and (is_direct or is_ordinary(kernel)):
        return SMALL
    return partial(_by_convolution, request)
