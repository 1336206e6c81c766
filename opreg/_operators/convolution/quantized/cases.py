"""Draws 8-bit convolutions, and values for them, for the conformance kit and for tuning."""

import math
from typing import Any

import numpy as np

from opreg import Operator, Problem, infer
from opreg._operators.common.activations import is_exact
from opreg._operators.convolution.cases import ConvolutionGuide
from opreg.cases import Expectations, Knob, Knobs, Shapes
from opreg.extend import Array

_SPREAD = 74  # the standard deviation of a byte that is drawn evenly


class QuantizedGuide(ConvolutionGuide):
    """Adds each array's dtype to the knobs of a convolution. `dtype` is the output's."""

    steps_allowed = 1

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator)
        unsigned_first = Knob(("uint8", "int8"))
        self.knobs = {
            **self.knobs,
            **dict.fromkeys(
                ("dtype", "data_dtype", "residual_dtype", "layer_dtype"), unsigned_first
            ),
            "weight_dtype": Knob(("int8", "uint8")),
            "scale per filter": Knob((False, True)),
            "zero point per filter": Knob((False, True)),
            "layer_scale": Knob((False, True)),
        }

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        shapes, params = super().call(knobs | {"residual": False}, params)
        filters = shapes["weight"][:1]
        shapes["weight_scale"] = filters * knobs["scale per filter"]
        shapes["weight_zero_point"] = filters * knobs["zero point per filter"]
        problem = infer(self._name, **shapes, **params)
        shapes = {name: spec.shape for name, spec in problem.inputs.items()}
        if knobs["residual"]:
            shapes |= {"residual": problem.output.shape, "residual_scale": ()}
            shapes["residual_zero_point"] = ()
        if knobs["layer_scale"]:
            shapes |= {"layer_scale": (), "layer_zero_point": ()}
        return shapes, params

    def dtypes(self, knobs: Knobs) -> dict[str, str]:
        dtypes: dict[str, Any] = {"bias": "int32", "output_scale": "float32"}
        for name in ("data", "weight", "residual", "layer"):
            dtypes |= dict.fromkeys((name, f"{name}_zero_point"), knobs[f"{name}_dtype"])
            dtypes[f"{name}_scale"] = "float32"
        return dtypes

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(is_exact=is_exact(problem.params.activation))

    def operands(
        self, problem: Problem, random: "np.random.Generator", is_whole: bool
    ) -> dict[str, Array]:
        """Draw bytes over their whole range, and scales under which few outputs are clamped.

        If `is_whole`, the scales are powers of two, so that float32 makes no error at all.
        """
        terms = math.prod(problem.inputs["weight"].shape[1:]) or 1
        typical_sum = _SPREAD**2 * math.sqrt(terms)
        # Real values of a few units, which is where the activations bend.
        scales = {"data": 1 / 32, "weight": 64 / typical_sum, "output": 1 / 16, "residual": 1 / 64}
        scales["layer"] = 1 / 64

        def values(name: str, shape: tuple[int, ...], dtype: Any) -> Any:
            if name.endswith("_scale"):
                usual = scales[name.removesuffix("_scale")]
                exponent = math.log2(usual) + random.uniform(-1, 1, shape)
                return 2.0 ** (np.round(exponent) if is_whole else exponent)
            if name == "bias":
                return random.integers(-int(typical_sum), int(typical_sum), shape)
            low = np.iinfo(dtype).min
            if name.endswith("_zero_point"):
                # Most weights have their zero in the middle, and kernels have a path for that.
                offsets = random.integers(-9, 10, shape)
                return low + 128 + offsets * (random.random() < 0.5 or "weight" not in name)
            return random.integers(low, low + 256, shape)

        return {
            name: np.asarray(values(name, spec.shape, spec.dtype), spec.dtype)
            for name, spec in problem.inputs.items()
        }


class DynamicGuide(ConvolutionGuide):
    def __init__(self, operator: Operator) -> None:
        super().__init__(operator)
        self.knobs = {
            **self.knobs,
            "dtype": Knob(("float32",)),
            "weight_dtype": Knob(("int8", "uint8")),
            "scale per filter": Knob((False, True)),
            "zero points": Knob(("none", "one", "per filter")),
        }

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        shapes, params = super().call(knobs | {"residual": False}, params)
        filters = shapes["weight"][:1]
        shapes["weight_scale"] = filters * knobs["scale per filter"]
        if knobs["zero points"] != "none":
            shapes["weight_zero_point"] = filters * (knobs["zero points"] == "per filter")
        if knobs["residual"]:
            shapes["residual"] = infer(self._name, **shapes, **params).output.shape
        return shapes, params

    def dtypes(self, knobs: Knobs) -> dict[str, str]:
        return {"weight": knobs["weight_dtype"], "weight_zero_point": knobs["weight_dtype"]}

    def expectations(self, problem: Problem) -> Expectations:
        non_finite = [("data", math.nan), ("data", -math.inf)]
        return Expectations(without_activation={"activation": None}, non_finite=non_finite)

    def operands(
        self, problem: Problem, random: "np.random.Generator", is_whole: bool
    ) -> dict[str, Array]:
        """Draw bytes over their whole range, and scales that give results of a few units."""
        terms = math.prod(problem.inputs["weight"].shape[1:]) or 1
        scales = random.uniform(0.5, 2, problem.inputs["weight_scale"].shape)
        drawn = {"weight_scale": np.asarray(scales / (_SPREAD * math.sqrt(terms)), np.float32)}
        for name, spec in problem.inputs.items():
            if spec.dtype.itemsize == 1:
                drawn[name] = random.integers(0, 256, spec.shape, np.uint8).view(spec.dtype)
        return drawn


class IntegerGuide(ConvolutionGuide):
    def __init__(self, operator: Operator) -> None:
        super().__init__(operator)
        self.knobs = {
            **self.knobs,
            "dtype": Knob(("int32",)),
            "data_dtype": Knob(("uint8", "int8")),
            "weight_dtype": Knob(("int8", "uint8", "int16")),
            "data_zero_point": Knob((False, True)),
        }

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        shapes, params = super().call(knobs, params)
        return shapes | ({"data_zero_point": ()} if knobs["data_zero_point"] else {}), params

    def dtypes(self, knobs: Knobs) -> dict[str, str]:
        data = knobs["data_dtype"]
        return {"data": data, "data_zero_point": data, "weight": knobs["weight_dtype"]}

    def operands(
        self, problem: Problem, random: "np.random.Generator", is_whole: bool
    ) -> dict[str, Array]:
        """Draw each input over its whole range, where a kernel's 16-bit sums would overflow."""

        def values(shape: tuple[int, ...], dtype: Any) -> Array:
            low, high = max(np.iinfo(dtype).min, -255), min(np.iinfo(dtype).max, 255)
            return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))

        return {name: values(spec.shape, spec.dtype) for name, spec in problem.inputs.items()}
