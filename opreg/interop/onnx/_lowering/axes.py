"""Calls an operator along some axes of a tensor, taken as they lie in memory.

So the channels of a channels-last image are the last axis of the call, and nothing is copied.
"""

import math
from collections.abc import Collection, Mapping
from itertools import groupby
from typing import Any

from opreg.interop.onnx._lowering.arranging import order_of
from opreg.interop.onnx._lowering.elementwise.expressions import FLOATS
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.tensor import Tensor, inverse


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
    order, length = [*outer, *along, *inner], math.prod(x.shape[axis] for axis in along)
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
