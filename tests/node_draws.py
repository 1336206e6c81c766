"""Draws valid single nodes of ONNX: their opsets, dtypes, attributes, sizes and values.

A drawer gets a `Draw`, and returns the node's first inputs in a list, and the rest by name. A name
becomes an attribute or an input, as the opset has it, and is dropped if the opset has neither.
"""

import functools
import math
import re
import zlib

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NEWEST_OPSET = min(24, onnx.defs.onnx_opset_version())
BFLOAT16 = np.dtype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
_DTYPES = {
    f"tensor({TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})": dtype
    for dtype in map(np.dtype, [*"?bBhHiIqQefdO", BFLOAT16])
}
DRAWERS = {}
# At extreme values ONNX Runtime is no judge of these, which have tests of their own. Its sums
# overflow or saturate, its maxima may skip a NaN, and it gives NaN where a curve has a limit.
_TAME = re.compile(
    r"Norm|Reduce|CumSum|LogSoftmax|Pool|LRN|Conv|MatMul|Gemm|Einsum|Resize|Upsample|Softsign|Gelu|Swish"
)


def is_float(dtype):
    return dtype.kind == "f" or dtype == BFLOAT16


def _extremes(dtype):
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        return np.array([0, 1, limits.min, limits.max, limits.max - 1, limits.max // 3], dtype)
    most = 65504 if dtype == np.float16 else 3.38e38
    sizes = [0, 0.5, 1, 2.5, 20, 100, 1e4, 2 * most**0.5, most, math.inf, 0.5 / most**0.5]
    return np.array([*sizes, *(-float(each) for each in sizes), math.nan]).astype(dtype)


class Draw:
    """The choices for one node.

    Attributes:
        values: "ordinary", "whole" or "extreme".
    """

    def __init__(self, op_type, seed):
        self.op_type, self.outputs = op_type, 1
        self.random = np.random.default_rng([zlib.crc32(op_type.encode()), seed])
        opsets = _opsets(op_type)
        self.opset = self.pick(*opsets, *opsets[-1:] * len(opsets))
        self.schema = onnx.defs.get_schema(op_type, self.opset)
        self.dtype = self.dtype_of(self.schema.inputs[op_type == "Where"].type_str)
        self.values = self.pick("ordinary", "ordinary", "whole", "extreme")
        if self.values == "extreme" and _TAME.search(op_type):
            self.values = "whole"
        self.is_empty, self.may_expand = self.chance(0.1), self.opset > 7

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def maybe(self, *choices):
        return self.pick(*choices) if self.chance(0.6) else None

    def between(self, least, most, count=None):
        return np.asarray(self.random.integers(least, most + 1, count)).tolist()

    def dtype_of(self, name):
        constraints = {c.type_param_str: c.allowed_type_strs for c in self.schema.type_constraints}
        allowed = [
            _DTYPES[each] for each in sorted(constraints.get(name, [name])) if each in _DTYPES
        ]
        return np.dtype("f") if "f" in allowed and self.chance(0.4) else self.pick(*allowed)

    def shape(self, fewest=0, most=4):
        sizes = [self.pick(1, 1, 2, 3, 4, 5, 12) for _ in range(self.between(fewest, most))]
        if sizes and self.is_empty:
            sizes[self.between(0, len(sizes) - 1)] = 0
        return sizes

    def part_of(self, shape):
        """Return a shape that broadcasts to another."""
        return [size if self.chance(0.7) else 1 for size in shape][self.between(0, len(shape)) :]

    def array(self, shape, dtype=None, values=None):
        dtype, values = np.dtype(dtype or self.dtype), values or self.values
        numbers = self.random.standard_normal(shape) * 2
        if dtype.kind in "bO":
            return np.array(
                numbers > 0 if dtype.kind == "b" else np.char.mod("%.1f", numbers), dtype
            )
        if values == "whole" or not is_float(dtype):
            numbers = np.round(numbers * (2 if values == "whole" else 20))
        array = np.array(np.abs(numbers) if dtype.kind == "u" else numbers).astype(dtype)
        if values == "extreme":
            rare = self.random.choice(_extremes(dtype), 3)
            odd = self.random.choice(rare, shape)
            array = np.where(self.random.random(shape) < 0.3, odd, array).astype(dtype)
        return array

    def data(self, fewest=0, most=4):
        return self.array(self.shape(fewest, most))

    def axis(self, rank):
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, fewest=1):
        chosen = self.random.permutation(rank)[: self.between(min(fewest, rank), rank)].tolist()
        return [axis - rank * (self.opset >= 11 and self.chance()) for axis in chosen]

    def model(self, first, named):
        """Return the model and its feeds. An input is constant, expanded or fed in any order."""
        formal = [each.name for each in self.schema.inputs]
        named = {name: value for name, value in named.items() if value is not None}
        arrays = [*first, *map(named.get, formal[len(first) :])]
        while arrays[-1] is None:
            arrays.pop()
        names = ["" if array is None else f"x{at}" for at, array in enumerate(arrays)]
        results = [f"y{at}" for at in range(self.outputs)]
        node = helper.make_node(self.op_type, names, results)
        for name in sorted(named.keys() & self.schema.attributes.keys()):
            kind = int(self.schema.attributes[name].type)
            value = named[name].tolist() if isinstance(named[name], np.ndarray) else named[name]
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        graph, feeds = helper.make_graph([node], "graph", [], []), {}
        graph.output.extend(map(helper.make_empty_tensor_value_info, results))
        for name, given in zip(names, arrays, strict=True):
            array = np.array(given, np.int64) if isinstance(given, list) else np.asarray(given)
            if name == "x0" and array.size > 1 and self.may_expand and self.chance(0.15):
                graph.node.insert(0, helper.make_node("Expand", ["part", "whole"], [name]))
                graph.initializer.append(numpy_helper.from_array(np.array(array.shape), "whole"))
                name, array = "part", array.take([0], self.between(0, array.ndim - 1))
            if name and self.chance(0.1 if name == "x0" else 0.6):
                graph.initializer.append(numpy_helper.from_array(array, name))
            elif name:
                order = self.random.permutation(array.ndim)
                feeds[name] = array.transpose(order).copy().transpose(np.argsort(order))
                sizes = self.pick(array.shape, [None] * array.ndim)
                element = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, element, sizes))
        imports = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


