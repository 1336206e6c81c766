"""Draws small graphs out of what the passes fuse, and then spoils some, so that they nearly fit.

In a pattern, x is the value so far, r is any earlier one and y is the result. A word that starts
with a digit or a minus is a number, and a capitalised operand is a constant of `_constant`.
"""

import re

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_models import declared, parse_with

SIDE = 4  # of every axis but the batch, so that a wrong axis still fits
_LAYERS = (
    "y = Conv<pads = [1, 1, 1, 1]>(x, Filters)",
    "y = Conv<pads = [1, 1, 1, 1]>(x, Filters, Row)",
    "p = Pad(x, Pads, 0); y = Conv(p, Filters, Row)",
    "y = ConvTranspose<pads = [1, 1, 1, 1]>(x, Filters, Row)",
    "y = MatMul(x, Matrix)",
    "y = MatMul(x, r)",
    "f = Reshape(x, Flat); g = Gemm<transB = 1, alpha = 2.0>(f, Matrix, Row); "
    "y = Reshape(g, Image)",
)
_FOLLOWERS = (
    *(f"y = {name}(x)" for name in ("Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Abs")),
    *(f"y = {name}(x, {by})" for name in ("Add", "Mul") for by in ("r", "Row", "Channels")),
    "y = Div(x, 49)",
    "y = BatchNormalization(x, Row, Row, Row, Positive)",
    "y = Clip(x, 0, 6)",
    "a = Sigmoid(x); y = Mul(x, a)",
    "a = Mul(x, 0.25); y = Max(x, a)",
    "a = Add(x, 3); b = Clip(a, 0, 6); c = Mul(x, b); y = Div(c, 6)",
    "a = Div(x, 1.4142135); b = Erf(a); c = Add(b, 1); d = Mul(x, c); y = Mul(d, 0.5)",
    "m = ReduceMean(x, Axes); d = Sub(x, m); q = Pow(d, 2); v = ReduceMean(q, Axes); "
    "e = Add(v, 0.5); s = Sqrt(e); n = Div(d, s); g = Mul(n, Row); y = Add(g, Row)",
    "q = Mul(x, x); v = ReduceMean(q, Axes); e = Add(v, 1); s = Pow(e, -0.5); y = Mul(x, s)",
    "a = Reshape(x, Groups); b = InstanceNormalization<epsilon = 0.5>(a, Ones, Zeros); "
    "s = Shape(x); c = Reshape(b, s); d = Mul(c, Channels); y = Add(d, Channels)",
)
_MOVERS = (
    "y = Transpose<perm = [0, 3, 1, 2]>(x)",
    "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
    "y = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 0, 0], count_include_pad = 1>(x)",
    "a = GlobalAveragePool(x); y = Expand(a, Whole)",
    "a = Concat<axis = 1>(x, r); y = Gather<axis = 1>(a, Picks)",
    "p = Pad(x, Pads, 0); y = MaxPool<kernel_shape = [3, 3]>(p)",
    "a = Softmax<axis = 1>(x); y = Mul(a, r)",
)
_JUMPS = (
    "a = Div(x, 49); b = Mul(a, 49); y = Floor(b)",
    "a = Greater(x, r); b = Less(x, 3); c = And(a, b); y = Where(c, x, Channels)",
    "a = Cast<to = 10>(x); y = CastLike(a, x)",
    "a = Cast<to = 6>(x); y = CastLike(a, x)",
)
_ROUND_TRIP = "q = QuantizeLinear(x, Scale, Zero); y = DequantizeLinear(q, Scale, Zero)"
_SIBLINGS = ("Add Sub Mul Max Min", "ReduceMean ReduceMax", "Sigmoid Tanh Erf Relu")


