"""Resize and Upsample: one `Resample` for each axis, and one `Assemble` for all that repeat."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from opreg import ParamError, ShapeError
from opreg.extend import Array, brief
from opreg.interop.onnx._lowering.arguments import axes_in, integers
from opreg.interop.onnx._lowering.arranging import new_like, picked, repeated, resampled
from opreg.interop.onnx._lowering.elementwise.expressions import FLOATS, cast, widened
from opreg.interop.onnx._lowering.interpolation import (
    ROUNDINGS,
    TRANSFORMS,
    Axis,
    Filter,
    places_of,
    rounded_places_of,
    single_precision,
)
from opreg.interop.onnx._lowering.padding import surrounded
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor

MAX_LENGTH = 2**27  # of a resized axis, whose tables then take gigabytes
_CROP = "tf_crop_and_resize"


class _Method(NamedTuple):
    """The attributes that say how to interpolate.

    Attributes:
        filter: None for the nearest pixel.
        rounding: None for the rule before opset 11: up where an axis shrinks, and otherwise down.
    """

    filter: Filter | None
    transform: str
    rounding: str | None
    outside: float = 0.0


def _word(node: ir.Node, name: str, choices: Collection[str]) -> str:
    """Read an attribute whose default is the first of its choices."""
    word = node.attributes.get_string(name, next(iter(choices)))
    if word not in choices:
        raise ParamError(f"{name} must be one of {', '.join(choices)}, got {brief(word)}")
    return word


def _filter(node: ir.Node) -> Filter | None:
    mode = _word(node, "mode", ("nearest", "linear", "cubic", "bilinear"))
    if mode == "nearest":
        return None
    cubic = node.attributes.get_float("cubic_coeff_a", -0.75) if mode == "cubic" else None
    flags = (bool(node.attributes.get_int(name)) for name in ("antialias", "exclude_outside"))
    return Filter(cubic, *flags)


def _reals(recorder: Recorder, tensor: Tensor | None) -> list[float]:
    if tensor is None or not tensor.size:
        return []
    values: list[float] = recorder.need(tensor).astype(np.float64).ravel().tolist()
    return values


def _by_scales(olds: Sequence[int], scales: Sequence[float]) -> list[Axis]:
    if len(scales) != len(olds) or not all(0 < scale < math.inf for scale in scales):
        raise ParamError(f"{len(olds)} axes take as many positive scales, got {brief(scales)}")
    axes = [Axis(old, 0, scale) for old, scale in zip(olds, scales, strict=True)]
    return [each._replace(new=int(single_precision(each)(each.old * each.scale))) for each in axes]


def _by_sizes(olds: Sequence[int], sizes: Sequence[int], policy: str) -> list[Axis]:
    if len(sizes) != len(olds) or min(sizes) < 0:
        raise ParamError(f"{len(olds)} axes take as many sizes, none negative, got {brief(sizes)}")
    axes = [Axis(old, new, new / old if old else 1.0) for old, new in zip(olds, sizes, strict=True)]
    if policy == "stretch":
        return axes
    scale = (min if policy == "not_larger" else max)(each.scale for each in axes)
    return [Axis(old, int(old * scale + 0.5), scale) for old in olds]


def _inside(axis: Axis) -> slice:
    """Return the outputs of a crop that lie within the input."""
    places = rounded_places_of(_CROP, axis)
    found = np.flatnonzero((places >= 0) & (places <= axis.old - 1))
    return slice(int(found[0]), int(found[-1]) + 1) if found.size else slice(0, 0)


def _nearest(method: _Method, axis: Axis) -> Array:
    rounding = ROUNDINGS[method.rounding or ("ceil" if axis.scale < 1 else "floor")]
    places = rounding(rounded_places_of(method.transform, axis))
    return np.clip(places, 0, axis.old - 1).astype(np.int64)


def _repeats_each(positions: Array, old: int) -> bool:
    count, rest = divmod(len(positions), old)
    return count > 0 and not rest and (np.arange(old) == positions.reshape(old, count).T).all()


def _resized(recorder: Recorder, x: Tensor, axes: dict[int, Axis], method: _Method) -> Tensor:
    shape = [axes[number].new if number in axes else old for number, old in enumerate(x.shape)]
    axes = {number: each for number, each in axes.items() if each[1:] != (each.old, 1, 0, 1)}
    if 0 in shape:
        return new_like(x, shape)
    if not x.size or any(each.new > MAX_LENGTH for each in axes.values()):
        raise ShapeError(
            f"cannot resize shape {x.shape} to {brief(tuple(shape))}; an axis that changes must "
            f"have from 1 to {MAX_LENGTH} elements"
        )
    if method.filter and x.dtype not in FLOATS:
        raise Decline(f"the dtype {x.dtype}")
    dtype, x = x.dtype, widened(recorder, x) if method.filter else x
    # A pass along an inner axis costs the most for each element, so it gets the smallest array.
    shrinking = [n for n in x.order if n in axes and axes[n].new < axes[n].old]
    growing = [n for n in reversed(x.order) if n in axes and n not in shrinking]
    counts, befores = [1] * x.ndim, [0] * x.ndim
    for number in shrinking + growing:
        axis = axes[number]
        inside = _inside(axis) if method.transform == _CROP else slice(0, None)
        befores[number] = inside.start
        if method.filter:
            indices, weights = method.filter.taps(places_of(method.transform, axis)[inside], axis)
            tables = Tensor.of(indices), Tensor.of(weights.astype(x.dtype))
            x = resampled(recorder, x, number, *tables)
        elif _repeats_each(positions := _nearest(method, axis)[inside], axis.old):
            counts[number] = len(positions) // axis.old
        else:
            x = picked(recorder, x, number, positions)
    x, fill = cast(recorder, x, dtype), Tensor.of(np.array(method.outside).astype(dtype))
    return surrounded(recorder, repeated(recorder, x, counts, whole=False), fill, befores, shape)


@lowers("Upsample")
def _upsample(recorder: Recorder, node: ir.Node, x: Tensor, scales: Tensor | None = None) -> Tensor:
    attributes = node.attributes
    factors = _reals(recorder, scales) or attributes.get_floats("scales")
    if factors is None:  # opset 1
        factors = [
            1,
            1,
            *(attributes.get_float(f"{each}_scale", 0) for each in ("height", "width")),
        ]
    axes = dict(enumerate(_by_scales(x.shape, factors)))
    return _resized(recorder, x, axes, _Method(_filter(node), "asymmetric", None))


@lowers("Resize")
def _resize(
    recorder: Recorder,
    node: ir.Node,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
) -> Tensor:
    if recorder.opset < 11:  # which has the scales for its second input
        return _upsample(recorder, node, x, roi)
    method = _Method(
        _filter(node),
        _word(node, "coordinate_transformation_mode", TRANSFORMS),
        _word(node, "nearest_mode", ROUNDINGS),
        node.attributes.get_float("extrapolation_value", 0.0),
    )
    numbers = axes_in(node.attributes.get_ints("axes") or range(x.ndim), x.ndim)
    olds = [x.shape[number] for number in numbers]
    factors, wanted = _reals(recorder, scales), integers(recorder, "sizes", sizes)
    if bool(factors) == bool(wanted):
        raise ParamError("takes either scales or sizes")
    policy = _word(node, "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    axes = _by_sizes(olds, wanted, policy) if wanted else _by_scales(olds, factors)
    if method.transform == _CROP:
        bounds = _reals(recorder, roi)
        if len(bounds) != 2 * len(axes) or not all(map(math.isfinite, bounds)):
            raise ParamError(
                f"roi needs a start and an end for {len(axes)} axes, got {brief(bounds)}"
            )
        crops = zip(axes, bounds, bounds[len(axes) :], strict=False)
        axes = [each._replace(start=start, end=end) for each, start, end in crops]
    return _resized(recorder, x, dict(zip(numbers, axes, strict=True)), method)
