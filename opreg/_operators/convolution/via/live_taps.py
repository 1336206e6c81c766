"""Leaves out the taps that meet nothing but padding.

A 3x3 kernel at dilation 24 reaches past a 16x16 image with all its taps but the middle one. So the
layer is run as a 1x1 one. A NaN or an Inf among the other taps still makes its outputs NaN.
"""

import math
from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, TensorSpec
from opreg._operators.common.windows.shapes import Parts
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.adapter import Adapter
from opreg._operators.convolution.roles import ROLES
from opreg.extend import Array, Dispatched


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


def _restate(problem: Problem) -> Problem:
    geometry, layout = Geometry.of(problem), problem.params.layout
    live, inputs = _live_taps(geometry), dict(problem.inputs)
    kernel = tuple(map(len, live))
    axes = zip(problem.params.pad, live, geometry.kernel, geometry.dilate, strict=True)
    pad = tuple(
        (before - kept.start * dilate, after - (taps - kept.stop) * dilate)
        for (before, after), kept, taps, dilate in axes
    )
    if "weight" in inputs:
        shape = (
            Parts.of(inputs["weight"].shape, layout, None)._replace(spatial=kernel).shape(layout)
        )
        inputs["weight"] = TensorSpec(shape, inputs["weight"].dtype)
    return opreg.restate(problem, inputs=inputs, params={"kernel": kernel, "pad": pad})


class _Trimmed(Adapter):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        geometry, self._output = Geometry.of(outer), ROLES[outer.operator].output
        live = _live_taps(geometry)
        taps = [slice(kept.start, kept.stop) for kept in live]
        self._live = (slice(None),) * (1 if geometry.channels_last else 2) + tuple(taps)
        self._is_dead = np.ones(geometry.kernel, bool)
        self._is_dead[*taps] = False
        self.packing = op.packing, *live

    def convert(self, name: str, array: Array) -> Array:
        return array[self._live] if name == "weight" else array

    def _spoilt_filters(self, weight: Array) -> Array | None:
        """Say which filters multiply the padding by a NaN or an Inf that is left out, if any do."""
        if self._output != "result" or (is_finite := np.isfinite(weight)).all():
            return None
        return np.asarray(~self.channels_first(is_finite)[:, :, self._is_dead].all((1, 2)))

    def pack(self, name: str, array: Array) -> Any:
        packed = super().pack(name, array)
        return (packed, self._spoilt_filters(array)) if name == "weight" else packed

    def inner_view(self, out: Array) -> Array | None:
        return None if self._output == "weight" else out

    def finish(self, result: Array, out: Array) -> None:
        out.fill(0)
        out[self._live] = result

    def run(self, out: Array, given: dict[str, Any]) -> None:
        spoilt = None
        if "weight" in self.outer.constants:
            given["weight"], spoilt = given["weight"]
        elif "weight" in given:
            spoilt = self._spoilt_filters(given["weight"])
        super().run(out, given)
        if spoilt is not None:
            self.channels_first(out)[:, spoilt] = np.nan


def on_live_taps(problem: Problem) -> Op:
    inner = _restate(problem)
    return _Trimmed(problem, inner, Dispatched(inner))
