"""Guides the conformance kit to valid convolutions, and says how exact their results must be."""

import math
from functools import partial
from typing import Any

import numpy as np

from opreg import Operator, Problem, TensorSpec, infer
from opreg._operators.common.cases import (
    DTYPE_KNOB,
    ELEMENTS,
    FINISH_KNOBS,
    PRODUCTS,
    WindowGuide,
    at_rank,
    expectations_of_sum,
    fitting_a_window,
)
from opreg._operators.common.windows import laid_out
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.roles import ROLES
from opreg.cases import HUNDREDS, SIZES, TENS, Expectations, Knob, Knobs, Locality, Shapes, per_axis

_COUNTS = ("group_channels", "group_filters")
_CHANNELS = (1, 2, 3, 4, 5, 8, 16, 17, 33, 64, 67)
_PADS = (0, 1, 1, 2, 4, -1, (0, 1), (2, 0), (-1, 2), "same_upper", "same_lower")
_SHAPE_KNOBS = {
    "dtype": DTYPE_KNOB,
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
    "pad_mode": Knob(("zeros", "zeros", "reflect", "replicate", "circular", "symmetric")),
    "adj": Knob((0, 1, 2), True),
    "target_shape": Knob((None, None, None, 6, 11)),
    "layout": Knob(("channels_first", "channels_last")),
    **FINISH_KNOBS,
    "workspace": Knob((64, 64, 0.01)),
}
_TAPS = 50  # the most that one case usually has
_IMAGE = {"rank": 2, "size": 26, "kernel": 3, "pad": 1, "group_channels": 8, "group_filters": 8}
_SIGNAL = {"rank": 1, "size": 300, "kernel": 33, "num_group": 2, "no_bias": False}
_LOCAL = ("Convolution", "Deconvolution", "ConvolutionBackwardData", "ConvolutionBackwardWeight")


class ConvolutionGuide(WindowGuide):
    """Draws the sizes of one forward convolution, and derives the operator's shapes from them."""

    edges = (("batch", 0), ("group_channels", 0), ("size", 67), ("group_filters", 67))
    long_axes = {"batch": TENS} | dict.fromkeys((*_COUNTS, "num_group", "size"), HUNDREDS)
    typical = {"rank": 2, "size": 5, "kernel": 3, "batch": 2} | dict.fromkeys(_COUNTS, 2)

    def __init__(self, operator: Operator) -> None:
        self._name = operator.name
        declared = {param.name for param in operator.params} | {x.name for x in operator.inputs}
        self.knobs = _SHAPE_KNOBS | {n: knob for n, knob in _PARAM_KNOBS.items() if n in declared}
        self.tiled = [
            {"dtype": dtype, "layout": layout} | call
            for call in (_IMAGE, _SIGNAL)
            for dtype in ("float32", "float64")
            for layout in ("channels_first", "channels_last")
            if self._name in _LOCAL
        ]

    def setting(self, name: str, value: Any) -> Knobs | None:
        if name == "rank" and np.min(value) < 1:
            return {}
        if name == "num_filter":
            return {"group_filters": value, "num_group": 1}
        return super().setting(name, value)

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        name, rank, groups = self._name, knobs["rank"], knobs["num_group"]
        channels, filters = knobs["group_channels"], knobs["group_filters"]
        params = at_rank({n: v for n, v in params.items() if n not in ("kernel", "no_bias")}, rank)
        kernel, size = per_axis(knobs["kernel"], rank), per_axis(knobs["size"], rank)
        if name != "Deconvolution" and (knobs["pad"] == 0 or knobs["size"] == 1):
            size = fitting_a_window(knobs)
        shape = partial(laid_out, knobs["layout"] == "channels_last")
        data = shape(knobs["batch"], groups * channels, size)
        shapes = {"data": data, "weight": shape(groups * filters, channels, kernel)}
        if name == "Deconvolution":
            shapes["weight"] = shape(groups * channels, filters, kernel)
        elif name == "GroupConvolution":
            shapes["weight"] = (groups, *shape(filters, channels, kernel))
        elif "Backward" in name or "Tangent" in name:
            specs = (TensorSpec(each, knobs["dtype"]) for each in shapes.values())
            result = infer("Convolution", *specs, **params).output.shape
            by_role = {"image": data, "weight": shapes["weight"], "result": result}
            shapes = {each: by_role[role] for each, role in ROLES[name].inputs.items()}
            params |= {} if "data" in shapes else {"data_shape": size}
            params |= {} if "weight" in shapes else {"kernel": kernel}
        if not knobs.get("no_bias", True):
            shapes["bias"] = (groups * filters,)
        if knobs.get("residual"):
            specs = (TensorSpec(each, knobs["dtype"]) for each in shapes.values())
            shapes["residual"] = infer(name, *specs, **params).output.shape
        return shapes, params

    def cost(self, problem: Problem) -> float:
        output = math.prod(problem.output.shape)
        geometry = Geometry.of(problem)
        axes = zip(geometry.image, geometry.data_dilate, geometry.pad, strict=True)
        padded = math.prod(size * step + sum(map(abs, pad)) for size, step, pad in axes)
        # The reference builds the padded image, however little of it a large stride reads.
        padded *= geometry.batch * geometry.groups * geometry.channels
        inputs = (math.prod(spec.shape) for spec in problem.inputs.values())
        elements = max(output, padded / 16, *inputs)
        products, taps = output * self._terms(problem), math.prod(geometry.kernel)
        return float(max(products / PRODUCTS, elements / ELEMENTS, taps / _TAPS))

    def expectations(self, problem: Problem) -> Expectations:
        data = "data" if "data" in problem.inputs else "grad"
        expected = expectations_of_sum(problem, self._terms(problem), data)
        if self._name in _LOCAL:
            geometry = Geometry.of(problem)
            axis = -1 if geometry.channels_last else 1
            factors = expected.factors or ("data", "grad")
            locality = Locality(factors, axis, geometry.groups, "weight" not in factors)
            return expected._replace(locality=locality)
        if not self._name.startswith("Adder"):
            return expected
        if problem.output.dtype.kind == "c":  # a distance is then a square root
            expected = expected._replace(is_exact=False, has_gradient=self._name == "Adder")
        return expected._replace(factors=None)

    def _terms(self, problem: Problem) -> int:
        """Return the most terms in the sum for one output."""
        g = Geometry.of(problem)
        return {
            "image": g.filters * math.prod(g.kernel),
            "weight": g.batch * math.prod(g.result),
            "result": g.channels * math.prod(g.kernel),
        }[ROLES[self._name].output]
