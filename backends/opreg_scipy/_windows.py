"""Looks at single windows of a block, for the outputs that the FFT leaves in doubt.

An output's scale is its sum of abs(x w). Any few taps give a lower bound on it, and the strongest
taps of the filter give the best one for the work.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from propcache import cached_property

from opreg.extend import Array
from opreg_scipy._spectra import BlockShape

_STAGES = (4, 32, 256)  # the numbers of strongest taps that are tried in turn
_SMALLEST_CHUNK = 1024  # elements gathered at once

# Nanoseconds on one core.
_OUTPUT_NS = 60.0  # to find an output in doubt, and its window
_PROBE_NS = 3.0  # for each of the strongest taps
_SUM_NS = 0.8  # for each tap of a whole window
_STAGE_NS = 20_000  # the interpreter's time for a stage


class Windows:
    """The windows of a weight (groups, filters, channels, *taps) on blocks of one shape."""

    def __init__(self, weight: Array, shape: BlockShape) -> None:
        self._weight, self._shape = weight, shape
        self._depth = weight[0, 0].size

    @cached_property
    def _strongest(self) -> tuple[Array, Array]:
        """Return each filter's strongest taps, in order: offsets in a block, and magnitudes."""
        weight, shape = self._weight, self._shape
        magnitudes = np.abs(weight).reshape(-1, self._depth)
        rest = max(self._depth - _STAGES[-1], 0)
        filters = np.arange(len(magnitudes))[:, None]
        taps = np.argpartition(magnitudes, rest)[:, rest:]
        taps = taps[filters, np.argsort(-magnitudes[filters, taps])]
        channel, *place = np.unravel_index(taps, weight.shape[2:])
        dilated = map(np.multiply, place, shape.dilate)
        offsets = np.ravel_multi_index((channel, *dilated), (weight.shape[2], *shape.lengths))
        return offsets, magnitudes[filters, taps]

    def _view(self, blocks: Array) -> Array:
        """View blocks as (blocks, groups, *pixels, channels, *taps)."""
        shape, steps = self._shape, blocks.strides
        return as_strided(
            blocks,
            (*blocks.shape[:2], *shape.pixels, *self._weight.shape[2:]),
            (
                *steps[:2],
                *map(np.multiply, steps[3:], shape.stride),
                steps[2],
                *map(np.multiply, steps[3:], shape.dilate),
            ),
            writeable=False,
        )

    def strongest_terms(self, blocks: Array) -> Array:
        """Return abs(x w) at each filter's strongest tap, for every output of the blocks."""
        weight = self._weight
        magnitudes = np.abs(weight).reshape(*weight.shape[:2], -1)
        tap = np.unravel_index(magnitudes.argmax(-1), weight.shape[2:])
        groups = np.arange(len(weight))[:, None]
        # Indices that a slice parts come first in the result: (groups, filters, blocks, *pixels).
        index: tuple[Any, ...] = (slice(None), groups, ..., *tap)
        terms: Array = np.abs(self._view(blocks)[index])
        terms *= magnitudes.max(-1).reshape(*weight.shape[:2], *[1] * (terms.ndim - 2))
        return np.moveaxis(terms, 2, 0)

    def settle(
        self, blocks: Array, sums: Array, doubtful: Array, needed: Array, allowance_ns: float
    ) -> Array:
        """Sum directly each doubtful output, unless its scale is shown to be at least `needed`.

        Return the numbers of the blocks that stay in doubt, as each would take over the allowance.
        """
        counts = np.array([np.count_nonzero(block) for block in doubtful])
        room = max(doubtful[0].size, _SMALLEST_CHUNK) // 8  # for their indices, in the workspace
        is_left: Array = counts > min(room, allowance_ns / _OUTPUT_NS)
        places = [
            np.flatnonzero(doubtful[index]) + index * doubtful[0].size
            for index in np.flatnonzero(~is_left & (counts > 0))
        ]
        if not places:
            return np.flatnonzero(is_left)
        outputs = np.unravel_index(np.concatenate(places), doubtful.shape)
        chunk, sum_ns = max(blocks.size // 8, _SMALLEST_CHUNK), self._depth * _SUM_NS
        for taps in _STAGES:
            if len(outputs[0]) * (sum_ns - taps * _PROBE_NS) < _STAGE_NS:
                break
            outputs = _affordable(outputs, is_left, allowance_ns / (taps * _PROBE_NS))
            is_open = self._partial_scales(blocks, outputs, taps, chunk) < needed[outputs[:3]]
            outputs = tuple(index[is_open] for index in outputs)
        if len(outputs[0]):
            most = 3 * allowance_ns / sum_ns  # unlike a stage, summing is never in vain
            self._sum(blocks, sums, _affordable(outputs, is_left, most), chunk)
        doubtful[~is_left] = False
        return np.flatnonzero(is_left)

    def _sum(self, blocks: Array, sums: Array, outputs: tuple[Array, ...], chunk: int) -> None:
        windows, step = self._view(blocks), max(chunk // self._depth, 1)
        is_layer = self._weight.size > self._depth  # a lone filter need not be gathered
        if step == 1:  # to gather a long window would take longer than its sum
            for block, group, filter_, *pixel in np.transpose(outputs).tolist():
                terms = windows[block, group, *pixel].ravel()
                sums[block, group, filter_, *pixel] = terms @ self._weight[group, filter_].ravel()
            return
        for start in range(0, len(outputs[0]), step):
            block, group, filter_, *pixel = (index[start : start + step] for index in outputs)
            terms = windows[block, group, *pixel]
            terms *= self._weight[group, filter_] if is_layer else self._weight[0]
            sums[block, group, filter_, *pixel] = terms.reshape(len(terms), -1).sum(-1)

    def _partial_scales(
        self, blocks: Array, outputs: tuple[Array, ...], taps: int, chunk: int
    ) -> Array:
        block, group, filter_, *pixel = outputs
        corner = map(np.multiply, pixel, self._shape.stride)
        starts = np.ravel_multi_index((block, group, 0, *corner), blocks.shape)
        rows = group * self._weight.shape[1] + filter_
        offsets, magnitudes = (np.ascontiguousarray(each[:, :taps]) for each in self._strongest)
        scales, step = np.empty(len(rows), magnitudes.dtype), max(chunk // taps, 1)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            samples = np.abs(blocks.take(offsets.take(rows[part], 0) + starts[part, None]))
            np.einsum("ij,ij->i", samples, magnitudes.take(rows[part], 0), out=scales[part])
        return scales


def _affordable(outputs: tuple[Array, ...], is_left: Array, most: float) -> tuple[Array, ...]:
    """Drop the outputs of each block that has more than `most`, and mark it in `is_left`."""
    if len(outputs[0]) <= most:
        return outputs
    is_left |= np.bincount(outputs[0], minlength=len(is_left)) > most
    is_kept = ~is_left[outputs[0]]
    return tuple(index[is_kept] for index in outputs)
