"""Well-known networks as ordinary PyTorch modules, with random weights."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from benchmarks.timing import Call

_TRAINING_BATCH = 4


class _Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class _Skip(nn.Sequential):
    def forward(self, x):
        return torch.cat([x, super().forward(x)], 1)


def _unit(channels, filters, taps=3, stride=1, groups=1, activation=nn.ReLU) -> nn.Module:
    convolution = nn.Conv2d(channels, filters, taps, stride, taps // 2, groups=groups, bias=False)
    # With PyTorch's default, the signal would die away and leave nothing to check.
    gain = "linear" if activation is nn.Identity else "relu"
    nn.init.kaiming_normal_(convolution.weight, nonlinearity=gain)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters), activation(inplace=True))


def _head(features: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, 1000)]


def _resnet18() -> nn.Module:
    layers, channels = [_unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // channels
        body = _unit(channels, filters, 3, stride), _unit(filters, filters, activation=nn.Identity)
        shortcut = _unit(channels, filters, 1, 2, activation=nn.Identity) if stride > 1 else None
        layers += [_Residual(*body, shortcut=shortcut), nn.ReLU(inplace=True)]
        channels = filters
    return nn.Sequential(*layers, *_head(512))


def _mobilenet_v2() -> nn.Module:
    layers = [_unit(3, 32, 3, 2), _unit(32, 32, groups=32), _unit(32, 16, 1)]
    channels = 16
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for filters, blocks, stride in stages:
        for block in range(blocks):
            wide = 6 * channels
            body = (
                _unit(channels, wide, 1, activation=nn.ReLU6),
                _unit(wide, wide, 3, 1 if block else stride, wide, nn.ReLU6),
                _unit(wide, filters, 1, activation=nn.Identity),
            )
            layers.append(_Residual(*body) if block else nn.Sequential(*body))
            channels = filters
    return nn.Sequential(*layers, _unit(320, 1280, 1), *_head(1280))


def _unet() -> nn.Module:
    def level(channels: int, width: int) -> list[nn.Module]:
        layers = [_unit(channels, width), _unit(width, width)]
        if width == 256:
            return layers
        up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        below = _Skip(nn.MaxPool2d(2), *level(width, 2 * width), up)
        return [*layers, below, _unit(2 * width, width), _unit(width, width)]

    return nn.Sequential(*level(3, 32), nn.Conv2d(32, 2, 1))


def _vocoder() -> nn.Module:
    layers = [nn.Conv1d(80, 256, 7, padding=3)]
    for width, stride in (128, 8), (64, 8), (32, 4):
        layers.append(nn.ConvTranspose1d(2 * width, width, 2 * stride, stride, stride // 2))
        for taps, dilate in (3, 1), (7, 3), (11, 5):
            convolution = nn.Conv1d(width, width, taps, padding="same", dilation=dilate)
            layers.append(_Residual(nn.LeakyReLU(0.1), convolution))
    return nn.Sequential(*layers, nn.Conv1d(32, 1, 7, padding=3), nn.Tanh())


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024))


def _encoder_layer() -> nn.Module:
    return nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)


class TorchNetwork(NamedTuple):
    name: str
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]  # of one sample
    dtype: torch.dtype = torch.float32

    def prepare(self, is_training: bool, on_opreg: bool, is_channels_last: bool) -> Call:
        """Return a call that runs the network, and gives its output."""
        if on_opreg:
            import opreg.interop.torch

            opreg.interop.torch.enable()
        torch.manual_seed(0)
        model = self.build().eval()  # the statistics of so small a batch would magnify rounding
        data = torch.randn(_TRAINING_BATCH if is_training else 1, *self.shape)
        model, data = model.to(self.dtype), data.to(self.dtype)
        if is_channels_last:
            model, data = (each.to(memory_format=torch.channels_last) for each in (model, data))

        def run():
            with torch.inference_mode(not is_training):
                output = model(data)
            if is_training:
                model.zero_grad()
                output.square().mean().backward()
            return [output.detach().float().numpy()]

        return run


NETWORKS = (
    TorchNetwork("ResNet-18", _resnet18, (3, 224, 224)),
    TorchNetwork("MobileNetV2", _mobilenet_v2, (3, 224, 224)),
    TorchNetwork("U-Net", _unet, (3, 192, 192)),
    TorchNetwork("vocoder", _vocoder, (80, 64)),
)
LINEAR_NETWORKS = (
    TorchNetwork("MLP, 4 rows", _mlp, (4, 1024)),
    TorchNetwork("MLP, 128 rows", _mlp, (128, 1024)),
    TorchNetwork("transformer layer", _encoder_layer, (64, 256)),
    TorchNetwork("the same in bfloat16", _encoder_layer, (64, 256), torch.bfloat16),
)
