"""Restates quantised nodes as float ones between DequantizeLinear and QuantizeLinear.

ONNX Runtime's quantiser can write one sum as QLinearAdd, of its domain `com.microsoft`, or as
DequantizeLinear, Add and QuantizeLinear. Shape inference and the passes know only the second form.
A rare form of a node is left as it is, for ONNX Runtime or for its own lowering.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from opreg.interop.onnx._reading.functions import OPSET_KEY
from opreg.interop.onnx._reading.protos import name_of

MICROSOFT = "com.microsoft"
RESTATES_KEY = "opreg.restates"  # in a node's `metadata_props`, the type of the node that it serves
_FIRST_OPSET = 10  # that has QuantizeLinear


class _Writer:
    """Writes the nodes that replace one, as in `w("Add", a, b)`. Values are given by name."""

    def __init__(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> None:
        self.node, self._graph = node, graph
        self.attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        result = f"{self.node.output[0]}/opreg/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [result], name_of(self.node)))
        self.nodes[-1].attribute.extend(map(helper.make_attribute, attributes, attributes.values()))
        self.nodes[-1].metadata_props.add(key=RESTATES_KEY, value=self.node.op_type)
        return result

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"{self.node.output[0]}/opreg/constant{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def real(self, x: str, scale: str, zero: str = "", **axis: int) -> str:
        return self("DequantizeLinear", x, scale, zero, **axis)

    def quantized(self, x: str, scale: str, zero: str) -> str:
        return self("QuantizeLinear", x, scale, zero)

    def finish(self, results: list[str]) -> list[onnx.NodeProto]:
        """Give the results the names of the node's outputs."""
        names = {old: new for old, new in zip(results, self.node.output, strict=False) if new}
        for values in (each for node in self.nodes for each in (node.input, node.output)):
            values[:] = [names.get(name, name) for name in values]
        return self.nodes


def _unary(w: _Writer, x: str, xs: str, xz: str, scale: str, zero: str) -> str:
    w.attributes.pop("channels_last", 0)
    return w.quantized(
        w(w.node.op_type.removeprefix("QLinear"), w.real(x, xs, xz), **w.attributes), scale, zero
    )


def _softmax(w: _Writer, x: str, xs: str, xz: str, scale: str, zero: str) -> str:
    result = w("Softmax", w.real(x, xs, xz), axis=w.attributes.get("axis", -1))
    w.nodes[-1].metadata_props.add(key=OPSET_KEY, value=str(w.attributes.get("opset", 13)))
    return w.quantized(result, scale, zero)


def _binary(w: _Writer, *inputs: str) -> str:
    a, b = w.real(*inputs[:3]), w.real(*inputs[3:6], axis=-1)
    return w.quantized(w(w.node.op_type.removeprefix("QLinear"), a, b), *inputs[6:])


def _where(w: _Writer, test: str, *inputs: str) -> str:
    return w.quantized(w("Where", test, w.real(*inputs[:3]), w.real(*inputs[3:6])), *inputs[6:])