_VERSIONS = [
    (schema.name, schema.since_version)
    for schema in onnx.defs.get_all_schemas_with_history()
    if not schema.domain and not schema.deprecated
]


@functools.cache
def _opsets(op_type):
    firsts = {first for name, first in _VERSIONS if name == op_type}
    # ONNX Runtime starts at opset 7. The forms before that have tests of their own.
    return sorted({max(first, 7) for first in firsts if first <= NEWEST_OPSET})


def drawn(op_type, seed):
    """Return the `Draw` of a node, its model and its feeds."""
    draw = Draw(op_type, seed)
    with np.errstate(all="ignore"):
        return draw, *draw.model(*DRAWERS[op_type](draw))


def draws(op_types):
    def register(drawer):
        DRAWERS.update((name, drawer) for name in op_types.split() if _opsets(name))
        return drawer

    return register


@draws("Abs Ceil Cos Erf Exp Floor HardSwish Log Mish Neg Reciprocal Relu Round Sigmoid Sign Sin")
@draws("Softsign Softplus Sqrt Tanh Not IsNaN Identity Size Gelu Elu Selu Celu LeakyRelu Swish")
@draws("HardSigmoid ThresholdedRelu Shrink Shape")
def _unary(d):
    factors = {name: d.maybe(0.3, 1.0, 2.0, -1.5, 1 / 6) for name in ("alpha", "gamma", "bias")}
    others = {"beta": d.maybe(0.5, 0.1), "lambd": d.maybe(0.0, 1.0, 2.5)}
    ends = {name: d.maybe(*range(-6, 6)) for name in ("start", "end")}
    return [d.data()], factors | others | ends | {"approximate": d.maybe("none", "tanh")}


@draws("Add Sub Mul Div Mod And Or Xor Equal Greater GreaterOrEqual Less LessOrEqual")
def _binary(d):
    shape = d.shape()
    a, b = d.array(d.pick(shape, d.part_of(shape))), d.array(d.pick(shape, d.part_of(shape)))
    if d.op_type in ("Div", "Mod") and not is_float(
        d.dtype
    ):  # the processor traps on these divisors
        b[(b == 0) | (b + 1 == 0)] = 3
    return [a, b], {"fmod": 1 if is_float(d.dtype) else d.maybe(0, 1)}


