"""How each library runs a layer, from NumPy arrays to NumPy arrays.

A peer is imported only in its own process, and so only inside these functions.
"""

import functools
from importlib.util import find_spec
from typing import Any

import numpy as np

import opreg
from benchmarks.layers import Layer
from benchmarks.runtimes import ONNX_RUNTIME, OPENVINO, OPREG, onnx_runtime_model, openvino_model
from benchmarks.timing import Call, Results
from opreg.testing import reference

TORCH = "PyTorch"

_MODULES = {
    OPREG: ["opreg"],
    TORCH: ["torch"],
    ONNX_RUNTIME: ["onnxruntime", "onnx"],
    OPENVINO: ["openvino", "onnx"],
}


def is_installed(library: str) -> bool:
    return all(map(find_spec, _MODULES[library]))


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


def gradient_kernels(layer: Layer, is_bound: bool) -> str:
    (data, weight, _), grad = layer.operands(), layer.gradient()
    params = layer.params | {"kernel": layer.weight[2:]}
    of_data = opreg.explain(
        "ConvolutionBackwardData", grad, weight, data_shape=data.shape, **params
    )
    of_weight = opreg.explain("ConvolutionBackwardWeight", grad, data, **params)
    return f"{of_data.chosen}, {of_weight.chosen}"


def chosen_kernel(layer: Layer, is_bound: bool) -> str:
    return str(explanation(layer, is_bound).chosen)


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


def torch_adder(layer: Layer) -> Call:
    """Take the L1 distance from each unfolded patch to each filter: PyTorch has no such layer."""
    import torch

    data, weight, bias = map(torch.from_numpy, layer.operands())
    window, shape = (
        (layer.weight[2:], layer.dilate, layer.pad, layer.stride),
        layer.problem.output.shape,
    )

    def call() -> Results:
        patches = torch.nn.functional.unfold(data, *window).transpose(1, 2)
        distances = torch.cdist(patches, weight.flatten(1)[None], p=1)
        return [(bias - distances).transpose(1, 2).reshape(shape).contiguous().numpy()]

    return call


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


def _layer_as_onnx(layer: Layer) -> tuple[bytes, np.ndarray]:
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
    return onnx_model([node], data, {"weight": weight, "bias": bias}), data


def onnx_runtime_layer(layer: Layer) -> Call:
    return onnx_runtime_model(*_layer_as_onnx(layer))


def openvino_layer(layer: Layer) -> Call:
    return openvino_model(*_layer_as_onnx(layer))
