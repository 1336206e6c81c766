"""How each library runs a layer, from NumPy arrays to NumPy arrays.

A peer is imported only in its own process, and so only inside these functions.
"""

import functools
from typing import Any

import numpy as np

import opreg
from benchmarks import runtimes
from benchmarks.layers import Layer
from benchmarks.timing import Call, Results
from opreg.testing import reference

TORCH = "PyTorch"


@functools.cache
def reference_results(layer: Layer) -> Results:
    compute = getattr(reference, layer.operator.lower())
    return [compute(*layer.operands(), **layer.params)]


def reference_gradients(layer: Layer) -> Results:
    (data, weight, _), grad, params = layer.operands(), layer.gradient(), layer.problem.params
    return [
        reference.convolution_backward_data(grad, weight, data_shape=data.shape, **params),
        reference.convolution_backward_weight(grad, data, **params),
        grad.sum((0, *range(2, grad.ndim)), np.float64),
    ]


def chosen_kernel(layer: Layer) -> str:
    return str(explanation(layer, is_bound=True).chosen)


def explanation(layer: Layer, is_bound: bool) -> opreg.Explanation:
    constants = ("weight", "bias") if is_bound else ()
    return opreg.explain(layer.operator, *layer.operands(), constants=constants, **layer.params)


def opreg_bound(layer: Layer, backend: str | None = None) -> Call:
    data, weight, bias = layer.operands()
    bound = opreg.bind(layer.operator, weight=weight, bias=bias, backend=backend, **layer.params)
    return lambda: [bound(data)]


def opreg_invoked(layer: Layer, backend: str | None = None) -> Call:
    operands, params = layer.operands(), layer.params
    return lambda: [opreg.invoke(layer.operator, *operands, backend=backend, **params)]


def opreg_backward(layer: Layer) -> Call:
    arrays, params = (layer.gradient(), *layer.operands()), layer.params
    return lambda: list(opreg.backward(layer.operator, *arrays, **params).values())


def torch_backward(layer: Layer) -> Call:
    import torch

    grad, data, weight, bias = map(torch.from_numpy, (layer.gradient(), *layer.operands()))
    stride, pad, dilate, no_adj = (
        [n] * (data.ndim - 2) for n in (layer.stride, layer.pad, layer.dilate, 0)
    )
    arguments = grad, data, weight, bias.shape, stride, pad, dilate, False, no_adj, layer.groups
    return lambda: [g.numpy() for g in torch.ops.aten.convolution_backward(*arguments, [True] * 3)]


def torch_layer(layer: Layer) -> Call:
    import torch

    data, weight, bias = map(torch.from_numpy, layer.operands())
    if layer.operator == "Deconvolution":
        convolve = getattr(torch, f"conv_transpose{data.ndim - 2}d")
        window = layer.stride, layer.pad, 0, layer.groups, layer.dilate
    else:
        convolve = getattr(torch, f"conv{data.ndim - 2}d")
        window = layer.stride, layer.pad, layer.dilate, layer.groups
    if layer.layout == "channels_first":
        return lambda: [convolve(data, weight, bias, *window).numpy()]
    # PyTorch takes channels-last data as a strided view, and usually returns that layout too.
    data, weight = data.movedim(-1, 1), weight.movedim(-1, 1)
    return lambda: [convolve(data, weight, bias, *window).movedim(1, -1).contiguous().numpy()]


def onnx_model(nodes: list[Any], data: np.ndarray, constants: dict[str, np.ndarray]) -> bytes:
    """Serialise a graph from the input "data" to the last node's output."""
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        nodes,
        "benchmark",
        inputs=[helper.make_tensor_value_info("data", TensorProto.FLOAT, data.shape)],
        outputs=[helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        initializer=[numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    return bytes(model.SerializeToString())


def onnx_layer(runtime: str, layer: Layer) -> Call:
    from onnx import helper

    data, weight, bias = layer.operands()
    rank = data.ndim - 2
    node = helper.make_node(
        {"Convolution": "Conv", "Deconvolution": "ConvTranspose"}[layer.operator],
        ["data", "weight", "bias"],
        ["result"],
        group=layer.groups,
        dilations=[layer.dilate] * rank,
        pads=[layer.pad] * 2 * rank,
        strides=[layer.stride] * rank,
    )
    model = onnx_model([node], data, {"weight": weight, "bias": bias})
    return runtimes.prepare(runtime, model, {"data": data})