@draws("Pow")
def _power(d):
    x, dtype = d.data(), d.dtype_of(d.schema.inputs[1].type_str)
    if not is_float(d.dtype):  # a power that does not fit is undefined
        return [x % 7, np.abs(d.array(d.part_of(x.shape), dtype, "whole")) % 5], {}
    usual = np.array(d.pick(0, 0.5, 1, 2, 3, 4, 1.5, *[-0.5, -1, -2] * (dtype.kind != "u")))
    any_power = d.array(d.part_of(x.shape), dtype, None if is_float(dtype) else "whole")
    return [x, d.pick(usual.astype(dtype), any_power)], {}


@draws("Max Min Sum Mean")
def _variadic(d):
    shape = d.shape()
    count = d.pick(1, 2, 2, 3, 10)
    return [d.array(d.part_of(shape) if d.opset > 7 else shape) for _ in range(count)], {}


@draws("Where")
def _where(d):
    shape = d.shape()
    return [d.array(d.part_of(shape), dtype) for dtype in (bool, d.dtype, d.dtype)], {}


@draws("PRelu")
def _prelu(d):
    x = d.data()
    return [x, d.array(d.part_of(x.shape))], {}


@draws("Clip")
def _clip(d):
    bounds = d.pick(d.array([2]), np.array([0, 6], d.dtype))
    bounds[bounds != bounds] = 1  # the specification gives a bound of NaN no meaning
    low, high = (float(each) if d.opset < 11 else each for each in bounds)
    return [d.data()], {"min": d.maybe(low), "max": d.maybe(high)}


