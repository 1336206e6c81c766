"""`Filter`, which must add its taps in order, and `Polyphase`, which is a matrix product."""

import itertools
import math
from typing import Any

from opreg import Device, Problem
from opreg.convolution import source_positions
from opreg.extend import boxes
from opreg_array_api._functions import clip, divide
from opreg_array_api._op import USUAL_BYTES, Sizes, tile_within
from opreg_array_api._windows import INDEX_BYTES


def _extended(device: Device, problem: Problem, data: Any, fill: Any) -> Any:
    """Return all that the windows cover, within the data and beyond it."""
    params, xp = problem.params, device.xp
    axes = zip(params.start, params.shape, params.kernel, params.modes, strict=True)
    for axis, (start, count, taps, mode) in enumerate(axes):
        stop = start + count + taps - 1
        if start >= 0 and stop <= data.shape[axis]:
            data = device.part(data, *[slice(None)] * axis, slice(start, stop))
            continue
        places = device.arange(stop - start) + start
        sources = source_positions(data.shape[axis], places, mode.replace("constant", "replicate"))
        data = xp.take(data, sources, axis=axis)
        if mode == "constant":
            is_inside = device.reshape(sources == places, (-1, *[1] * (data.ndim - axis - 1)))
            data = xp.where(is_inside, data, fill)
    return data


class _Sum:
    """Adds products in order, as a problem's `sums` asks.

    A device with no float64 keeps the error of each float32 step beside the total, exactly.
    """

    def __init__(self, device: Device, params: Any) -> None:
        self._xp, self._is_emulated = device.xp, not device.has(params.sums)
        self._total: Any = 0
        self._error: Any = 0

    def add(self, values: Any, weight: Any = None) -> None:
        term = values if weight is None else values * weight
        before, self._total = self._total, self._total + term
        if not self._is_emulated:
            return
        added = self._total - before
        self._error += (before - (self._total - added)) + (term - added)
        if weight is not None:
            (a, b), (c, d) = _halves(values), _halves(weight)
            self._error += a * c - term + a * d + b * c + b * d

    def add_pair(self, near: Any, far: Any, weight: Any) -> None:
        for values in (near, far) if self._is_emulated else (near + far,):
            self.add(values, weight)

    def total(self) -> Any:
        if not self._is_emulated:
            return self._total
        return self._total + self._xp.where(self._xp.isfinite(self._error), self._error, 0)


def _halves(x: Any) -> tuple[Any, Any]:
    """Split float32 numbers into two of 12 bits, whose products are exact: Dekker's method."""
    high = (scaled := x * 4097) - (scaled - x)
    return high, x - high


def _dense_sums(device: Device, params: Any, block: Any, weights: Any) -> Any:
    sums = _Sum(device, params)
    for number, tap in enumerate(itertools.product(*map(range, params.kernel))):
        window = (slice(at, at + size) for at, size in zip(tap, params.shape, strict=True))
        values, weight = device.part(block, *window), weights[number]
        sums.add(device.xp.where(weight == 0, 0, values) if params.skip_zeros else values, weight)
    return sums.total()


def _line_sums(device: Device, params: Any, block: Any, axis: int, weights: Any, fold: int) -> Any:
    taps, sums = params.kernel[axis], _Sum(device, params)

    def under(tap: int) -> Any:
        return device.part(block, *[slice(None)] * axis, slice(tap, tap + params.shape[axis]))

    if weights is None:
        for tap in range(taps):
            sums.add(under(tap))
        return divide(device, sums.total(), taps)
    first = taps // 2 if fold else taps - 1
    sums.add(under(first), weights[first])
    for tap in range(first):
        if fold:
            far = under(taps - 1 - tap)
            sums.add_pair(under(tap), far if fold > 0 else -far, weights[tap])
        else:
            sums.add(under(tap), weights[tap])
    return sums.total()


def filtered(
    device: Device, problem: Problem, data: Any, weights: Any = None, fill: Any = None
) -> Any:
    params, dtype = problem.params, problem.output.dtype
    fill = 0 if fill is None else device.reshape(fill, ())
    block = _extended(device, problem, device.astype(data, params.sums), fill)
    weights = None if weights is None else device.reshape(weights, (-1,))
    if not params.passes:
        return device.astype(_dense_sums(device, params, block, weights), dtype)
    for axis, fold in zip(params.passes, params.folds, strict=True):
        taps, block = params.kernel[axis], device.astype(block, params.sums)
        block = device.astype(_line_sums(device, params, block, axis, weights, fold), dtype)
        weights = None if weights is None else device.part(weights, slice(taps, None))
    return block


def polyphase(device: Device, problem: Problem, data: Any, phases: Any) -> Any:
    """The outputs go in rounds, each of which uses the same phases in the same order."""
    xp, params, output = device.xp, problem.params, problem.output
    up, count, lines = phases.shape[0], output.shape[-1], math.prod(output.shape[:-1])
    data, parts = device.reshape(data, (lines, -1)), math.prod(phases.shape[2:])
    phases = device.reshape(phases, (up, -1, 1))
    turns, taps, rounds = min(up, count), phases.shape[1], -(-count // up)
    places = device.arange(turns) * params.down + params.first % up
    weights = xp.take(phases, places % up, axis=0)
    reads = ((places // up + params.first // up) * parts)[:, None, None] + device.arange(taps)

    def nbytes(signals: Sizes, length: Sizes) -> int:
        return int(
            length[0] * turns * taps * (INDEX_BYTES + 2 * signals[0] * output.dtype.itemsize)
        )

    total = device.new((lines, rounds, turns), output.dtype)
    signals, length = tile_within(USUAL_BYTES, [(lines,), (rounds,)], nbytes)
    for signal, part in boxes((lines, rounds), (*signals, *length)):
        starts = (device.arange(part.stop - part.start) + part.start) * (params.down * parts)
        # The last round may have outputs to spare, which would read past the end.
        index = clip(xp, reads + starts[:, None], None, data.shape[1] - 1)
        windows = xp.take(device.part(data, signal), device.reshape(index, (-1,)), axis=1)
        sums = device.reshape(windows, (-1, *index.shape)) @ weights
        total = device.put(total, (signal, part), xp.matrix_transpose(sums[..., 0]))
    flat = device.part(device.reshape(total, (lines, -1)), ..., slice(count))
    return device.reshape(flat, output.shape)
