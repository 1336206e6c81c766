"""Which poolings the compiled kernel takes. Asking does not import the compiler."""

import math

from opreg import Problem, when
from opreg.pooling import Geometry

# A window's sum is a running one, whose error grows with its terms.
MAX_TAPS = 1024
# This bounds a staged row, and keeps every offset far from overflow.
_MAX_STEP = 2**16
_MAX_SPAN = 2**24  # of a dilated window, if the image's own rows are about as long


def _reaches_too_far(geometry: Geometry) -> bool:
    axes = zip(geometry.span, geometry.image, strict=True)
    is_wide = any(span > _MAX_STEP and (span > _MAX_SPAN or span > 2 * size) for span, size in axes)
    return is_wide or max(geometry.stride) > _MAX_STEP


def _why_too_large(problem: Problem) -> str | None:
    geometry = Geometry.of(problem)
    if geometry.is_whole:
        return None
    if _reaches_too_far(geometry):
        return f"span {geometry.span} and stride {geometry.stride}"
    most = _MAX_STEP if problem.params.pool_type == "max" else MAX_TAPS
    if max(geometry.kernel[-1], math.prod(geometry.kernel[:-1])) > most:
        return f"kernel {geometry.kernel}"
    return None


def _why_too_large_for_gradient(problem: Problem) -> str | None:
    geometry = Geometry.of(problem)
    if _reaches_too_far(geometry) or math.prod(geometry.kernel) > _MAX_STEP:
        return f"kernel {geometry.kernel}, span {geometry.span} and stride {geometry.stride}"
    axes = zip(geometry.kernel, geometry.span, geometry.stride, geometry.result, strict=True)
    overlap = math.prod(min(taps, -(-span // step), most) for taps, span, step, most in axes)
    return f"{overlap} windows" if overlap > MAX_TAPS else None


_REACH = f"strides up to {_MAX_STEP}, spans up to that or twice the image"
_ANY_POOLING = [
    when.pool_type("max", "avg", "sum"),
    when.dilate(),
    when.pooling_convention(),
    when.layout(),
]
CONDITIONS = [
    *_ANY_POOLING,
    when.that(
        f"one window over the whole image, or {_REACH}, and up to {_MAX_STEP} taps along the last "
        f"axis and across the others ({MAX_TAPS} for a sum or an average)",
        lambda problem: not _why_too_large(problem),
        _why_too_large,
    ),
]
GRADIENT_CONDITIONS = [
    *_ANY_POOLING,
    when.that(
        "data of the gradient's dtype",
        lambda problem: problem.inputs["data"].dtype == problem.output.dtype,
        lambda problem: problem.inputs["data"].dtype,
    ),
    when.that(
        f"{_REACH}, and up to {_MAX_STEP} taps and {MAX_TAPS} windows over one element",
        lambda problem: not _why_too_large_for_gradient(problem),
        _why_too_large_for_gradient,
    ),
]
