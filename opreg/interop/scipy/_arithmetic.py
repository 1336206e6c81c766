"""Chooses how `Filter` sums: as SciPy does, or in a faster way that gives the same bits."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg.exactness import lowest_bits
from opreg.extend import Array

EPSILON = float(np.finfo(np.float64).eps)
_FLOAT32_DIGITS, _FLOAT64_DIGITS = 24, 53
# Weights within this range, times any float32, stay far from float64's limits.
_SMALLEST_WEIGHT, _LARGEST_WEIGHT = 2.0**-500, 2.0**500


class Arithmetic(NamedTuple):
    """The parameters of `Filter` that say how it sums."""

    sums: str
    freedom: str
    skip_zeros: bool = False


class _Weights(NamedTuple):
    """What a kernel's nonzero weights have in common.

    Attributes:
        gain: The sum of their magnitudes.
        unit: The largest power of two, up to 1, of which each is a multiple.
        digits: The most binary digits that one has, from its first 1 to its last.
    """

    gain: float
    unit: float
    digits: float


@functools.lru_cache(maxsize=32)
def _summary(raw: bytes) -> _Weights:
    sizes = np.abs(np.frombuffer(raw))
    sizes = sizes[sizes != 0]
    if not ((sizes > _SMALLEST_WEIGHT) & (sizes < _LARGEST_WEIGHT)).all():
        return _Weights(math.inf, 1, math.inf)
    units = lowest_bits(sizes)
    digits = np.frexp(sizes / units)[1].max(initial=0)
    return _Weights(float(sizes.sum()), float(units.min(initial=1)), int(digits))


@functools.lru_cache(maxsize=32)
def _fold(raw: bytes) -> int:
    weights = np.frombuffer(raw)
    half = len(weights) // 2
    near, far = weights[:half], weights[:half:-1]
    with np.errstate(all="ignore"):
        if not (np.abs(far - near) > EPSILON).any():
            return 1
        return 0 if (np.abs(far + near) > EPSILON).any() else -1


def folds_of(weights: Array) -> list[int]:
    """For each part of a line, return 1 if SciPy takes it to be symmetric, -1 if antisymmetric."""
    parts = (weights.real, weights.imag) if weights.dtype.kind == "c" else (weights,)
    return [_fold(part.tobytes()) if len(part) % 2 else 0 for part in parts]


def _is_exact_in_float32(
    data: np.dtype[Any], out: np.dtype[Any], kernels: Sequence[_Weights], fill: complex
) -> bool:
    """Say whether each partial sum is a multiple of some unit, and has few enough digits."""
    if data.kind in "fc" or fill.imag or not float(fill.real).is_integer():
        return False
    largest, unit = max(256.0**data.itemsize, abs(fill)), 1.0
    for each in kernels:
        # A fold adds two elements before it multiplies, whatever the weights.
        largest, unit = largest * max(each.gain, 2), unit * each.unit
        if largest > unit * 2**_FLOAT32_DIGITS:
            return False
        if out.kind not in "fc":
            # A negative sum wraps around to a large unsigned one.
            span = 256.0**out.itemsize
            largest, unit = span if out.kind == "u" else min(largest, span), 1.0
    return True


def _digits_of(dtype: np.dtype[Any]) -> int:
    return _FLOAT32_DIGITS if dtype.char in "fF" else 8 * dtype.itemsize


def ndimage_arithmetic(
    data: np.dtype[Any],
    out: np.dtype[Any],
    kernels: Sequence[Array],
    fill: complex,
    is_folded: bool = False,
) -> Arithmetic:
    """Fusing a product with its addition changes nothing if the product is exact."""
    summaries = [_summary(each.tobytes()) for each in kernels]
    if _is_exact_in_float32(data, out, summaries, fill):
        return Arithmetic("float32", "fuse")
    read = [data] if len(kernels) == 1 else [data, out]
    digits: float = max(map(_digits_of, read))
    if fill:
        digits = max(digits, _summary(np.complex128(fill).tobytes()).digits)
    if is_folded and (fill or any(each.kind in "fc" for each in read)):
        digits = math.inf  # the sum of two floats may have any number
    are_exact = all(digits + is_folded + each.digits <= _FLOAT64_DIGITS for each in summaries)
    return Arithmetic("float64", "fuse" if are_exact else "none")


def signal_arithmetic(
    data: np.dtype[Any], out: np.dtype[Any], kernel: Array, fill: complex
) -> Arithmetic:
    """`scipy.signal` sums in the result's dtype, in an order that depends on the method."""
    is_single = out.char in "fF" or _is_exact_in_float32(
        data, out, [_summary(kernel.astype(np.promote_types(kernel.dtype, "d")).tobytes())], fill
    )
    return Arithmetic("float32" if is_single else "float64", "reorder")
