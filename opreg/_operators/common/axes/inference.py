"""Checks the parameter `axis`, and leaves kernels one spelling of it."""

from typing import Any

from opreg import ParamError, ShapeError, TensorSpec

FROM_THE_END = "Kernels see it counted from the end, so the last axis is always -1."


def _from_the_end(axis: int, data: TensorSpec) -> int:
    rank = len(data.shape)
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for data of shape {data.shape}")
    return axis % rank - rank


def settle_axis(data: TensorSpec, params: dict[str, Any]) -> None:
    if data.shape is not None:
        params["axis"] = _from_the_end(params["axis"], data)


def settle_axes(data: TensorSpec, params: dict[str, Any]) -> None:
    """Make a sorted tuple of one axis, of several, or of None, which stands for all."""
    if data.shape is None:
        return
    given = range(len(data.shape)) if params["axis"] is None else params["axis"]
    axes = [_from_the_end(axis, data) for axis in ([given] if isinstance(given, int) else given)]
    if len(set(axes)) < len(axes):
        raise ParamError(f"axis {given} names an axis twice, for data of shape {data.shape}")
    params["axis"] = tuple(sorted(axes))
