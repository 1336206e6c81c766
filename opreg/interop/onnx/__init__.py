"""Runs the convolutions of an ONNX model: `ReferenceEvaluator(model, new_ops=OPS)`."""

from opreg.interop._extras import require as _require

_require("onnx", "onnx")

from opreg.interop.onnx._ops import OPS  # noqa: E402

__all__ = ["OPS"]
