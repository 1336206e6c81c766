"""The arithmetic of one axis of a Resize: where each output lies, and what it takes from there."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opreg.extend import Array


class Axis(NamedTuple):
    """One axis, before and after. `start` and `end` bound the crop, as fractions of the input."""

    old: Any
    new: Any
    scale: Any
    start: Any = 0.0
    end: Any = 1.0


def _half_pixel(outputs: Array, axis: Axis) -> Any:
    return (outputs + 0.5) / axis.scale - 0.5


def _symmetric(outputs: Array, axis: Axis) -> Any:
    shift = axis.old / 2 * (1 - axis.new / (axis.scale * axis.old))
    return (shift + _half_pixel(outputs.astype(np.float64), axis)).astype(outputs.dtype)


def _cropped(outputs: Array, axis: Axis) -> Any:
    last = axis.old - 1
    if axis.new == 1:
        return outputs + (axis.start + axis.end) / 2 * last
    return axis.start * last + outputs * (axis.end - axis.start) * last / (axis.new - 1)


TRANSFORMS: dict[str, Callable[[Array, Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda outputs, axis: _half_pixel(outputs, axis) * (axis.new > 1),
    "align_corners": lambda outputs, axis: outputs * (axis.old - 1) / max(axis.new - 1, 1),
    "asymmetric": lambda outputs, axis: outputs / axis.scale,
    "tf_half_pixel_for_nn": lambda outputs, axis: (outputs + 0.5) / axis.scale,
    "tf_crop_and_resize": _cropped,
}
_TIE = 1e-6  # a place this near the middle of two pixels has missed it only by rounding
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5 - _TIE),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}

_LONGEST_SINGLE = 2**20  # on a longer axis, float32 can hardly tell the places of a pixel apart


def places_of(transform: str, axis: Axis) -> Array:
    """Return where each output lies among the inputs."""
    return TRANSFORMS[transform](np.arange(axis.new, dtype=np.float64), axis)


def single_precision(axis: Axis) -> Any:
    """Return the type in which to round a size or a place to a whole pixel.

    A model stores the scale 0.7 as 0.69999999, and only in float32 is ten times that 7. ONNX
    Runtime rounds so too.
    """
    return np.float32 if max(axis.old, axis.old * axis.scale) <= _LONGEST_SINGLE else np.float64


def rounded_places_of(transform: str, axis: Axis) -> Array:
    """Do as `places_of` in `single_precision`, for a choice between one pixel and the next."""
    real = single_precision(axis)
    places = TRANSFORMS[transform](np.arange(axis.new, dtype=real), Axis(*map(real, axis)))
    return places.astype(np.float64)


class Filter(NamedTuple):
    """How a linear or a cubic Resize weighs the inputs around a place.

    Attributes:
        cubic: The coefficient of the cubic, or None for a straight line.
        antialias: Whether it widens by as much as the axis shrinks.
        exclude_outside: Whether to drop what lies beyond the ends, where else the end repeats.
    """

    cubic: float | None
    antialias: bool
    exclude_outside: bool

    def _weigh(self, distance: Array) -> Any:
        a = self.cubic
        if a is None:
            return np.maximum(1 - distance, 0)
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = a * (distance - 1) * np.minimum(distance - 2, 0) ** 2
        return np.where(distance <= 1, near, far)

    def taps(self, places: Array, axis: Axis) -> tuple[Array, Array]:
        """Return the indices and the weights for `Resample`."""
        shrink = min(axis.scale, 1.0) if self.antialias else 1.0
        radius = math.ceil((1 if self.cubic is None else 2) / shrink)
        indices = np.ceil(places)[:, None] + np.arange(-radius, radius)
        weights = self._weigh(np.abs(indices - places[:, None]) * shrink)
        inside = np.clip(indices, 0, axis.old - 1)
        if self.exclude_outside:
            weights *= inside == indices
        if self.antialias or self.exclude_outside:
            totals = weights.sum(axis=1, keepdims=True)
            weights /= np.where(totals == 0, 1, totals)
        return inside.astype(np.int64), weights
