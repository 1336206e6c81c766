"""Calls and new tensors that follow the order in which an input's axes lie in memory.

So the channels of a channels-last image are the last axis of a call, and nothing is copied.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from opreg.extend import Array
from opreg.interop.onnx._lowering.elementwise.expressions import FLOATS
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.tensor import Picks, Tensor, inverse


def order_of(x: Tensor) -> list[int]:
    """Do as `x.order`, but leave an axis of size 1 where it lies, since that axis may grow."""
    if x.is_dense and x.ndim - x.shape.count(1) > 1:
        return list(range(x.ndim))
    steps = [(-abs(step) or -math.inf, n == 1) for n, step in zip(x.shape, x.strides, strict=True)]
    return sorted(range(x.ndim), key=steps.__getitem__)


def new_like(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Make a tensor of another shape, whose axes lie in memory as those of x do."""
    return Tensor.new(shape, x.dtype, order_of(x))


def with_size(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    """Put some sizes in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def repeated(recorder: Recorder, x: Tensor, counts: Sequence[int], *, whole: bool) -> Tensor:
    """Repeat each axis: [a, b] becomes [a, b, a, b] if `whole`, and otherwise [a, a, b, b]."""
    axes = list(zip(x.shape, counts, strict=True))
    shape = [size * count for size, count in axes]
    if all(1 in axis for axis in axes):
        return x.broadcast_to(shape)
    turn = -1 if whole else 1
    once = [each for size, _ in axes for each in (size, 1)[::turn]]
    split = [each for axis in axes for each in axis[::turn]]
    result = new_like(x, shape)
    source = recorder.reshape(x, once).broadcast_to(split)
    recorder.assemble([(source, recorder.reshape(result, split))])
    return result


def _picked_view(x: Tensor, axis: int, positions: Array) -> Tensor | None:
    """Return a view of some positions on an axis, if they are evenly spaced."""
    count = len(positions)
    if not count:
        return x.slice(axis, Picks(0, 0))
    first = int(positions[0])
    step = int(positions[1]) - first if count > 1 else 1
    if count > 2 and (np.diff(positions) != step).any():
        return None
    if step:
        return x.slice(axis, Picks(first, count, step))
    return x.slice(axis, Picks(first, 1)).broadcast_to(with_size(x.shape, axis, count))


def resampled(
    recorder: Recorder, x: Tensor, axis: int, indices: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Record a `Resample` of one axis, in the order in which x lies. It keeps the rank."""
    order = order_of(x)
    inputs = {"data": x.transpose(order), "indices": indices, "weights": weights}
    return recorder.call("Resample", inputs, axis=order.index(axis)).transpose(inverse(order))


def picked(recorder: Recorder, x: Tensor, axis: int, positions: Array) -> Tensor:
    """Keep some positions of one axis. They must lie inside it."""
    view = _picked_view(x, axis, positions)
    return view or resampled(recorder, x, axis, Tensor.of(positions))


def runs_of(x: Tensor, axes: Collection[int]) -> list[list[int]]:
    """Split these axes into the runs that they make in memory. Those of size 1 are in none."""
    wide = (axis for axis in order_of(x) if x.shape[axis] > 1)
    return [list(run) for is_named, run in groupby(wide, axes.__contains__) if is_named]


def call_along(
    recorder: Recorder,
    operator: str,
    x: Tensor,
    axes: Collection[int],
    factors: Mapping[str, Tensor] = {},
    **params: Any,
) -> Tensor:
    """Record a call whose one axis is all of these. That takes a copy, unless they are one run.

    The result has the shape of x, or size 1 on these axes if the call leaves one value there.

    Args:
        factors: Further inputs, which vary only along these axes. The call gets them as vectors.
    """
    order, runs = order_of(x), runs_of(x, axes)
    behind = order[order.index(runs[0][-1]) + 1 :] if len(runs) == 1 else []
    inner = [axis for axis in behind if x.shape[axis] > 1]
    along = [axis for axis in order if axis in axes]
    outer = [axis for axis in order if axis not in axes and axis not in inner]
    order, length = [*outer, *along, *inner], x.count(along)
    shape = [*(x.shape[axis] for axis in outer), length, *(x.shape[axis] for axis in inner)]
    inputs = {"data": recorder.reshape(x.transpose(order), shape)}
    for name, factor in factors.items():
        spread = factor.broadcast_to([n if axis in axes else 1 for axis, n in enumerate(x.shape)])
        inputs[name] = recorder.reshape(spread.transpose(order), [length])
    result = recorder.call(operator, inputs, axis=-1 - len(inner), **params)
    sizes = [1 if axis in axes and result.size < x.size else x.shape[axis] for axis in order]
    return recorder.reshape(result, sizes).transpose(inverse(order))


def need_floats(x: Tensor, *others: Tensor | None) -> None:
    """Decline data that is not of floats, and other inputs of another dtype."""
    dtypes = dict.fromkeys(each.dtype for each in (x, *others) if each is not None)
    if x.dtype not in FLOATS or len(dtypes) > 1:
        raise Decline(f"inputs of {' and '.join(map(str, dtypes))}")
