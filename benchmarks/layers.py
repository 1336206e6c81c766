"""The layers that are timed, taken from well-known networks."""

from typing import Any, NamedTuple

import numpy as np

import opreg
from opreg.convolution import Geometry

Shape = tuple[int, ...]


class Layer(NamedTuple):
    """One call, with a bias. The shapes are written channels-first whatever the layout."""

    name: str
    data: Shape
    weight: Shape
    stride: int = 1
    pad: int = 0
    dilate: int = 1
    groups: int = 1
    operator: str = "Convolution"
    layout: str = "channels_first"
    dtype: str = "float32"

    @property
    def params(self) -> dict[str, Any]:
        window = {"stride": self.stride, "pad": self.pad, "dilate": self.dilate}
        return window | {"num_group": self.groups, "layout": self.layout}

    @property
    def problem(self) -> opreg.Problem:
        shapes = map(self._in_layout, (self.data, self.weight))
        return opreg.infer(self.operator, *shapes, **self.params)

    @property
    def flops(self) -> int:
        """The multiplications and additions of the direct sum, padding included."""
        return 2 * Geometry.of(self.problem).products

    def operands(self) -> list[np.ndarray]:
        """Return the data, the weight and the bias, which are the same in every process."""
        rng = np.random.default_rng(0)
        shapes = *map(self._in_layout, (self.data, self.weight)), self.problem.params.num_filter
        return [rng.random(shape, np.dtype(self.dtype)) - 0.5 for shape in shapes]

    def gradient(self) -> np.ndarray:
        """Return a gradient of the output, for the backward pass."""
        return (
            np.random.default_rng(1).random(self.problem.output.shape, np.dtype(self.dtype)) - 0.5
        )

    def _in_layout(self, shape: Shape) -> Shape:
        return (shape[0], *shape[2:], shape[1]) if self.layout == "channels_last" else shape


CONVOLUTIONS = (
    Layer("ResNet stem 7x7/2", (1, 3, 224, 224), (64, 3, 7, 7), stride=2, pad=3),
    Layer("ResNet 3x3 on 56", (1, 64, 56, 56), (64, 64, 3, 3), pad=1),
    Layer("ResNet 3x3 on 28, batch 8", (8, 128, 28, 28), (128, 128, 3, 3), pad=1),
    Layer("ResNet 3x3 on 14", (1, 256, 14, 14), (256, 256, 3, 3), pad=1),
    Layer("ResNet 3x3 on 7", (1, 512, 7, 7), (512, 512, 3, 3), pad=1),
    Layer("ResNet 3x3/2", (1, 128, 56, 56), (128, 128, 3, 3), stride=2, pad=1),
    Layer("ResNet 1x1 on 56", (1, 64, 56, 56), (256, 64, 1, 1)),
    Layer("ResNet 1x1 on 14", (1, 1024, 14, 14), (256, 1024, 1, 1)),
    Layer("ResNeXt 32 groups", (1, 256, 28, 28), (256, 8, 3, 3), pad=1, groups=32),
    Layer("MobileNet depthwise 3x3", (1, 144, 56, 56), (144, 1, 3, 3), pad=1, groups=144),
    Layer("MobileNet depthwise 3x3/2", (1, 96, 112, 112), (96, 1, 3, 3), 2, pad=1, groups=96),
    Layer("EfficientNet depthwise 5x5", (1, 672, 14, 14), (672, 1, 5, 5), pad=2, groups=672),
    Layer("ConvNeXt depthwise 7x7", (1, 192, 28, 28), (192, 1, 7, 7), pad=3, groups=192),
    Layer("DeepLab dilated by 6", (1, 256, 33, 33), (256, 256, 3, 3), pad=6, dilate=6),
    Layer("U-Net 3x3 on 256", (1, 32, 256, 256), (32, 32, 3, 3), pad=1),
    Layer("Whisper 1-D", (1, 80, 3000), (384, 80, 3), pad=1),
    Layer("U-Net 3-D", (1, 16, 32, 32, 32), (32, 16, 3, 3, 3), pad=1),
    Layer("Image filter 9x9", (1, 1, 512, 512), (1, 1, 9, 9), pad=4),
    Layer("LeNet 5x5", (1, 6, 14, 14), (16, 6, 5, 5)),
)

DECONVOLUTIONS = tuple(
    layer._replace(operator="Deconvolution")
    for layer in (
        Layer("DCGAN 4x4/2", (8, 256, 8, 8), (256, 128, 4, 4), stride=2, pad=1),
        Layer("DCGAN to RGB", (8, 64, 32, 32), (64, 3, 4, 4), stride=2, pad=1),
        Layer("U-Net up 2x2/2", (1, 128, 64, 64), (128, 64, 2, 2), stride=2),
        Layer("Vocoder 1-D 16/8", (1, 256, 200), (256, 128, 16), stride=8, pad=4),
    )
)
