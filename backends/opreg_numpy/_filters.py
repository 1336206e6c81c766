"""`Filter` and `Polyphase`, as one pass over a block for each tap."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import opreg
from opreg.convolution import source_positions
from opreg.extend import Array, boxes
from opreg_numpy._op import NumpyOp

_BLOCK = 1 << 16  # the outputs that are computed together, so that they stay in the cache


def _cut(sums: Array, integer: type[np.signedinteger[Any]]) -> Array:
    """Cut toward zero. As on x86, NaN and a number that does not fit give the lowest integer."""
    lowest = float(np.iinfo(integer).min)
    return np.where(np.abs(sums) < -lowest, sums, lowest).astype(integer)


def _as_dtype(sums: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "f":
        return sums.astype(dtype, copy=False)
    whole = _cut(sums, np.int32 if np.can_cast(dtype, np.int32) else np.int64).astype(dtype)
    if dtype == np.uint64:
        upper = _cut(sums - 2.0**63, np.int64).astype(dtype) ^ np.uint64(2**63)
        return np.where(sums >= 2.0**63, upper, whole)
    return whole


def _dense_sums(block: Any, weights: Any, skips_zeros: bool) -> Array:
    windows = sliding_window_view(block, weights.shape)
    total = np.zeros(windows.shape[: block.ndim], block.dtype)
    for tap, weight in np.ndenumerate(weights):
        if weight != 0 or not skips_zeros:
            total += windows[..., *tap] * weight
    return total


def _line_sums(block: Any, axis: int, weights: Any, fold: int) -> Array:
    windows = sliding_window_view(block, len(weights), axis)
    first = len(weights) // 2 if fold else len(weights) - 1
    total: Array = windows[..., first] * weights[first]
    for tap, weight in enumerate(weights[:first]):
        near, far = windows[..., tap], windows[..., -1 - tap]
        total += (near + far if fold > 0 else near - far if fold else near) * weight
    return total


def _running_sums(lines: Any, taps: int) -> Array:
    """Sum each window along axis 0. NaN and Inf are counted apart, so that they leave again."""

    def summed(values: Any) -> Any:
        return np.concatenate([values[:taps], values[taps:] - values[:-taps]]).cumsum(0)[taps - 1 :]

    is_finite = np.isfinite(lines)
    total: Array = summed(np.where(is_finite, lines, 0)) + 0.0  # which makes +0 of -0
    if not is_finite.all():
        total[summed(1 - (lines < np.inf)) > 0] += np.inf
        total[summed(1 - (lines > -np.inf)) > 0] -= np.inf
    return total


class Filter(NumpyOp):
    def __init__(self, problem: opreg.Problem) -> None:
        super().__init__(problem)
        params = problem.params
        self._box = box = list(problem.output.shape)
        whole = () if "weights" in problem.inputs else params.passes  # a running sum's lines
        cuttable = [axis for axis in range(len(box)) if axis not in whole]
        while math.prod(box) > _BLOCK and any(box[axis] > 1 for axis in cuttable):
            axis = max(cuttable, key=lambda axis: (box[axis] - 1) / params.kernel[axis])
            box[axis] = -(-box[axis] // 2)
        halos = zip(box, params.kernel, strict=True)
        self.workspace = 6 * 8 * math.prod(size + taps - 1 for size, taps in halos)

    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Any) -> None:
        data, weights, fill = (*inputs, None, None)[:3]
        for box in boxes(out.shape, self._box):
            block = self._gather(data, box, 0 if fill is None else fill.item())
            out[box] = self._filtered(block, weights, out.dtype)

    def _gather(self, data: Any, box: tuple[slice, ...], fill: float) -> Array:
        """Return what the windows of a box of outputs cover, within the data and beyond it."""
        params = self.params
        axes = zip(box, params.start, params.kernel, strict=True)
        spans = [range(at.start + start, at.stop + start + taps - 1) for at, start, taps in axes]
        modes = (mode.replace("constant", "replicate") for mode in params.modes)
        sources = list(map(source_positions, data.shape, spans, modes))
        block = np.array(data[np.ix_(*sources)], params.sums)
        for axis, (mode, span) in enumerate(zip(params.modes, spans, strict=True)):
            if mode == "constant":
                block.swapaxes(0, axis)[sources[axis] != np.arange(span.start, span.stop)] = fill
        return block

    def _filtered(self, block: Any, weights: Any, dtype: np.dtype[Any]) -> Any:
        params = self.params
        if not params.passes:
            return _as_dtype(
                _dense_sums(block, weights.reshape(params.kernel), params.skip_zeros), dtype
            )
        for axis, fold in zip(params.passes, params.folds, strict=True):
            taps, block = params.kernel[axis], block.astype(params.sums, copy=False)
            if weights is None:
                sums = _running_sums(block.swapaxes(0, axis), taps).swapaxes(0, axis) / taps
            else:
                sums, weights = _line_sums(block, axis, weights[:taps], fold), weights[taps:]
            block = _as_dtype(sums, dtype)
        return block


class Polyphase(NumpyOp):
    def compute(self, out: Array, *inputs: Any) -> None:
        data, phases = inputs
        out = out.reshape(-1, out.shape[-1])
        data = data.reshape(len(out), -1, *phases.shape[2:])
        (up, taps), down = phases.shape[:2], self.params.down
        windows = sliding_window_view(data, taps, axis=1)
        for output in range(min(up, out.shape[1])):
            sample, phase = divmod(self.params.first + output * down, up)
            target = out[:, output::up]
            read = windows[:, sample::down][:, : target.shape[1]]
            if data.ndim == 2:
                np.einsum("lot,t->lo", read, phases[phase], out=target)
                continue
            target[...] = 0
            with np.errstate(all="ignore"):
                for tap, (first, second) in enumerate(phases[phase]):
                    target += read[..., 0, tap] * first + read[..., 1, tap] * second