def _concat(w: _Writer, scale: str, zero: str, *inputs: str) -> str:
    parts = [w.real(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return w.quantized(w("Concat", *parts, **w.attributes), scale, zero)


def _gemm(w: _Writer, *inputs: str) -> str:
    bias, scale, zero = inputs[6:]
    filters = 0 if w.attributes.get("transB") else 1
    operands = [w.real(*inputs[:3]), w.real(*inputs[3:6], axis=filters)]
    if bias:
        operands.append(w.real(bias, w("Mul", inputs[1], inputs[4]), axis=-1))
    result = w("Gemm", *operands, **w.attributes | {"beta": w.attributes.get("alpha", 1.0)})
    return w.quantized(result, scale, zero) if scale else result


def _dynamic_quantize(w: _Writer, x: str) -> list[str]:
    nothing, scalar = w.constant(0), w.constant([], np.int64)
    # The reshape tells inference that these are single numbers, even where x's rank is unknown.
    least, most = (w("Reshape", w(kind, x), scalar) for kind in ("ReduceMin", "ReduceMax"))
    low = w("Min", least, nothing)
    span = w("Sub", w("Max", most, nothing), low)
    scale = w("Where", w("Equal", span, nothing), w.constant(1), w("Div", span, w.constant(255)))
    zero = w.quantized(w("Neg", low), scale, w.constant(0, np.uint8))
    return [w.quantized(x, scale, zero), scale, zero]


def _product_to_float(w: _Writer, a: str, b: str, *others: str) -> str:
    a_scale, b_scale, a_zero, b_zero, bias = others
    sums = w("Cast", w("MatMulInteger", a, b, a_zero, b_zero), to=TensorProto.FLOAT)
    result = w("Mul", sums, w("Mul", a_scale, b_scale))
    return w("Add", result, bias) if bias else result


def _dynamic_product(w: _Writer, x: str, b: str, b_scale: str, b_zero: str, bias: str) -> str:
    a, a_scale, a_zero = _dynamic_quantize(w, x)
    return _product_to_float(w, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _dynamic_lstm(w: _Writer, x: str, weight: str, recurrence: str, *others: str) -> list[str]:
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


def _as_standard(w: _Writer, *inputs: str) -> str:
    return w(w.node.op_type, *inputs, **w.attributes)


_Constants = Mapping[str, TensorProto]


def _is_plain_window(w: _Writer, _: _Constants) -> bool:
    """Rounded up, QLinearAveragePool counts what lies past its pads, and AveragePool does not."""
    get = w.attributes.get
    return not (get("channels_last") or (get("ceil_mode") and get("count_include_pad")))


def _has_standard_type(w: _Writer, constants: _Constants) -> bool:
    """ONNX Runtime's own conversions serve 16 and 4 bits to the opsets that lack them."""
    data, _, zero = w.node.input
    whole = constants.get(zero or data)
    return bool(
        whole and whole.data_type in (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32)
    )


def _has_plain_scales(w: _Writer, constants: _Constants) -> bool:
    """Say whether a QLinearMatMul has fixed float32 scales, of which only B's may be a vector."""
    scales = [constants.get(w.node.input[at]) for at in (1, 6, 4)]
    if not all(each and each.data_type == TensorProto.FLOAT for each in scales):
        return False
    a, y, b = (list(each.dims) for each in scales if each)
    return set(a + y) <= {1} and len(b) <= 1


def _is_to_float32(w: _Writer, constants: _Constants) -> bool:
    scale = constants.get(w.node.input[3])
    return scale is not None and scale.data_type == TensorProto.FLOAT


class _Rule(NamedTuple):
    """How to restate a type of node.

    Attributes:
        inputs: A pattern for the inputs, which has "x" for one that is given and "-" for one that
            is left out.
        arity: How many inputs `restate` takes, unless it takes any number.
    """

    restate: Callable[..., str | list[str]]
    inputs: str
    arity: int = 0
    outputs: int = 1
    takes: Callable[[_Writer, _Constants], bool] = lambda *_: True


_UNARY = ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")
_RULES: Mapping[tuple[str, str], _Rule] = {
    **{
        (MICROSOFT, f"QLinear{n}"): _Rule(_unary, "xx.xx", 5, takes=_is_plain_window)
        for n in _UNARY
    },
    **{(MICROSOFT, f"QLinear{n}"): _Rule(_binary, "xx.xx.xx", 8) for n in ("Add", "Mul")},
    **{
        (MICROSOFT, name): _Rule(_as_standard, "xx.", 3, takes=_has_standard_type)
        for name in ("QuantizeLinear", "DequantizeLinear")
    },
    (MICROSOFT, "QLinearSoftmax"): _Rule(_softmax, "xx.xx"),
    (MICROSOFT, "QLinearWhere"): _Rule(_where, "x{9}"),
    (MICROSOFT, "QLinearConcat"): _Rule(_concat, "xx(xxx)+"),
    (MICROSOFT, "QGemm"): _Rule(_gemm, "x{6}.(xx|--)", 9),
    (MICROSOFT, "MatMulIntegerToFloat"): _Rule(
        _product_to_float, "xxxx...", 7, takes=_is_to_float32
    ),
    (MICROSOFT, "DynamicQuantizeMatMul"): _Rule(_dynamic_product, "xxx..", 5),
    (MICROSOFT, "DynamicQuantizeLSTM"): _Rule(_dynamic_lstm, "xxx.....xxxx", outputs=3),
    ("", "DynamicQuantizeLinear"): _Rule(_dynamic_quantize, "x", outputs=3),
    ("", "QLinearMatMul"): _Rule(_binary, "x{8}", takes=_has_plain_scales),
}


def _restated(w: _Writer, rule: _Rule, constants: _Constants) -> list[onnx.NodeProto] | None:
    inputs = w.node.input
    inputs.extend([""] * (rule.arity - len(inputs)))  # ONNX Runtime, too, aborts on a short list
    fits = re.fullmatch(rule.inputs, "".join("x" if name else "-" for name in inputs))
    if not (fits and 1 <= len(w.node.output) <= rule.outputs and rule.takes(w, constants)):
        return None
    results = rule.restate(w, *inputs)
    return w.finish([results] if isinstance(results, str) else results)


def restate_qoperators(graph: onnx.GraphProto, opset: int) -> None:
    """Change one graph in place, but not its subgraphs."""
    constants = {each.name: each for each in graph.initializer}
    for index in reversed(range(len(graph.node) if opset >= _FIRST_OPSET else 0)):
        node = graph.node[index]
        rule = _RULES.get((node.domain, node.op_type))
        if rule and (nodes := _restated(_Writer(node, graph), rule, constants)):
            for made in reversed(nodes):
                graph.node.insert(index + 1, made)
            del graph.node[index]
