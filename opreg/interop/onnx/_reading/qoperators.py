"""Restates quantised nodes as float ones between DequantizeLinear and QuantizeLinear.

ONNX Runtime's quantiser can write one sum as QLinearAdd, of its domain `com.microsoft`, or as
DequantizeLinear, Add and QuantizeLinear. Shape inference and the passes know only the second form.
A rare form of a node is left as it is, for ONNX Runtime or for its own lowering.
"""

import itertools

import numpy as np
from onnx import TensorProto

from opreg.interop.onnx._reading.optimised import embedding
from opreg.interop.onnx._reading.protos import MICROSOFT
from opreg.interop.onnx._reading.restating import Rule, Rules, Writer


def _unary(w: Writer, x: str, xs: str, xz: str, scale: str, zero: str) -> str:
    w.attributes.pop("channels_last", 0)
    return w.quantized(
        w(w.node.op_type.removeprefix("QLinear"), w.real(x, xs, xz), **w.attributes), scale, zero
    )


def _softmax(w: Writer, x: str, xs: str, xz: str, scale: str, zero: str) -> str:
    opset, axis = w.attributes.get("opset", 13), w.attributes.get("axis", -1)
    result = w.in_opset(opset, "Softmax", w.real(x, xs, xz), axis=axis)
    return w.quantized(result, scale, zero)


def _binary(w: Writer, *inputs: str) -> str:
    a, b = w.real(*inputs[:3]), w.real(*inputs[3:6], axis=-1)
    return w.quantized(w(w.node.op_type.removeprefix("QLinear"), a, b), *inputs[6:])


def _where(w: Writer, test: str, *inputs: str) -> str:
    return w.quantized(w("Where", test, w.real(*inputs[:3]), w.real(*inputs[3:6])), *inputs[6:])


