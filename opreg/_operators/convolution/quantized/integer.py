"""The unlisted operator for the bare int32 sums of an 8-bit layer.

ONNX's ConvInteger and an 8-bit `Convolution` call it. Any kernel of `Convolution` can serve it too.
"""

import dataclasses
import math
from typing import Any

import numpy as np

import opreg
from opreg import DTypeError, Input, Operator, Problem, Rewrite, TensorSpec
from opreg._operators.common.layers.inference import Inputs, Params, shape_of
from opreg._operators.common.windows.params import KERNEL, LAYOUT
from opreg._operators.convolution import params as p
from opreg._operators.convolution.cases import ConvolutionGuide
from opreg._operators.convolution.facts import FACTS
from opreg._operators.convolution.inference.forward import infer_convolution
from opreg._operators.convolution.quantized.inference import settle_dtype, settle_values
from opreg._operators.convolution.reference import integer_convolution
from opreg.cases import Knob, Knobs, Shapes
from opreg.extend import Adapter, Array, dtype_name

LARGEST_PRODUCT = 255**2  # of two bytes, each less its zero point
_FACTORS = ("data", "weight")


def _infer(inputs: Inputs, params: Params) -> TensorSpec:
    dtypes = {"data": settle_dtype(inputs, "data", np.uint8), "weight": np.dtype(np.int8)}
    if "weight" in inputs and inputs["weight"].dtype is not None:
        dtypes["weight"] = inputs["weight"].dtype
    if dtype_name(dtypes["weight"]) not in ("int8", "uint8", "int16"):
        raise DTypeError(f"weight must be int8, uint8 or int16, got {dtypes['weight']}")
    real = {name: TensorSpec(shape_of(inputs, name), np.float32) for name in _FACTORS}
    params["no_bias"] = True
    output = infer_convolution(real, params)
    del params["no_bias"]
    inputs.update({name: TensorSpec(real[name].shape, dtypes[name]) for name in _FACTORS})
    if "data_zero_point" in inputs:
        settle_values(inputs, "data_zero_point", dtypes["data"], None)
    return TensorSpec(output.shape, np.int32)


def _restate(problem: Problem) -> Problem:
    """Choose a float type that holds every sum, and forbid the transforms, which round."""
    largest = LARGEST_PRODUCT * math.prod(problem.inputs["weight"].shape[1:])
    dtype = np.float32 if largest <= 2**24 else np.float64
    return opreg.restate(
        dataclasses.replace(problem, accuracy="strict"),
        operator="Convolution",
        inputs={name: TensorSpec(problem.inputs[name].shape, dtype) for name in _FACTORS},
        constants={"weight"}.intersection(problem.constants),
    )


class _InFloats(Adapter):
    def pack(self, name: str, array: Array) -> Any:
        return super().pack(name, array) if name == "weight" else array

    def run(self, out: Array, packed: dict[str, Any]) -> None:
        # The zero point comes off before the padding goes on, so padding counts as the zero point.
        zero, dtype = packed.get("data_zero_point", 0), self.inner.output.dtype
        super().run(out, packed | {"data": np.subtract(packed["data"], zero, dtype=dtype)})

    def restore(self, result: Array, out: Array) -> None:
        out[...] = result if result.dtype == np.float32 else result.astype(np.int64)


class _Guide(ConvolutionGuide):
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


INTEGER_CONVOLUTION = Operator(
    "IntegerConvolution",
    """Convolve bytes, less their zero point, into int32 sums, which wrap around past its range.

    Examples
    --------
    >>> opreg.nd.IntegerConvolution(np.uint8([[[10, 12, 15]]]), np.int8([[[1, -2]]]), np.uint8(10))
    array([[[-4, -8]]], dtype=int32)
    """,
    [
        Input("data", "The images, in int8 or uint8.", keeps_dtype=True),
        Input("weight", "The filters, less their zero points: -255 to 255.", keeps_dtype=True),
        Input("data_zero_point", "One value of the data's dtype.", optional=True, keeps_dtype=True),
    ],
    [KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP, LAYOUT],
    _infer,
    reference=integer_convolution,
    facts=FACTS,
    rewrites=[Rewrite("sum in floats", _restate, _InFloats, lossless=True, target="Convolution")],
    case_guide=_Guide,
)
