"""Leaves out the taps that meet nothing but padding.

A 3x3 kernel at dilation 24 reaches past a 16x16 image with all its taps but the middle one. So the
layer is run as a 1x1 one. A NaN or an Inf among the other taps still makes its outputs NaN.
"""

import math
from typing import Any

import numpy as np

from opreg import Problem
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.roles import ROLES, resized
from opreg.extend import Adapter, Array, Dispatched


def _live_taps(g: Geometry) -> list[range]:
    """On each axis, return the taps from the first to the last that can meet the image.

    If no tap can, the first one stands in for them all.
    """
    axes = zip(g.image, g.kernel, g.result, g.stride, g.dilate, g.pad, strict=True)
    live = [
        range(
            max(0, -(((results - 1) * stride - before) // dilate)),
            min(taps, (size - 1 + before) // dilate + 1),
        )
        for size, taps, results, stride, dilate, (before, _) in axes
    ]
    return live if all(live) else [range(1)] * g.rank


def live_share(problem: Problem) -> float:
    geometry = Geometry.of(problem)
    return math.prod(map(len, _live_taps(geometry))) / math.prod(geometry.kernel)


def on_live_taps(problem: Problem) -> Problem:
    g = Geometry.of(problem)
    live = _live_taps(g)
    pad = tuple(
        (before - kept.start * dilate, after - (taps - kept.stop) * dilate)
        for (before, after), kept, taps, dilate in zip(g.pad, live, g.kernel, g.dilate, strict=True)
    )
    return resized(problem, g._replace(kernel=tuple(map(len, live)), pad=pad))


class OnLiveTaps(Adapter):
    def __init__(self, outer: Problem) -> None:
        self._geometry = g = Geometry.of(outer)
        live, inner = _live_taps(g), on_live_taps(outer)
        super().__init__(outer, inner, Dispatched(inner))
        self._output = ROLES[outer.operator].output
        taps = [slice(kept.start, kept.stop) for kept in live]
        self._live = (slice(None),) * (1 if g.channels_last else 2) + tuple(taps)
        self._is_dead = np.ones(g.kernel, bool)
        self._is_dead[*taps] = False
        self.packing = self.packing, *live

    def pack(self, name: str, array: Array) -> Any:
        """Pair a weight with the filters that multiply padding by a NaN or an Inf, if any do."""
        if name != "weight":
            return super().pack(name, array)
        spoilt = None
        if self._output == "result" and not (is_finite := np.isfinite(array)).all():
            spoilt = ~self._geometry.channels_first(is_finite)[:, :, self._is_dead].all((1, 2))
        return super().pack(name, array[self._live]), spoilt

    def inner_view(self, out: Array) -> Array | None:
        return None if self._output == "weight" else out

    def restore(self, result: Array, out: Array) -> None:
        out.fill(0)
        out[self._live] = result

    def run(self, out: Array, packed: dict[str, Any]) -> None:
        weight, spoilt = packed.get("weight", (None, None))
        super().run(out, packed | {"weight": weight})
        if spoilt is not None:
            self._geometry.channels_first(out)[:, spoilt] = np.nan
