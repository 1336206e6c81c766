"""Quantises an ONNX model to 8 bits with ONNX Runtime's quantiser."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def quantize(model: bytes, samples: Iterable[np.ndarray]) -> bytes:
    """Return the QDQ form of a model whose one input is "data", calibrated on the samples."""
    from onnxruntime import quantization

    feeds = ({"data": sample} for sample in samples)
    with tempfile.TemporaryDirectory() as folder:
        given, folded, result = (Path(folder, f"{name}.onnx") for name in ("a", "b", "c"))
        given.write_bytes(model)
        # This folds each batch norm into its convolution, which the quantiser itself does not.
        quantization.quant_pre_process(given, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            result,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return result.read_bytes()
