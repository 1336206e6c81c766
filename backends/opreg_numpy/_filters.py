"""`_Filter` and `_Polyphase`, as one pass over a block for each tap."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import opreg

_BLOCK = 1 << 16  # the outputs that are computed together, so that they stay in the cache


def _sources(positions: NDArray[Any], length: int, mode: str) -> Any:
    """Return the element that each position holds. A constant border is filled in later."""
    if mode == "circular":
        return positions % length
    if mode in ("constant", "replicate") or length == 1:
        return positions.clip(0, length - 1)
    has_twins = mode == "symmetric"
    period = 2 * (length - 1 + has_twins)
    places = positions % period
    return np.where(places < length, places, period - has_twins - places)


def _as_dtype(sums: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "f":
        return sums.astype(dtype, copy=False)
    wrapped = sums.astype(np.int64).astype(dtype)
    return np.where(sums > 0, sums.astype(dtype), wrapped) if dtype == np.uint64 else wrapped


class Filter(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._params = params = problem.params
        self._box = box = list(problem.output.shape)
        while math.prod(box) > _BLOCK:
            axis = max(range(len(box)), key=lambda axis: (box[axis] - 1) / params.kernel[axis])
            box[axis] = -(-box[axis] // 2)
        halos = zip(box, params.kernel, strict=True)
        self.workspace = 6 * 8 * math.prod(size + taps - 1 for size, taps in halos)
        self._passes = [params.kernel]
        if params.passes:
            ones = (1,) * len(box)
            self._passes = [(*ones[:a], params.kernel[a], *ones[a + 1 :]) for a in params.passes]

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data, weights, fill = (*inputs, None, None)[:3]
        firsts = (range(0, size, step) for size, step in zip(out.shape, self._box, strict=True))
        with np.errstate(all="ignore"):
            for corner in itertools.product(*firsts):
                spans = zip(corner, self._box, strict=True)
                index: Any = (*(slice(first, first + size) for first, size in spans), ...)
                target = out[index]
                block = self._gather(data, corner, target.shape, 0 if fill is None else fill[0])
                taps = itertools.repeat(None) if weights is None else iter(weights)
                for kernel in self._passes:
                    block = _as_dtype(self._sums(block, kernel, taps), out.dtype)
                target[...] = block

    def _gather(self, data: Any, corner: Any, sizes: Any, fill: float) -> NDArray[Any]:
        params = self._params
        positions = [
            first + start + np.arange(size + taps - 1)
            for first, start, size, taps in zip(
                corner, params.start, sizes, params.kernel, strict=True
            )
        ]
        sources = list(map(_sources, positions, data.shape, params.modes))
        block = np.array(data[np.ix_(*sources)], params.sums)
        for axis, mode in enumerate(params.modes):
            if mode == "constant":
                block.swapaxes(0, axis)[sources[axis] != positions[axis]] = fill
        return block

    def _sums(self, block: NDArray[Any], kernel: tuple[int, ...], weights: Any) -> NDArray[Any]:
        windows = sliding_window_view(block.astype(self._params.sums, copy=False), kernel)
        total, weight = np.zeros(windows.shape[: block.ndim], windows.dtype), None
        # A power of two keeps a mean's sum from overflowing, and rounds nothing.
        scale = 0.5 ** math.prod(kernel).bit_length()
        for tap, weight in zip(np.ndindex(kernel), weights, strict=False):
            if weight != 0 or not self._params.skip_zeros:
                total += windows[..., *tap] * (scale if weight is None else weight)
        return total / (math.prod(kernel) * scale) if weight is None else total


class Polyphase(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._params = problem.params

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data, phases = inputs
        (up, taps), down = phases.shape, self._params.down
        windows = sliding_window_view(data, taps, axis=1)
        for output in range(min(up, out.shape[1])):
            sample, phase = divmod(self._params.first + output * down, up)
            target = out[:, output::up]
            read = windows[:, sample::down][:, : target.shape[1]]
            np.einsum("lot,t->lo", read, phases[phase], out=target)
