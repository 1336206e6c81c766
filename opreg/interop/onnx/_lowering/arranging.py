"""What the nodes that move data share: new tensors that lie as their inputs do, and picks."""

import math
from collections.abc import Sequence

import numpy as np

from opreg.extend import Array
from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.tensor import Tensor, inverse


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
        return x.slice(axis, range(0))
    first = int(positions[0])
    step = int(positions[1]) - first if count > 1 else 1
    if count > 2 and (np.diff(positions) != step).any():
        return None
    if step:
        return x.slice(axis, range(first, first + count * step, step))
    return x.slice(axis, range(first, first + 1)).broadcast_to(with_size(x.shape, axis, count))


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
