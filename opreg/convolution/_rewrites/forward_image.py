"""States Deconvolution and the data's gradient as a forward convolution.

The input is spread out by the stride and padded, and the weight is flipped, with the channels and
the filters of each group exchanged. The weight gains no taps, so a NaN reaches no further.
"""

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._problem import Array
from opreg.convolution._axes import dilated
from opreg.convolution._geometry import Geometry
from opreg.convolution._inference import Parts
from opreg.convolution._rewrites.adapter import Adapter


def _restate(problem: Problem) -> Problem | None:
    if problem.params.get("pad_mode", "zeros") != "zeros":
        return None  # padding explicitly comes first, and folds the borders back
    geometry = Geometry.of(problem)
    pad = []
    for axis, span in enumerate(geometry.span):
        before = span - 1 - geometry.pad[axis][0]
        length = dilated(max(geometry.image[axis], 1), geometry.data_dilate[axis]) + span - 1
        pad.append(
            (before, length - before - dilated(geometry.result[axis], geometry.stride[axis]))
        )
    names = dict(zip(problem.inputs, ("data", "weight", "bias"), strict=False))
    inputs = {names[name]: spec for name, spec in problem.inputs.items()}
    weight = Parts(geometry.groups * geometry.channels, geometry.filters, geometry.kernel)
    inputs["weight"] = TensorSpec(weight.shape(problem.params.layout), problem.output.dtype)
    return opreg.restate(
        problem,
        operator="Convolution",
        inputs=inputs,
        params={
            "num_filter": None,
            "stride": geometry.data_dilate,
            "data_dilate": geometry.stride,
            "pad": tuple(pad),
        },
        constants=[names[name] for name in problem.constants],
    )


class _FlippedWeight(Adapter):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry = Geometry.of(outer)
        self.packing = (op.packing, self._geometry.groups)

    def convert(self, name: str, array: Array) -> Array:
        if name != "weight":
            return array
        geometry = self._geometry
        grouped = array.reshape(geometry.groups, geometry.filters, *array.shape[1:])
        channel_axis, first_tap_axis = (-1, 2) if geometry.channels_last else (2, 3)
        flipped = np.flip(grouped, tuple(range(first_tap_axis, first_tap_axis + geometry.rank)))
        return flipped.swapaxes(1, channel_axis).reshape(self.inner.inputs["weight"].shape)


IMAGE_BY_FORWARD = Rewrite(
    "state as a forward convolution", _restate, _FlippedWeight, target="Convolution"
)
