"""Restates the nodes that ONNX Runtime's optimiser fuses in a float model, as standard ones.

The passes then fuse them in opreg's own way. Its nodes for attention have lowerings instead, since
what they mean depends on their inputs' ranks.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from opreg.interop.onnx._reading.protos import MICROSOFT
from opreg.interop.onnx._reading.restating import Rule, Rules, Writer

_EPSILON, _QUICK_GELU_FACTOR = 1e-12, 1.702  # the defaults of ONNX Runtime's own nodes
_AXES_AS_INPUT = 13  # the opset from which ReduceSum takes them so
# The activations that it fuses, and their attributes in the order of its lists of numbers.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _plus(w: Writer, x: str, *others: str) -> str:
    for other in filter(None, others):
        x = w("Add", x, other)
    return x


def _gelu(w: Writer, x: str, bias: str) -> str:
    form = "tanh" if w.node.op_type == "FastGelu" else "none"
    return w.in_opset(20, "Gelu", _plus(w, x, bias), approximate=form)


def _quick_gelu(w: Writer, x: str) -> str:
    return w.in_opset(24, "Swish", x, alpha=w.attributes.get("alpha", _QUICK_GELU_FACTOR))


def _rms_norm(w: Writer, x: str, gamma: str) -> str:
    """The result has the type of `gamma`."""
    result = w.in_opset(23, "RMSNormalization", x, gamma, **w.attributes)
    return w("Cast", result, to=w.constants[gamma].data_type) if gamma in w.constants else result


def _layer_norm(w: Writer, x: str, *factors: str) -> str:
    epsilon = w.attributes.get("epsilon", _EPSILON)
    return w.in_opset(17, "LayerNormalization", x, *filter(None, factors), epsilon=epsilon)


def _skip_layer_norm(w: Writer, x: str, skip: str, gamma: str, beta: str, bias: str) -> list[str]:
    total = _plus(w, x, bias, skip)
    return [_layer_norm(w, total, gamma, beta), "", "", total]


def _skip_rms_norm(w: Writer, x: str, skip: str, gamma: str, bias: str) -> list[str]:
    total = _plus(w, x, bias, skip)
    w.attributes.setdefault("epsilon", _EPSILON)
    return [_rms_norm(w, total, gamma), "", "", total]


def _has_no_statistics(w: Writer) -> bool:
    return not any(w.node.output[1:3])


def _lengths(w: Writer, mask: str) -> str:
    """Count the ones in each row."""
    ones = w("Cast", w("Equal", mask, w.constant(1, np.int32)), to=TensorProto.FLOAT)
    if w.opset < _AXES_AS_INPUT:
        totals = w("ReduceSum", ones, axes=[1], keepdims=0)
    else:
        totals = w("ReduceSum", ones, w.constant([1], np.int64), keepdims=0)
    return w("Cast", totals, to=TensorProto.INT32)


def embedding(
    w: Writer, ids: str, kinds: str, *others: str, scalings: Sequence[tuple[str, str]] = ()
) -> list[str]:
    """`scalings` has the scale and the zero point of each table, if they hold bytes."""
    words, places, kind_table, gamma, beta, mask, positions = others
    zero, one, two = (w.constant([number], np.int64) for number in range(3))
    shape = w("Shape", ids)
    if positions:
        by_place = w("Gather", places, positions)
    else:
        by_place = w("Slice", places, zero, w("Slice", shape, one, two))
    parts = [w("Gather", words, ids), by_place, kinds and w("Gather", kind_table, kinds)]
    for at, scaling in enumerate(scalings):
        parts[at] = parts[at] and w.real(parts[at], *scaling)
    total = _plus(w, *parts)
    nothing = w.constant(0, np.int32)
    lengths = _lengths(w, mask) if mask else w("Expand", nothing, w("Slice", shape, zero, one))
    return [_layer_norm(w, total, gamma, beta), lengths, total]


def _activation(w: Writer) -> tuple[str, dict[str, Any]] | None:
    """Return the type and the attributes of the activation in a FusedConv or a FusedGemm."""
    name, get = w.attributes.get("activation", b""), w.attributes.get
    if not isinstance(name, bytes) or (names := _ACTIVATIONS.get(name.decode("latin-1"))) is None:
        return None
    numbers = get("activation_params") or [get(f"activation_{each}") for each in names]
    if not isinstance(numbers, list) or len(numbers) != len(names) or None in numbers:
        return None
    return name.decode(), dict(zip(names, numbers, strict=True))


def _activated_layer(w: Writer, x: str, weight: str, bias: str, residual: str) -> str:
    own = {name: each for name, each in w.attributes.items() if not name.startswith("activation")}
    layer = w(w.node.op_type.removeprefix("Fused"), *filter(None, (x, weight, bias)), **own)
    result = _plus(w, layer, residual)
    if (found := _activation(w)) is None:
        return result
    # In opset 10, a Clip has its bounds as attributes.
    return w.in_opset(10, found[0], result, **found[1])


def _has_known_activation(w: Writer) -> bool:
    return "activation" not in w.attributes or _activation(w) is not None


def _product(w: Writer, a: str, b: str) -> str:
    """Leave a FusedMatMul only what it transposes, which depends on the ranks."""
    moves = {name: 1 for name, each in w.attributes.items() if name.startswith("trans") and each}
    if "transB" in moves and b in w.constants and len(w.constants[b].dims) == 2:
        b = w("Transpose", b, perm=[1, 0])
        del moves["transB"]
    result = w("FusedMatMul" if moves else "MatMul", a, b, **moves)
    w.nodes[-1].domain = MICROSOFT if moves else ""
    if (alpha := w.attributes.get("alpha", 1.0)) == 1:
        return result
    return w("Mul", result, w.in_opset(15, "CastLike", w.constant(alpha), a))


OPTIMISED: Rules = {
    (MICROSOFT, "Gelu"): Rule(_gelu, "x-", 2),
    (MICROSOFT, "BiasGelu"): Rule(_gelu, "xx"),
    (MICROSOFT, "FastGelu"): Rule(_gelu, "x.", 2),
    (MICROSOFT, "QuickGelu"): Rule(_quick_gelu, "x"),
    ("", "SimplifiedLayerNormalization"): Rule(_rms_norm, "xx"),
    (MICROSOFT, "SkipLayerNormalization"): Rule(
        _skip_layer_norm, "xxx..", 5, 4, _has_no_statistics
    ),
    (MICROSOFT, "SkipSimplifiedLayerNormalization"): Rule(
        _skip_rms_norm, "xxx.", 4, 4, _has_no_statistics
    ),
    (MICROSOFT, "EmbedLayerNormalization"): Rule(embedding, "x(xxxx|-xx-)xx..", 9, 3),
    (MICROSOFT, "FusedConv"): Rule(_activated_layer, "xx..", 4, takes=_has_known_activation),
    (MICROSOFT, "FusedGemm"): Rule(_activated_layer, "xx.-", 4, takes=_has_known_activation),
    (MICROSOFT, "FusedMatMul"): Rule(_product, "xx"),
    (MICROSOFT, "TransposeMatMul"): Rule(_product, "xx"),
}
