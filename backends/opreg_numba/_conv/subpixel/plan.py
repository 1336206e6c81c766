"""Plans the subpixel kernels, for transposed layers with too few filters to fill a vector.

The target's phases become filters of one unit-stride correlation, so they share the lanes, and its
planes are then interleaved into the target.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opreg_numba._conv.common import costs
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.winograd.axes import TiledAxis, tiled_axis

_MAX_PHASES = 256


class SubpixelPlan(NamedTuple):
    """`tiled_axes` has None for each axis without holes, which stays as it is."""

    cycles: float
    scratch_bytes: int
    work: Correlation
    tiled_axes: list[TiledAxis | None]
    inner: Any


def _tiled_axes(work: Correlation) -> list[TiledAxis | None]:
    return [tiled_axis(axis, 1) if axis.source_dilate > 1 else None for axis in work.axes]


def _phases(work: Correlation) -> int:
    return math.prod(axis.source_dilate for axis in work.axes)


def folded(work: Correlation) -> Correlation:
    """Restate with the weight [group][phase][filter][channel][tap], and planes for a target."""
    axes, taps, pixels = [], 1, 1
    for axis, tiled in reversed(list(zip(work.axes, _tiled_axes(work), strict=True))):
        if tiled is not None:
            axis = axis._replace(
                target=tiled.units,
                taps=tiled.taps,
                dilate=1,
                source_dilate=1,
                pad=-tiled.source_offset,
            )
        axes.append(axis._replace(target_stride=pixels, weight_stride=taps))
        taps, pixels = taps * axis.taps, pixels * axis.target
    filters, filter_stride = _phases(work) * work.filters, work.channels * taps
    return work._replace(
        axes=tuple(reversed(axes)),
        filters=filters,
        target_channel_stride=pixels,
        weight_strides=(filters * filter_stride, filter_stride, taps),
    )


def _planes_bytes(inner: Correlation) -> int:
    return inner.groups * inner.filters * inner.target_channel_stride * inner.vectors.itemsize


def why_unsupported(work: Correlation, of_inner: Callable[[Correlation], str | None]) -> str | None:
    if not 1 < _phases(work) <= _MAX_PHASES:
        return f"{_phases(work)} phases"
    if any(
        axis.source_dilate > 1 and (axis.stride, abs(axis.dilate)) != (1, 1) for axis in work.axes
    ):
        return "dilation on a strided axis"
    inner = folded(work)
    if _planes_bytes(inner) > work.workspace:
        return "an output larger than the workspace"
    return of_inner(inner)


def candidates(
    work: Correlation, of_inner: Callable[[Correlation], Iterator[Any]]
) -> Iterator[SubpixelPlan]:
    inner, itemsize, tiled_axes = folded(work), work.vectors.itemsize, _tiled_axes(work)
    elements = _planes_bytes(inner) // itemsize
    if not work.is_bound:
        elements += inner.groups * inner.weight_strides[0]
    shuffling = costs.NUMPY_ELEMENT * elements + costs.NUMPY_CALLS * (1 + _phases(work) / 3)
    held = (elements + inner.groups * inner.filters) * itemsize  # with a bias for each phase
    for plan in of_inner(inner._replace(workspace=work.workspace - held)):
        yield SubpixelPlan(
            plan.cycles + shuffling, plan.scratch_bytes + held, work, tiled_axes, plan
        )
