"""The forms of node that ONNX Runtime loads, but fails on or computes against the specification."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from opreg.interop.onnx._reading.graphs import is_used

Gap = Callable[[ir.Node, Sequence[Any]], bool]


def _attention(node: ir.Node, inputs: Sequence[Any]) -> bool:
    """It shows causal scores with the lowest float for -Inf, and does not pad a short mask."""
    _, keys, _, mask, past, *_ = (*inputs, None, None)
    length = keys.shape[-2] + (0 if past is None else past.shape[-2])
    shows_scores = any(map(is_used, node.outputs[3:])) and node.attributes.get_int("is_causal")
    return bool(shows_scores) or (mask is not None and mask.shape[-1:] < (length,))


def _is_empty(node: ir.Node, inputs: Sequence[Any]) -> bool:
    return not inputs[0].size


_GAPS: dict[str, Gap] = {
    "Attention": _attention,
    "MaxUnpool": lambda _, inputs: inputs[0].ndim > 5 or not inputs[0].size,
    "NonZero": lambda _, inputs: not inputs[0].ndim,
    # Its transforms have a hundred times the error of NumPy's, and its Range adds up roundings.
    **dict.fromkeys(["DFT", "STFT", "Range"], lambda *_: True),
    # It aborts the process on an empty batch.
    **dict.fromkeys(["RNN", "GRU", "LSTM"], lambda _, xs: xs[0].dtype == float or not xs[0].size),
    **dict.fromkeys(["GlobalAveragePool", "GlobalLpPool"], _is_empty),
    **dict.fromkeys(["LayerNormalization", "ReduceMax", "ReduceMin"], _is_empty),
}


def gap_of(node: ir.Node) -> Gap | None:
    return None if node.domain else _GAPS.get(node.op_type)
