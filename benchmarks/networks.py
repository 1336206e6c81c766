"""Whole networks as ONNX models with random weights, spelt as an exporter would spell them.

Each takes one float32 input, "data". Batch norms are left in, for the runtimes to fold.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks import contenders
from benchmarks.runtimes import Feeds
from examples import resnet


class _Graph:
    """Collects nodes and weights. A value is the name of a tensor."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._shape, self._rank = shape, len(shape) - 2
        self._nodes: list[Any] = []
        self._weights: dict[str, np.ndarray] = {}
        self._rng = np.random.default_rng(0)

    def node(self, kind: str, *inputs: str | np.ndarray | float, **attributes: Any) -> str:
        from onnx import helper

        output = f"{kind}{len(self._nodes)}"
        names = [each if isinstance(each, str) else self._stored(each) for each in inputs]
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _stored(self, value: np.ndarray | float) -> str:
        name = f"weight{len(self._weights)}"
        self._weights[name] = np.asarray(value, getattr(value, "dtype", np.float32))
        return name

    def normal(self, shape: int | Sequence[int], fan_in: float = 100) -> np.ndarray:
        return self._rng.standard_normal(shape, np.float32) / math.sqrt(fan_in)

    def gains(self, count: int) -> np.ndarray:
        return self._rng.uniform(0.75, 1.25, count).astype(np.float32)

    def conv(
        self,
        x: str,
        channels: int,
        filters: int,
        size: int = 1,
        stride: int = 1,
        groups: int = 1,
        dilate: int = 1,
    ) -> str:
        shape = (filters, channels // groups, *[size] * self._rank)
        pad = 0 if size == stride else size // 2 * dilate
        return self.node(
            "Conv",
            *(x, self.normal(shape, math.prod(shape[1:])), self.normal(filters)),
            group=groups,
            strides=[stride] * self._rank,
            dilations=[dilate] * self._rank,
            pads=[pad] * 2 * self._rank,
        )

    def normed_conv(self, x: str, channels: int, filters: int, *window: int) -> str:
        x = self.conv(x, channels, filters, *window)
        statistics = self.normal(filters), self.gains(filters)
        return self.node(
            "BatchNormalization", x, self.gains(filters), self.normal(filters), *statistics
        )

    def upsample(self, x: str, channels: int, filters: int, size: int, stride: int) -> str:
        shape = (channels, filters, *[size] * self._rank)
        weight = self.normal(shape, channels * (size / stride) ** self._rank)
        strides, pads = [stride] * self._rank, [(size - stride) // 2] * 2 * self._rank
        return self.node(
            "ConvTranspose", x, weight, self.normal(filters), strides=strides, pads=pads
        )

    def linear(self, x: str, features: int, hidden: int) -> str:
        product = self.node("MatMul", x, self.normal((features, hidden), features))
        return self.node("Add", product, self.normal(hidden))

    def classify(self, x: str, channels: int) -> bytes:
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        self.node("Gemm", x, self.normal((1000, channels), channels), self.normal(1000), transB=1)
        return self.model()

    def model(self) -> bytes:
        return contenders.onnx_model(self._nodes, np.empty(self._shape), self._weights)


_IMAGE, _SLICE, _SPECTROGRAM = (1, 3, 224, 224), (1, 1, 256, 256), (1, 80, 64)
_STEM_POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}


def _resnet18() -> bytes:
    """Build the demo's network, with the demo's own random weights."""
    return resnet.as_onnx(resnet.random_weights())


def _resnet50() -> bytes:
    g, channels = _Graph(_IMAGE), 64
    x = g.node("MaxPool", g.node("Relu", g.normed_conv("data", 3, 64, 7, 2)), **_STEM_POOL)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = g.node("Relu", g.normed_conv(x, channels, width))
            y = g.node("Relu", g.normed_conv(y, width, width, 3, stride))
            y = g.normed_conv(y, width, 4 * width)
            if block == 0:
                x = g.normed_conv(x, channels, 4 * width, 1, stride)
            x, channels = g.node("Relu", g.node("Add", y, x)), 4 * width
    return g.classify(x, channels)


def _inverted_residuals(
    g: _Graph, stages: Sequence[tuple[int, ...]], activate: Callable[[str], str], excite: bool
) -> bytes:
    """Build a MobileNet. A stage is (expansion, filters, blocks, stride, kernel size)."""
    x, channels = activate(g.normed_conv("data", 3, 32, 3, 2)), 32
    for expansion, filters, blocks, first_stride, size in stages:
        for stride in (first_stride, *[1] * (blocks - 1)):
            wide = channels * expansion
            y = activate(g.normed_conv(x, channels, wide)) if expansion > 1 else x
            y = activate(g.normed_conv(y, wide, wide, size, stride, wide))
            if excite:
                gate = activate(g.conv(g.node("GlobalAveragePool", y), wide, channels // 4))
                y = g.node("Mul", y, g.node("Sigmoid", g.conv(gate, channels // 4, wide)))
            y = g.normed_conv(y, wide, filters)
            x = g.node("Add", x, y) if stride == 1 and channels == filters else y
            channels = filters
    return g.classify(activate(g.normed_conv(x, channels, 1280)), 1280)


def _mobilenet_v2() -> bytes:
    g = _Graph(_IMAGE)
    stages = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3)]
    stages += [(6, 96, 3, 1, 3), (6, 160, 3, 2, 3), (6, 320, 1, 1, 3)]
    return _inverted_residuals(g, stages, lambda x: g.node("Clip", x, 0, 6), excite=False)


def _efficientnet_b0() -> bytes:
    g = _Graph(_IMAGE)
    stages = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)]
    stages += [(6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)]
    return _inverted_residuals(
        g, stages, lambda x: g.node("Mul", x, g.node("Sigmoid", x)), excite=True
    )


def _convnext_atto() -> bytes:
    g, channels = _Graph(_IMAGE), 40

    def normed_last(x: str, width: int) -> str:
        x = g.node("Transpose", x, perm=[0, 2, 3, 1])
        return g.node("LayerNormalization", x, g.gains(width), g.normal(width))

    def turned_back(x: str) -> str:
        return g.node("Transpose", x, perm=[0, 3, 1, 2])

    x = turned_back(normed_last(g.conv("data", 3, channels, 4, 4), channels))
    for width, blocks in ((40, 2), (80, 2), (160, 6), (320, 2)):
        if width != channels:
            x, channels = (
                g.conv(turned_back(normed_last(x, channels)), channels, width, 2, 2),
                width,
            )
        for _ in range(blocks):
            y = normed_last(g.conv(x, width, width, 7, groups=width), width)
            y = g.linear(y, width, 4 * width)
            gate = g.node("Add", g.node("Erf", g.node("Div", y, math.sqrt(2))), 1)
            y = g.linear(g.node("Mul", g.node("Mul", y, gate), 0.5), 4 * width, width)
            x = g.node("Add", x, turned_back(g.node("Mul", y, g.gains(width))))
    return g.classify(x, channels)


def _unet() -> bytes:
    g, x, channels, skips = _Graph(_SLICE), "data", 1, []

    def twice(x: str, channels: int, width: int) -> str:
        x = g.node("Relu", g.normed_conv(x, channels, width, 3))
        return g.node("Relu", g.normed_conv(x, width, width, 3))

    for width in (16, 32, 64, 128):
        skips.append((twice(x, channels, width), width))
        x, channels = g.node("MaxPool", skips[-1][0], kernel_shape=[2, 2], strides=[2, 2]), width
    x = twice(x, channels, 2 * channels)
    for skip, width in reversed(skips):
        joined = g.node("Concat", skip, g.upsample(x, 2 * width, width, 2, 2), axis=1)
        x = twice(joined, 2 * width, width)
    g.node("Softmax", g.conv(x, 16, 4), axis=1)
    return g.model()


def _vocoder() -> bytes:
    """Build a generator in the form of HiFi-GAN, which makes 256 samples of each frame."""
    g, channels = _Graph(_SPECTROGRAM), 128

    def leaky(x: str) -> str:
        return g.node("LeakyRelu", x, alpha=0.1)

    x = g.conv("data", 80, channels, 7)
    for stride in (8, 8, 4):
        x = g.upsample(leaky(x), channels, channels // 2, 2 * stride, stride)
        channels, branches = channels // 2, []
        for size, dilations in ((3, (1, 2)), (5, (2, 6)), (7, (3, 12))):
            y = x
            for dilate in dilations:
                y = g.node("Add", y, g.conv(leaky(y), channels, channels, size, dilate=dilate))
            branches.append(y)
        x = g.node("Div", g.node("Add", g.node("Add", *branches[:2]), branches[2]), 3)
    g.node("Tanh", g.conv(leaky(x), channels, 1, 7))
    return g.model()


class Network(NamedTuple):
    name: str
    shape: tuple[int, ...]
    build: Callable[[], bytes]

    def feeds(self) -> Feeds:
        return {"data": np.random.default_rng(0).standard_normal(self.shape, np.float32)}


RESNET_50 = Network("ResNet-50", _IMAGE, _resnet50)
MOBILENET_V2 = Network("MobileNetV2", _IMAGE, _mobilenet_v2)
UNET = Network("U-Net", _SLICE, _unet)
NETWORKS = (
    Network("ResNet-18", _IMAGE, _resnet18),
    RESNET_50,
    MOBILENET_V2,
    Network("EfficientNet-B0", _IMAGE, _efficientnet_b0),
    Network("ConvNeXt-Atto", _IMAGE, _convnext_atto),
    UNET,
    Network("Vocoder", _SPECTROGRAM, _vocoder),
)