@draws("Cast CastLike")
def _cast(d):
    x, to = d.data(), d.dtype_of("T2")
    if x.dtype.kind == "O" and not is_float(to):
        x = np.array(np.char.mod("%d", d.array(x.shape, "uint8") // 2), object)
    if is_float(x.dtype) and to.kind in "iu":  # a value that does not fit is undefined
        limits, wide = np.iinfo(to), x.astype(float)
        x = np.where((wide >= limits.min) & (wide < limits.max), x, 1).astype(x.dtype)
    like = [d.array([1], to)] * (d.op_type == "CastLike")
    return [x, *like], {"to": helper.np_dtype_to_tensor_dtype(to)}


def _scales(d, shape, dtype):
    scales = d.random.choice([0.5, 1, 0.1, 1 / 49, 3, 0.007], shape)
    return np.array(scales).astype(dtype)


@draws("QuantizeLinear DequantizeLinear")
def _quantize(d):
    x, is_quantize = d.data(), d.op_type == "QuantizeLinear"
    whole = d.dtype_of(d.schema.outputs[0].type_str) if is_quantize else x.dtype
    real = x.dtype if is_quantize else d.dtype_of(d.schema.inputs[1].type_str)
    axis = d.maybe(d.axis(x.ndim)) if x.ndim and d.opset >= 13 else None
    shape, block = d.pick([], [1]) if axis is None else [x.shape[axis]], None
    if axis is not None and d.opset >= 21 and d.chance(0.2):
        shape, block = list(x.shape), 2
        shape[axis] = -(-shape[axis] // block)
    zero = d.maybe(d.array(shape, whole) * (whole != np.int32))
    to = helper.np_dtype_to_tensor_dtype(whole) if is_quantize and zero is None else None
    scale = _scales(d, shape, real if is_float(real) else "f")
    return [x, scale, zero], {"axis": axis, "block_size": block, "output_dtype": to}


@draws("DynamicQuantizeLinear")
def _dynamic_quantize(d):
    d.outputs = 3
    return [d.array(d.shape(), values=d.pick("ordinary", "whole")) * d.pick(0, 1, 1, 1)], {}


@draws("BatchNormalization InstanceNormalization GroupNormalization")
def _channel_normalization(d):
    # ONNX Runtime crashes on an empty image, and loses digits on one that is nearly constant.
    x = (
        d.data(2, 5)
        if d.op_type == "BatchNormalization"
        else d.array([*d.shape(2, 2), 7, *d.between(1, 3, d.between(0, 2))])
    )
    channels = x.shape[1]
    factors = [
        d.array(
            [channels], d.dtype if each.type_str == "T" else d.dtype_of(each.type_str), "ordinary"
        )
        for each in d.schema.inputs[1::2]
        for _ in range(2)
    ]
    factors[1::2] = [d.array([channels], each.dtype, "ordinary") for each in factors[::2]]
    factors[3:] = map(np.abs, factors[3:])
    groups = d.pick(*(count for count in range(1, 13) if channels % count == 0))
    return [x, *factors], {"epsilon": d.maybe(1e-3, 0.5), "num_groups": groups}


@draws("LayerNormalization RMSNormalization")
def _layer_normalization(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    normalized = x.shape[-1 if axis is None else axis :]
    scale, shift = (d.array(d.pick(normalized, normalized, d.part_of(x.shape))) for _ in range(2))
    d.outputs = d.pick(1, 1, d.schema.max_output)
    return [x, scale], {"B": d.maybe(shift), "axis": axis, "epsilon": d.maybe(1e-12, 0.5)}


@draws("Softmax LogSoftmax LpNormalization")
def _along_one_axis(d):
    x = d.data(2 if d.opset < 13 else 1)
    return [x], {"axis": d.maybe(d.axis(x.ndim)), "p": d.maybe(1, 2)}


@draws("MeanVarianceNormalization")
def _mean_variance_normalization(d):
    d.may_expand = False  # ONNX Runtime gives NaN for a constant
    x = d.array(d.between(4, 6, d.between(1, 4)), values="ordinary")
    return [x], {"axes": None if x.ndim == 4 and d.chance() else d.axes(x.ndim)}


@draws("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd")
@draws("ReduceSum ReduceSumSquare")
def _reduce(d):
    if d.dtype.kind == "u" and ("Log" in d.op_type or d.is_empty):  # it has no kernels for these
        d.dtype = np.dtype(np.int64)
    x = d.data(0, 5)
    flags = {name: d.maybe(0, 1) for name in ("keepdims", "noop_with_empty_axes")}
    if d.op_type == "ReduceProd" and not is_float(x.dtype):  # it multiplies integers as floats
        x = np.where(d.random.random(x.shape) < 5 / max(x.size, 1), x % 9, 1).astype(x.dtype)
    x = np.abs(x) if d.op_type == "ReduceLogSum" else x
    return [x], flags | {"axes": d.maybe(d.axes(x.ndim, 0))}


def _window(d, rank):
    """Return the sizes of an image, and the attributes of a window on it."""
    kernel = d.between(1, 4, rank)
    auto_pad = d.maybe("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    is_same = (auto_pad or "").startswith("SAME")
    dilations = d.maybe(d.between(1, 2, rank)) if not is_same else None
    pads = [d.between(0, size - 1) for size in kernel * 2] if auto_pad in (None, "NOTSET") else None
    spans = (np.array(kernel) - 1) * (dilations or 1) + 1
    room = np.reshape(pads or [0] * 2 * rank, (2, rank)).sum(0)
    sizes = (np.maximum(spans - room, dilations or 1) + d.between(0, 7, rank)).tolist()
    window = {"kernel_shape": kernel, "auto_pad": auto_pad, "dilations": dilations, "pads": pads}
    # ONNX Runtime crops where "same" needs no padding, and ONNX's shape inference does not.
    strides = [d.between(1, min(size + 1, 3) if is_same else 3) for size in kernel]
    return sizes, window | {"strides": d.maybe(strides)}


@draws("MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool")
def _pool(d):
    sizes, window = _window(d, d.between(1, 3))
    flags = {name: d.maybe(0, 1) for name in ("ceil_mode", "count_include_pad", "storage_order")}
    if flags["count_include_pad"] and flags["ceil_mode"]:  # ONNX's tests and ONNX Runtime disagree
        window["dilations"] = None
    d.outputs = d.pick(1, 1, 1, d.schema.max_output)
    return [d.array(d.shape(2, 2) + sizes)], window | flags | {"p": d.maybe(1, 2, 3)}


@draws("LRN")
def _local_response_normalization(d):
    factors = {"alpha": d.maybe(0.1, 2.0), "beta": d.maybe(0.5, 0.75, 1.0), "bias": d.maybe(2.0)}
    return [d.data(4, 4)], factors | {"size": d.pick(1, 3, 5, 7)}


def _layer(d, dtype):
    """Return a convolution's data, the shape of its weight, and its attributes."""
    (sizes, window), groups = _window(d, d.between(1, 3)), d.pick(1, 1, 2, 3)
    channels, filters = d.pick(1, 2, 9), d.pick(1, 3, 8)
    x = d.array([*d.shape(1, 1), groups * channels, *sizes], dtype)
    weight = [groups * filters, channels, *window["kernel_shape"]]
    return x, weight, window | {"group": groups, "kernel_shape": d.maybe(weight[2:])}


@draws("Conv ConvTranspose")
def _convolution(d):
    x, shape, named = _layer(d, d.dtype)
    bias = d.maybe(d.array(shape[:1]))
    if d.op_type == "ConvTranspose":
        shape[:2] = x.shape[1], shape[0] // named["group"]
        strides = named["strides"] = list(map(min, named["strides"] or shape[2:], shape[2:]))
        named["output_padding"] = d.maybe([d.between(0, stride - 1) for stride in strides])
    return [x, d.array(shape, values=d.pick("ordinary", "whole")), bias], named


def _with_scales(d, a, b, zeros):
    """Return the inputs of a quantised layer. Powers of two make its ties exact."""
    scales = [np.array(2.0 ** d.random.integers(-2, 2, zero.shape), "f") for zero in zeros]
    result = np.float32(d.pick(0.5, 8)), d.array([], d.dtype_of("T3"))
    return [a, scales[0], zeros[0], b, scales[1], zeros[1], *result]


@draws("ConvInteger QLinearConv")
def _integer_convolution(d):
    d.values = "whole"  # on some CPUs, ONNX Runtime saturates larger products
    x, shape, named = _layer(d, d.dtype)
    weight, each = d.array(shape, d.dtype_of("T2")), d.pick([], shape[:1])
    zeros = d.array([]), d.array(each, weight.dtype)
    if d.op_type == "ConvInteger":
        return [x, weight, *map(d.maybe, zeros)], named
    bias = d.maybe(d.array(shape[:1], "int32"))
    return [*_with_scales(d, x, weight, zeros), bias], named


def _matrices(d):
    """Return the shapes of two operands of a product."""
    *batch, rows, depth, columns = d.shape(3, 5)
    depth = depth or int(d.op_type != "MatMul")  # ONNX Runtime leaves such sums of bytes unwritten
    left, right = [*d.part_of(batch), rows, depth], [*d.part_of(batch), depth, columns]
    return d.pick(left, left, left, [depth]), d.pick(right, right, right[-2:], [depth])


@draws("MatMul")
def _matmul(d):
    return list(map(d.array, _matrices(d))), {}


@draws("MatMulInteger QLinearMatMul")
def _integer_matmul(d):
    d.values = "whole"
    left, right = _matrices(d)
    a, b = d.array(left), d.array(right, d.dtype_of("T2"))
    each = d.pick([], [1], right[-1:] if len(right) == 2 else [])
    zeros = d.array([]), d.array(each, b.dtype)
    if d.op_type == "MatMulInteger":
        return [a, b, *map(d.maybe, zeros)], {}
    return _with_scales(d, a, b, zeros), {}


@draws("Gemm")
def _gemm(d):
    rows, depth, columns = d.shape(3, 3)
    named = {name: d.maybe(0, 1) for name in ("transA", "transB")}
    a = d.array([rows, depth][:: -1 if named["transA"] else 1])
    b = d.array([depth, columns][:: -1 if named["transB"] else 1])
    c = d.array(d.part_of([rows, columns]))
    factors = (0.0, 1.0, 2.0, -0.3, 1 / 49) if is_float(d.dtype) else (1.0,)
    named |= {name: d.maybe(*factors) for name in ("alpha", "beta")}
    return [a, b, c if d.opset < 11 else d.maybe(c)], named


@draws("Einsum")
def _einsum(d):
    d.is_empty = False  # ONNX Runtime may crash
    sizes = dict(zip("abcDe", d.shape(5, 5), strict=True))
    words = [
        "".join(d.random.permutation([*sizes])[: d.between(0, 4)])
        for _ in range(d.pick(1, 2, 2, 2, 3))
    ]
    letters = "".join(words)
    kept = [
        each
        for each in sizes
        if each in letters and d.chance(0.9 if letters.count(each) == 1 else 0.4)
    ]
    batch = d.shape(0, 2)
    dots = "..." * d.chance(0.3)
    shapes = [
        [*(size if d.chance(0.8) else 1 for size in batch if dots), *map(sizes.get, word)]
        for word in words
    ]
    result = f" -> {dots}{''.join(d.random.permutation(kept))}" * (d.chance(0.8) or not letters)
    return list(map(d.array, shapes)), {
        "equation": ",".join(dots + word for word in words) + result
    }


@draws("Attention")
def _attention(d):
    batch, new, seen, width, value_width = d.shape(5, 5)
    shared, softcap = d.between(1, 2), d.pick(None, None, None, None if d.is_empty else 2.0)
    heads = shared * d.between(1, 2)
    shapes = [(heads, new, width), (shared, seen, width), (shared, seen, value_width)]
    named = {
        "scale": d.maybe(0.3, 1.0),
        "is_causal": d.maybe(0, 1),
        "softcap": softcap,
    }
    if d.chance():
        named |= {"q_num_heads": heads, "kv_num_heads": shared}
        shapes = [(length, count * size) for count, length, size in shapes]
    mask = d.array([*d.part_of([batch, heads]), new, seen], d.pick(bool, d.dtype), "ordinary")
    values = d.pick("ordinary", "whole")
    return [*(d.array([batch, *shape], values=values) for shape in shapes), d.maybe(mask)], named


@draws("RotaryEmbedding")
def _rotary_embedding(d):
    (batch, heads, length), pairs, rest = d.shape(3, 3), d.between(1, 3), 2 * d.between(0, 1)
    named = {"interleaved": d.maybe(0, 1), "rotary_embedding_dim": 2 * pairs if rest else None}
    shape = [batch, heads, length, 2 * pairs + rest]
    if d.chance():
        shape, named["num_heads"] = [batch, length, heads * shape[3]], heads
    positions = d.maybe(d.random.integers(0, 5, (batch, length)))
    table = [batch, length, pairs] if positions is None else [5, pairs]
    return [*(d.array(each, values="whole") for each in (shape, table, table)), positions], named


@draws("Gather")
def _gather(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    size = x.shape[axis or 0]
    indices = d.random.integers(
        -size * (d.opset >= 11), max(size, 1), d.shape(0, 2) if size else [0]
    )
    return [x, np.array(indices, d.dtype_of("Tind"))], {"axis": axis}


@draws("Concat")
def _concat(d):
    shape = d.shape(1)
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.pick(1, 2, 3, 11)):
        shape[axis] = d.between(0, 3)
        parts.append(d.array(shape))
    return parts, {"axis": axis}


@draws("Split")
def _split(d):
    shape, d.outputs = d.shape(1), d.between(1, 4)
    axis, lengths = d.maybe(d.axis(len(shape))), d.maybe(d.between(0, 3, d.outputs))
    uneven = d.between(0, 1) * (d.opset >= 18)
    shape[axis or 0] = sum(lengths) if lengths else d.outputs * d.between(2, 4) - uneven
    count = None if lengths else d.outputs
    return [d.array(shape)], {"axis": axis, "split": lengths, "num_outputs": count}


@draws("Tile")
def _tile(d):
    x = d.data()
    return [x, [d.pick(0, 1, 1, 1, 2, 2, 3) for _ in x.shape]], {}


@draws("DepthToSpace SpaceToDepth")
def _blocks(d):
    block = d.between(1, 3)
    factors = [1, block**2, 1, 1] if d.op_type == "DepthToSpace" else [1, 1, block, block]
    x = d.array(np.multiply(d.shape(4, 4), factors))
    return [x], {"blocksize": block, "mode": d.maybe("DCR", "CRD")}


@draws("Pad")
def _pad(d):
    x = d.data(1)
    mode = d.maybe("constant", "edge", "reflect", *["wrap"] * (d.opset >= 19))
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    pads = [d.pick(0, 0, 1, 2, 3, 7, -1) for _ in range(2 * len(axes or x.shape))]
    fill = d.maybe(d.array([]))
    value = float(fill) if fill is not None and d.opset < 11 else None
    return [x], {"pads": pads, "mode": mode, "constant_value": fill, "value": value, "axes": axes}


@draws("Resize Upsample")
def _resize(d):
    x, is_new = d.data(2), d.opset >= 11
    mode = d.maybe("nearest", "linear", *["cubic"] * is_new) if x.dtype.kind not in "bO" else None
    axes = d.maybe([-2, -1], [x.ndim - 1, x.ndim - 2]) if d.opset >= 18 else None
    kept = 0 if axes else d.pick(x.ndim - 2, x.ndim - 2, 0)
    factors = (1, 2, 3, 1.5, 2.7) + (0.5, 0.7, 1 / 3) * (d.op_type == "Resize")
    scales = np.float32([1] * kept + [d.pick(*factors) for _ in (axes or x.shape[kept:])])
    transform = d.maybe(
        *("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"),
        *["half_pixel_symmetric"] * (d.opset >= 19),
        *["tf_half_pixel_for_nn"] * (d.opset < 13),
    )
    named = {
        "mode": mode,
        "axes": axes,
        "coordinate_transformation_mode": transform,
        "scales": scales,
    }
    if not is_new:
        return [x], named
    crop = [[0] * kept + d.random.uniform(-0.2, 0.4, len(scales) - kept).tolist()]
    crop += [[1] * kept + d.random.uniform(0.6, 1.2, len(scales) - kept).tolist()]
    absent = np.float32([]) if d.opset < 13 else None
    named["roi"] = np.float32(crop).ravel() if transform == "tf_crop_and_resize" else absent
    if transform == "tf_crop_and_resize":  # ONNX Runtime does not crop an axis that keeps its size
        sizes = [x.shape[axis] + d.between(1, 3) for axis in axes or range(kept, x.ndim)]
        named |= {"scales": absent, "sizes": [*x.shape[:kept], *sizes]}
    elif d.chance():
        named |= {
            "scales": absent,
            "sizes": [*x.shape[:kept], *d.between(1, 9, len(scales) - kept)],
        }
        named["keep_aspect_ratio_policy"] = (
            d.maybe("not_larger", "not_smaller") if axes and axes[0] > 0 else None
        )
    return [x], named | {
        "nearest_mode": d.maybe("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.maybe(0, 1) if mode == "cubic" else None,
        "antialias": d.maybe(0, 1)
        if mode in ("linear", "cubic") and not named.get("keep_aspect_ratio_policy")
        else None,
        "extrapolation_value": d.maybe(7.0),
    }


@draws("Dropout")
def _dropout(d):
    d.outputs = d.between(1, 2 if d.opset >= 12 else 1)  # before, the mask has no stated value
    ratio = d.maybe(np.float32(0.3) if d.opset >= 12 else 0.3)
    return [d.data()], {"ratio": ratio, "training_mode": d.maybe(np.False_)}


@draws("Transpose")
def _transpose(d):
    x = d.data(0, 6)
    return [x], {"perm": d.maybe(d.random.permutation(x.ndim).tolist() or None)}


@draws("Reshape")
def _reshape(d):
    x, allowzero = d.data(), d.maybe(0, 1) if d.opset >= 14 else None
    sizes = d.random.permutation([*x.shape, 1]).tolist()
    sizes[:2] = d.pick(sizes[:2], [math.prod(sizes[:2])])
    if x.size and d.chance():
        sizes[d.between(0, len(sizes) - 1)] = -1
    if not allowzero:
        sizes[: x.ndim] = (
            0 if a == b and d.chance() else a for a, b in zip(sizes, x.shape, strict=False)
        )
    return [x, sizes], {"allowzero": allowzero}


@draws("Flatten")
def _flatten(d):
    x = d.data(1)
    return [x], {"axis": d.maybe(d.axis(x.ndim), x.ndim)}


@draws("Squeeze")
def _squeeze(d):
    x = d.data()
    return [x], {"axes": d.maybe([axis for axis in d.axes(x.ndim) if x.shape[axis] == 1])}


@draws("Unsqueeze")
def _unsqueeze(d):
    rank = d.between(1, 5)
    axes = d.axes(rank)
    return [d.data(rank - len(axes), rank - len(axes))], {"axes": axes}


@draws("Expand")
def _expand(d):
    shape = d.shape()
    return [d.array(d.part_of(shape)), d.pick(shape, d.part_of(shape))], {}


@draws("ConstantOfShape")
def _constant_of_shape(d):
    return [d.shape()], {"value": d.maybe(numpy_helper.from_array(d.array([1], d.dtype_of("T2"))))}


@draws("Slice")
def _slice(d):
    x = d.data(1)
    axes = d.maybe(d.axes(x.ndim))
    count, dtype = len(axes or x.shape), d.dtype_of("Tind") if d.opset >= 10 else np.int64
    far = np.iinfo(dtype).min, np.iinfo(dtype).max
    named = {
        name: [d.pick(*range(-6, 7), *far) for _ in range(count)] for name in ("starts", "ends")
    }
    named |= {
        "axes": axes,
        "steps": d.maybe([d.pick(1, 1, 2, 5, -1, -1, -3) for _ in range(count)]),
    }
    if d.opset >= 10 and named["steps"]:  # ONNX Runtime turns the largest end into the lowest
        named["ends"] = [min(end, 2**31 - 2) for end in named["ends"]]
    return [x], {name: np.array(each, dtype) for name, each in named.items() if each}


@draws("NonZero")
def _non_zero(d):
    return [d.data(1)], {}  # ONNX Runtime gives a scalar one axis, against the specification


@draws("CumSum")
def _cumulative_sum(d):
    x = d.data(1)
    return [x, np.array(d.axis(x.ndim))], {name: d.maybe(0, 1) for name in ("exclusive", "reverse")}


@draws("Range")
def _range(d):
    unit = d.pick(1, 0.25) if is_float(d.dtype) else 1
    numbers = *d.between(-20, 20, 2), d.pick(1, 2, 7, -1, -3)
    return [np.array(each * unit, d.dtype) for each in numbers], {}


@draws("GatherElements")
def _gather_elements(d):
    x = d.array(d.between(1, 4, d.between(1, 3)))
    axis = d.maybe(d.axis(x.ndim))
    shape, size = [d.between(1, size) for size in x.shape], x.shape[axis or 0]
    return [x, d.random.integers(-size, size, shape, d.dtype_of("Tind"))], {"axis": axis}


@draws("GatherND ScatterND")
def _by_index_tuples(d):
    x = d.array(d.between(1, 4, d.between(1, 4)))
    batch = d.between(0, x.ndim - 1) if "batch_dims" in d.schema.attributes else 0
    sizes = x.shape[batch : d.between(batch + 1, x.ndim)]
    if d.op_type == "GatherND":
        shape = [*x.shape[:batch], *d.shape(0, 2), len(sizes)]
        return [x, d.random.integers(np.negative(sizes), sizes, shape)], {"batch_dims": batch}
    places = d.random.permutation(np.argwhere(np.ones(sizes)))[: d.between(0, 3)]
    updates = d.array([len(places), *x.shape[len(sizes) :]])
    return [x, places - d.pick(0, np.array(sizes)), updates], {}


@draws("RNN GRU LSTM")
def _recurrent(d):
    d.values, d.outputs = "ordinary", d.between(1, d.schema.max_output)
    (steps, batch, features, width), gates = d.between(1, 3, 4), {"RNN": 1, "GRU": 3, "LSTM": 4}
    direction, rows = d.maybe("forward", "reverse", "bidirectional"), gates[d.op_type] * width
    ways = 1 + (direction == "bidirectional")
    shapes = {
        "B": [2 * rows],
        "initial_h": [batch, width],
        "initial_c": [batch, width],
        "P": [3 * width],
    }
    named = {name: d.maybe(d.array([ways, *shape])) for name, shape in shapes.items()}
    named |= {name: d.maybe(0, 1) for name in ("linear_before_reset", "input_forget")}
    named |= {"hidden_size": width, "direction": direction, "clip": d.maybe(1.5)}
    named["sequence_lens"] = d.maybe(np.int32(d.between(0, steps, batch)))
    count = {"RNN": 1, "GRU": 2, "LSTM": 3}[d.op_type]
    functions = [d.pick("Tanh", "Sigmoid", "Softsign") for _ in range(count)]
    named["activations"] = d.maybe(functions * ways)
    weights = d.array([ways, rows, features]), d.array([ways, rows, width])
    return [d.array([steps, batch, features]), *weights], named
