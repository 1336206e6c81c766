"""The demo's ResNet-18, which calls bound operators one by one, with random weights."""

from functools import partial
from typing import Any

import numpy as np

import opreg
from benchmarks import contenders, networks, runtimes
from benchmarks.arena import Arena, Entry
from benchmarks.contenders import TORCH
from benchmarks.page import milliseconds, table
from benchmarks.runtimes import ONNX_RUNTIME, OPENVINO, OPREG
from benchmarks.sections import Options, Report
from benchmarks.timing import Call
from examples import resnet


def _image() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)


def _opreg() -> Call:
    network, image = resnet.ResNet18(resnet.random_weights()), _image()
    return lambda: [network(image)]


def _torch(memory_format: str) -> Call:
    import torch
    from torch.nn import functional

    weights = {name: torch.from_numpy(array) for name, array in resnet.random_weights().items()}
    layout, image = getattr(torch, memory_format), torch.from_numpy(_image())

    def layer(spec: resnet.LayerSpec) -> Any:
        gain, shift, mean, variance = (weights[f"{spec.norm}.{part}"] for part in resnet.NORM_PARTS)
        norm = mean, variance, resnet.BATCH_NORM_EPSILON, gain, shift
        weight, bias = torch.nn.utils.fuse_conv_bn_weights(
            weights[f"{spec.name}.weight"], None, *norm
        )
        weight, pad = weight.contiguous(memory_format=layout), weight.shape[-1] // 2
        return partial(torch.conv2d, weight=weight, bias=bias, stride=spec.stride, padding=pad)

    stem, blocks = layer(resnet.STEM), [list(map(layer, block)) for block in resnet.block_specs()]

    @torch.inference_mode()
    def classify() -> list[np.ndarray]:
        x = functional.max_pool2d(stem(image.contiguous(memory_format=layout)).relu_(), 3, 2, 1)
        for first, second, *shortcut in blocks:
            x = second(first(x).relu_()).add_(shortcut[0](x) if shortcut else x).relu_()
        return [functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()]

    return classify


def _onnx_runtime() -> Call:
    return runtimes.onnx_runtime_model(networks.resnet18(), _image())


def _openvino() -> Call:
    return runtimes.openvino_model(networks.resnet18(), _image())


_RUNNERS = {
    OPREG: (OPREG, _opreg),
    TORCH: (TORCH, partial(_torch, "contiguous_format")),
    f"{TORCH}, channels-last": (TORCH, partial(_torch, "channels_last")),
    ONNX_RUNTIME: (ONNX_RUNTIME, _onnx_runtime),
    OPENVINO: (OPENVINO, _openvino),
}


def whole_network(options: Options) -> Report:
    with opreg.config(backend="numpy"):
        expected = _opreg()()
    entries = {
        name: Entry(library, prepare, expected)
        for name, (library, prepare) in _RUNNERS.items()
        if contenders.is_installed(library)
    }
    rows = [[name] for name in entries]
    for threads in options.track((1, 2)):
        # Only one or two calls this long fit in a turn, so run more turns than usual.
        with Arena(threads, 3 * options.rounds) as arena:
            seconds = arena.race("ResNet-18", entries)
        for row, taken in zip(rows, seconds.values(), strict=True):
            row += [milliseconds(taken), f"{taken / seconds[OPREG]:.2f}"]
    return Report(table(["library", "one thread, ms", "ratio", "two threads, ms", "ratio"], rows))