def _concat(w: Writer, scale: str, zero: str, *inputs: str) -> str:
    parts = [w.real(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return w.quantized(w("Concat", *parts, **w.attributes), scale, zero)


def _gemm(w: Writer, *inputs: str) -> str:
    bias, scale, zero = inputs[6:]
    filters = 0 if w.attributes.get("transB") else 1
    operands = [w.real(*inputs[:3]), w.real(*inputs[3:6], axis=filters)]
    if bias:
        operands.append(w.real(bias, w("Mul", inputs[1], inputs[4]), axis=-1))
    result = w("Gemm", *operands, **w.attributes | {"beta": w.attributes.get("alpha", 1.0)})
    return w.quantized(result, scale, zero) if scale else result


def _product_to_float(w: Writer, a: str, b: str, *others: str) -> str:
    a_scale, b_scale, a_zero, b_zero, bias = others
    sums = w("Cast", w("MatMulInteger", a, b, a_zero, b_zero), to=TensorProto.FLOAT)
    result = w("Mul", sums, w("Mul", a_scale, b_scale))
    return w("Add", result, bias) if bias else result


def _dynamic_product(w: Writer, x: str, b: str, b_scale: str, b_zero: str, bias: str) -> str:
    a = w("DynamicQuantizeLinear", x)
    w.nodes[-1].output.extend([f"{a}/scale", f"{a}/zero"])
    return _product_to_float(w, a, b, f"{a}/scale", b_scale, f"{a}/zero", b_zero, bias)


def _attention(w: Writer, x: str, weight: str, bias: str, *others: str) -> str:
    scale, weight_scale, mask, zero, weight_zero, _ = others
    projected = _product_to_float(w, x, weight, scale, weight_scale, zero, weight_zero, bias)
    width = w.constants[weight].dims[1] // 3
    *ends, last = (w.constant([each], np.int64) for each in (0, width, 2 * width, 3 * width, -1))
    parts = [w("Slice", projected, *pair, last) for pair in itertools.pairwise(ends)]
    result = w("MultiHeadAttention", *parts, "", mask, **w.attributes)
    w.nodes[-1].domain = MICROSOFT
    return result


def _is_plain_attention(w: Writer) -> bool:
    weight, bias = (w.constants.get(name) for name in w.node.input[1:3])
    if not (weight and bias and bias.data_type == TensorProto.FLOAT):
        return False
    known = {"num_heads", "scale", "mask_filter_value", "unidirectional"}
    return len(weight.dims) == 2 and weight.dims[1] % 3 == 0 and known.issuperset(w.attributes)


def _embedding(w: Writer, ids: str, kinds: str, *others: str) -> list[str]:
    stored, mask, scalings = others[:5], others[5], [*zip(others[6:11], others[11:], strict=True)]
    gamma, beta = (w.real(stored[at], *scalings[at]) for at in (3, 4))
    return embedding(w, ids, kinds, *stored[:3], gamma, beta, mask, "", scalings=scalings[:3])


def _dynamic_lstm(w: Writer, x: str, weight: str, recurrence: str, *others: str) -> list[str]:
    """Only the weights are quantised here. They come as (directions, features, gates).

    ONNX Runtime quantises the data too, and its result then changes with the number of threads.
    """

    def real(matrices: str, scale: str, zero: str) -> str:
        by_gate = w.constant([0, -1, 1], np.int64)
        values, centre = (w("Cast", each, to=TensorProto.FLOAT) for each in (matrices, zero))
        centred = w("Sub", w("Transpose", values, perm=[0, 2, 1]), w("Reshape", centre, by_gate))
        return w("Mul", centred, w("Reshape", scale, by_gate))

    weights = real(weight, *others[5:7]), real(recurrence, *others[7:])
    first = w("LSTM", x, *weights, *others[:5], **w.attributes)
    w.nodes[-1].output.extend([f"{first}/hidden", f"{first}/cell"])
    return list(w.nodes[-1].output)


def _as_standard(w: Writer, *inputs: str) -> str:
    return w(w.node.op_type, *inputs, **w.attributes)


def _is_plain_window(w: Writer) -> bool:
    """Rounded up, QLinearAveragePool counts what lies past its pads, and AveragePool does not."""
    get = w.attributes.get
    return not (get("channels_last") or (get("ceil_mode") and get("count_include_pad")))


def _has_standard_type(w: Writer) -> bool:
    """ONNX Runtime's own conversions serve 16 and 4 bits to the opsets that lack them."""
    data, _, zero = w.node.input
    whole = w.constants.get(zero or data)
    return bool(
        whole and whole.data_type in (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32)
    )


def _has_plain_scales(w: Writer) -> bool:
    """Say whether a QLinearMatMul has fixed float32 scales, of which only B's may be a vector."""
    scales = [w.constants.get(w.node.input[at]) for at in (1, 6, 4)]
    if not all(each and each.data_type == TensorProto.FLOAT for each in scales):
        return False
    a, y, b = (list(each.dims) for each in scales if each)
    return set(a + y) <= {1} and len(b) <= 1


def _is_to_float32(w: Writer) -> bool:
    scale = w.constants.get(w.node.input[3])
    return scale is not None and scale.data_type == TensorProto.FLOAT


_UNARY = ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")
QUANTIZED: Rules = {
    **{
        (MICROSOFT, f"QLinear{n}"): Rule(_unary, "xx.xx", 5, takes=_is_plain_window) for n in _UNARY
    },
    **{(MICROSOFT, f"QLinear{n}"): Rule(_binary, "xx.xx.xx", 8) for n in ("Add", "Mul")},
    **{
        (MICROSOFT, name): Rule(_as_standard, "xx.", 3, takes=_has_standard_type)
        for name in ("QuantizeLinear", "DequantizeLinear")
    },
    (MICROSOFT, "QLinearSoftmax"): Rule(_softmax, "xx.xx"),
    (MICROSOFT, "QLinearWhere"): Rule(_where, "x{9}"),
    (MICROSOFT, "QLinearConcat"): Rule(_concat, "xx(xxx)+"),
    (MICROSOFT, "QGemm"): Rule(_gemm, "x{6}.(xx|--)", 9),
    (MICROSOFT, "MatMulIntegerToFloat"): Rule(
        _product_to_float, "xxxx...", 7, takes=_is_to_float32
    ),
    (MICROSOFT, "DynamicQuantizeMatMul"): Rule(_dynamic_product, "xxx..", 5),
    (MICROSOFT, "QAttention"): Rule(_attention, "xxxxx...-", 9, takes=_is_plain_attention),
    (MICROSOFT, "QEmbedLayerNormalization"): Rule(
        _embedding, "x(x{6}.x{10}|-xx-xx.(xx-xx){2})", 18, 2
    ),
    (MICROSOFT, "DynamicQuantizeLSTM"): Rule(_dynamic_lstm, "xxx.....xxxx", outputs=3),
    ("", "QLinearMatMul"): Rule(_binary, "x{8}", takes=_has_plain_scales),
}
