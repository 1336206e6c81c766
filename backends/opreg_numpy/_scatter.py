"""A Convolution that is mostly padding, run as a Deconvolution, which never visits the padding.

A column (2000, 1) under a row of taps (1, 2000), padded in full, has one real product in each
window of 2000. Scattering each sample through the flipped weight computes only those.
"""

import numpy as np

import opreg
from opreg.convolution import Geometry
from opreg_numpy._transposed import Im2col
from opreg_numpy._windows import Array, channels_second


class Scatter(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        g = self._geometry = Geometry.of(problem)
        rest = (*g.kernel, g.filters) if g.channels_last else (g.filters, *g.kernel)
        self._weight_shape = (g.groups * g.channels, *rest)
        weight = opreg.TensorSpec(self._weight_shape, problem.output.dtype)
        pad = tuple((n - 1 - a, n - 1 - b) for n, (a, b) in zip(g.span, g.pad, strict=True))
        transposed = opreg.restate(
            problem,
            operator="Deconvolution",
            inputs={**problem.inputs, "weight": weight},
            params={"num_filter": None, "pad": pad},
        )
        self._op = Im2col(transposed)
        self.workspace = self._op.workspace

    def compute(self, out: Array, *inputs: Array) -> None:
        g, (data, weight) = self._geometry, inputs[:2]
        grouped = weight.reshape(g.groups, g.filters, *weight.shape[1:])
        swapped = grouped.swapaxes(1, -1 if g.channels_last else 2).reshape(self._weight_shape)
        first = 1 if g.channels_last else 2
        flipped = np.flip(swapped, tuple(range(first, first + g.rank))).copy()
        self._op.compute(out, data, flipped, *inputs[2:])
        if not np.isfinite(weight).all():
            self._spoil(channels_second(out, g), channels_second(weight, g))

    def _spoil(self, out: Array, weight: Array) -> None:
        """Write NaN wherever a NaN or an Inf of the weight lies on padding, as other kernels do."""
        g = self._geometry
        for number, taps in enumerate(weight):
            _, *places = np.nonzero(~np.isfinite(taps))
            for axis, place in enumerate(places if len(places[0]) else ()):
                starts = g.pad[axis][0] - place * g.dilate[axis]
                lines = np.moveaxis(out[:, number], axis + 1, 0)
                lines[: max(starts.max(), 0)] = np.nan
                lines[max(starts.min() + g.image[axis], 0) :] = np.nan
