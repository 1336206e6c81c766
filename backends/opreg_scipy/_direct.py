"""Convolution by `scipy.signal.correlate`, one filter and one block of pixels at a time."""

import math

import numpy as np
from scipy import signal

import opreg
from opreg.activation import finish
from opreg.convolution import Geometry
from opreg.extend import Array, boxes
from opreg_scipy._blocks import budget_bytes, covered_lengths, read_block

_MAX_PRODUCTS = 20_000_000  # in one call of SciPy, which does not stop for Ctrl-C


class Direct(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        g = self._geometry = Geometry.of(problem)
        self._problem = problem
        self._pixels = pixels = list(g.result)
        while True:
            lengths = covered_lengths(pixels, g.stride, g.kernel)
            # A block of every channel, and SciPy's result at unit stride.
            self.workspace = (g.channels + 1) * math.prod(lengths) * problem.output.dtype.itemsize
            products = g.channels * math.prod(g.kernel) * math.prod(pixels) * math.prod(g.stride)
            fits = self.workspace <= budget_bytes(problem.params.workspace)
            if (fits and products <= _MAX_PRODUCTS) or max(pixels) == 1:
                break
            longest = max(range(g.rank), key=lambda axis: (pixels[axis] - 1) * g.stride[axis])
            pixels[longest] = (pixels[longest] + 1) // 2

    def compute(self, out: Array, *inputs: Array) -> None:
        g = self._geometry
        image, weight, result = g.grouped(inputs[0]), g.grouped_weight(inputs[1]), g.grouped(out)
        with np.errstate(all="ignore"):
            if g.channels == 0:
                out.fill(0)
            else:
                for number in range(g.batch * g.groups):  # np.ndindex would list every image
                    index, group = divmod(number, g.groups)
                    self._correlate(image[index, group], weight[group], result[index, group])
            finish(out, self._problem.params, *inputs[2:])

    def _correlate(self, channels: Array, filters: Array, result: Array) -> None:
        g = self._geometry
        kept = tuple(slice(None, None, stride) for stride in g.stride)
        buffer = np.empty(
            (g.channels, *covered_lengths(self._pixels, g.stride, g.kernel)), result.dtype
        )
        for box in boxes(g.result, self._pixels):
            corner = [p.start * s - pad[0] for p, s, pad in zip(box, g.stride, g.pad, strict=True)]
            read_block(channels, corner, g.data_dilate, buffer)
            for taps, plane in zip(filters, result, strict=True):
                target = plane[box]
                target[...] = _valid_sums(buffer, taps)[kept][tuple(map(slice, target.shape))]


def _valid_sums(block: Array, taps: Array) -> Array:
    """Correlate over the channels too. A lone channel is dropped, for SciPy's fast 1-D path."""
    sums: Array
    if len(block) == 1:
        sums = signal.correlate(block[0], taps[0], "valid", "direct")
    else:
        sums = signal.correlate(block, taps, "valid", "direct")[0]
    return sums
