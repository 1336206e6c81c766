"""The cases of the convolution family, whose shapes are too entangled to be found by chance."""

import math
from dataclasses import replace
from random import Random
from typing import Any

from opreg._declare.operator import Operator
from opreg.convolution import Geometry
from opreg.testing._case import Case
from opreg.testing._space import SIZES, Knob, Knobs, Space, per_axis

FAMILY = (
    "Convolution",
    "GroupConvolution",
    "Deconvolution",
    "ConvolutionBackwardData",
    "ConvolutionBackwardWeight",
    "Adder",
)

_DTYPES = ("float32", "float32", "float64", "float16", "bfloat16", "complex64", "complex128")
_CHANNELS = (1, 2, 3, 4, 5, 8, 16, 17, 33, 64, 67)
_PADS = (0, 1, 1, 2, 4, -1, (0, 1), (2, 0), (-1, 2), "same_upper", "same_lower")
_SHAPE_KNOBS = {
    "dtype": Knob((*_DTYPES, "int64")),
    "rank": Knob((1, 1, 2, 2, 2, 2, 3, 3, 4)),
    "batch": Knob((1, 2, 3)),
    "group_channels": Knob(_CHANNELS),
    "group_filters": Knob(_CHANNELS),
    "size": Knob((*SIZES, 130), True),
}
_PARAM_KNOBS = {
    "kernel": Knob((1, 2, 3, 3, 3, 4, 5, 7), True),
    "num_group": Knob((1, 2, 3, 4, 19)),
    "stride": Knob((1, 2, 2, 3), True),
    "dilate": Knob((1, 2, 3), True),
    "data_dilate": Knob((1, 1, 2, 3), True),
    "pad": Knob(_PADS, True),
    "pad_mode": Knob(("zeros", "zeros", "reflect", "replicate", "circular")),
    "adj": Knob((0, 1, 2), True),
    "target_shape": Knob((None, None, None, 6, 11)),
    "layout": Knob(("channels_first", "channels_last")),
    "activation": Knob((None, None, "relu", "relu6")),
    "no_bias": Knob((True, False, False)),
    "workspace": Knob((64, 64, 0.01)),
}
_PRODUCTS, _ELEMENTS, _TAPS = 500_000, 40_000, 50


def terms(case: Case) -> int:
    """Return the most terms in the sum for one output."""
    problem = case.problem
    summed = "grad" if case.operator == "ConvolutionBackwardWeight" else "weight"
    outer = problem.params.num_filter
    if case.operator in ("Deconvolution", "ConvolutionBackwardData"):
        outer = problem.output.shape[-1 if problem.params.layout == "channels_last" else 1]
    return int(math.prod(case.shapes[summed]) // max(outer, 1))


class FamilySpace(Space):
    passes, surplus = 1, 1
    edges = (("batch", 0), ("group_channels", 0), ("size", 67), ("group_filters", 67))

    def _own_knobs(self) -> dict[str, Knob]:
        declared = {param.name for param in self.operator.params}
        return _SHAPE_KNOBS | {n: knob for n, knob in _PARAM_KNOBS.items() if n in declared}

    def setting(self, name: str, value: Any) -> Knobs:
        if name == "ndim":
            return {"rank": value - 2}
        if name == "num_filter":
            return {"group_filters": value, "num_group": 1}
        if name in ("kernel", "stride", "dilate", "pad") and isinstance(value, tuple):
            return {name: value, "rank": len(value)}
        return super().setting(name, value)

    def _axes(self, random: Random, knobs: Knobs) -> int:
        return int(knobs["rank"])

    def build(self, knobs: Knobs) -> Case:
        name, rank, groups = self.operator.name, knobs["rank"], knobs["num_group"]
        channels, filters = knobs["group_channels"], knobs["group_filters"]
        params = {
            key: per_axis(value, rank) if isinstance(value, tuple) else value
            for key, value in self._params(knobs).items()
            if key not in ("kernel", "no_bias")
        }
        kernel, size = per_axis(knobs["kernel"], rank), per_axis(knobs["size"], rank)
        if name != "Deconvolution":
            spans = zip(kernel, per_axis(knobs["dilate"], rank), strict=True)
            if knobs["pad"] == 0 or knobs["size"] == 1:  # otherwise padding may make room
                size = tuple(max(n, (k - 1) * d + 1) for n, (k, d) in zip(size, spans, strict=True))

        def laid_out(outer: int, inner: int, spatial: tuple[int, ...]) -> tuple[int, ...]:
            is_last = knobs["layout"] == "channels_last"
            return (outer, *spatial, inner) if is_last else (outer, inner, *spatial)

        data = laid_out(knobs["batch"], groups * channels, size)
        shapes = {"data": data, "weight": laid_out(groups * filters, channels, kernel)}
        if name == "Deconvolution":
            shapes["weight"] = laid_out(groups * channels, filters, kernel)
        elif name == "GroupConvolution":
            shapes["weight"] = (groups, *laid_out(filters, channels, kernel))
        elif name.startswith("ConvolutionBackward"):
            forward = replace(self._case(knobs, shapes, params), operator="Convolution")
            grad = forward.problem.output.shape
            if name == "ConvolutionBackwardData":
                shapes = {"grad": grad, "weight": shapes["weight"]}
                params["data_shape"] = size
            else:
                shapes = {"grad": grad, "data": data}
                params["kernel"] = kernel
        if not knobs.get("no_bias", True):
            shapes["bias"] = (groups * filters,)
        return self._case(knobs, shapes, params)

    def cost(self, case: Case) -> float:
        output = math.prod(case.problem.output.shape)
        shape = Geometry.of(case.problem)
        axes = zip(shape.image, shape.data_dilate, shape.pad, strict=True)
        padded = math.prod(size * step + sum(map(abs, pad)) for size, step, pad in axes)
        # The reference builds the padded image, however little of it a large stride reads.
        padded *= shape.batch * shape.groups * shape.channels
        elements = max(output, padded / 16, *map(math.prod, case.shapes.values()))
        taps = math.prod(case.problem.params.kernel)
        return float(max(output * terms(case) / _PRODUCTS, elements / _ELEMENTS, taps / _TAPS))

    def vet(self, case: Case) -> None:
        """The family's references take all that `infer` does."""


def space_of(operator: Operator) -> Space:
    return (FamilySpace if operator.name in FAMILY else Space)(operator)