def _constant(word, random, values):
    whole = {
        "Pads": [0, 0, 1, 1] * 2,
        "Flat": [-1, SIDE],
        "Image": [-1, SIDE, SIDE, SIDE],
        "Whole": [1, SIDE, SIDE, SIDE],
        "Groups": [0, 2, -1],
        "Picks": [1, 6, 3, 4],
        "Axes": [[-1], [1], [2, 3]][random.integers(3)],
    }
    shapes = {"Filters": (SIDE, SIDE, 3, 3), "Matrix": (SIDE, SIDE), "Channels": (SIDE, 1, 1)}
    if word in whole:
        return np.array(whole[word])
    if word == "Zero":
        return np.uint8(random.choice([0, 128, 128, 250]))
    if word in ("Ones", "Zeros"):
        return np.full(2, word == "Ones", "float32")
    if word == "Scale":
        return np.array(random.choice([0.5, 0.5, 2]), "float32")
    if not word[0].isalpha():
        return np.array(word).astype("float32")
    array = values(shapes.get(word, SIDE))
    return abs(array) + 1 if word == "Positive" else array


@np.errstate(over="ignore")  # a zero point may wrap around
def _spoil(nodes, constants, random):
    """Make one small change, after which the graph may be invalid."""
    at = random.integers(len(nodes))
    node, place = nodes[at], random.integers(len(nodes[at].input))
    given = constants.get(node.input[place])
    match random.integers(4):
        case 0 if node.op_type != "Div":  # a division by anything would magnify rounding
            node.input[:2] = node.input[:2][::-1]
        case 1:
            kin = next((s.split() for s in _SIBLINGS if node.op_type in s.split()), [node.op_type])
            node.op_type = str(random.choice(kin))
        case 2 if given is not None:
            changes = given * 2, given + 1, given[None], given[..., None], given[(None,) * 5]
            node.input[place] += f"_{at}"
            constants[node.input[place]] = np.asarray(changes[random.integers(len(changes))])
        case 3 if at and given is None and node.op_type != "Div":
            node.input[place] = nodes[random.integers(max(at - 4, 0), at)].output[0]


def drawn_graph(seed):
    """Return a model and its feeds. Two in five are quantised, and have only exact arithmetic."""
    random, nodes, constants, results = np.random.default_rng(seed), [], {}, ["x"]
    is_exact, is_quantized = seed % 5 < 3, seed % 5 < 2

    def values(shape):
        noise = random.standard_normal(shape)
        return (np.round(noise * 1.5) if is_exact else noise * 0.7).astype("float32")

    def add(pattern, x=None, name=None):
        names = {"x": x or results[-1], "r": str(random.choice(results))}
        for line in pattern.split(";"):
            head, operands = line.rsplit("(", 1)
            words = operands.rstrip(")").split(", ")
            for word in words:
                if word not in names:
                    names[word] = f"c{len(constants)}"
                    constants[names[word]] = _constant(word, random, values)
                    if is_quantized and word in ("Filters", "Matrix"):
                        constants[names[word]] = constants[names[word]].astype(np.int8)
                        names[word] = add("y = DequantizeLinear(x, Scale)", names[word])
            node = parse_with(onnx.parser.parse_node, f"{head}({', '.join(map(names.get, words))})")
            names[node.output[0]] = node.output[0] = f"v{len(nodes)}"
            nodes.append(node)
        return names["y"]

    rounds = re.compile(r"Sigmoid|Tanh|Swish|Leaky|Norm|Erf|Pow|Softmax|Div\(c|y = Div")
    for kinds in [_LAYERS, _FOLLOWERS, _FOLLOWERS, _MOVERS + _JUMPS * is_exact] * 2:
        if is_quantized and (kinds is _LAYERS or random.random() < 0.6):
            results.append(add(_ROUND_TRIP))
        if random.random() < 0.6:
            results.append(
                add(random.choice([p for p in kinds if not (is_exact and rounds.search(p))]))
            )
    add(_ROUND_TRIP if is_quantized else "y = Neg(x)")
    for _ in range(random.integers(3)):
        _spoil(nodes, constants, random)
    seen = [node.output[0] for node in nodes if random.random() < 0.06 or node is nodes[-1]]
    feeds = {"x": values((random.integers(1, 3), SIDE, SIDE, SIDE))}
    graph = helper.make_graph(
        nodes,
        "graph",
        [declared("x", feeds["x"].shape if seed % 2 else [None] * 4, "float32")],
        list(map(helper.make_empty_tensor_value_info, seen)),
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9
    ), feeds
