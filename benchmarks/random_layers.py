"""Draws layers like those of real networks and filters, to judge the choice of a kernel."""

import math
import random
from collections.abc import Callable

from benchmarks.layers import Layer, Shape

# Smaller layers time only the call's overhead, and larger ones would make the run long.
_FLOPS = range(500_000, 1_500_000_000)
_MAX_ELEMENTS = 4_000_000

_WIDTHS = (8, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024)


def log_uniform(rng: random.Random, low: int, high: int) -> int:
    return round(low * (high / low) ** rng.random())


def _image(rng: random.Random, low: int = 6, high: int = 160) -> Shape:
    height = log_uniform(rng, low, high)
    return height, rng.choice([height, height, round(height * rng.uniform(1, 1.8))])


def _widths(rng: random.Random) -> tuple[int, int]:
    channels = rng.choice(_WIDTHS)
    near = [width for width in _WIDTHS if channels <= 4 * width <= 16 * channels]
    return channels, rng.choice([channels, rng.choice(near)])


def _layer(
    rng: random.Random,
    image: Shape,
    widths: tuple[int, int],
    taps: int,
    *,
    groups: int = 1,
    dilate: int = 1,
) -> Layer:
    channels, filters = widths
    data = (rng.choice([1, 1, 1, 2, 4, 8]), channels, *image)
    weight = (filters, channels // groups, *[taps] * len(image))
    stride = rng.choice([1, 1, 1, 2]) if dilate == 1 else 1
    span = dilate * (taps - 1) + 1
    is_padded = span > min(image) or rng.random() < 0.85
    return Layer("", data, weight, stride, span // 2 * is_padded, dilate, groups)


def _dense(rng: random.Random) -> Layer:
    return _layer(rng, _image(rng), _widths(rng), rng.choice([3, 3, 3, 3, 5]))


def _pointwise(rng: random.Random) -> Layer:
    return _layer(rng, _image(rng), _widths(rng), 1)


def _stem(rng: random.Random) -> Layer:
    widths = rng.choice([1, 3, 3, 4]), rng.choice([16, 32, 64])
    clip = log_uniform(rng, 4, 16), *_image(rng, 28, 112)
    return _layer(rng, rng.choice([_image(rng, 28, 320), clip]), widths, rng.choice([3, 5, 7]))


def _dilated(rng: random.Random) -> Layer:
    return _layer(rng, _image(rng, 16, 96), _widths(rng), 3, dilate=rng.choice([2, 3, 4, 6, 12]))


def _grouped(rng: random.Random) -> Layer:
    groups = rng.choice([2, 4, 8, 16, 32])
    width = groups * rng.choice([2, 4, 8, 16, 32])
    return _layer(rng, _image(rng), (width, width), 3, groups=groups)


def _depthwise(rng: random.Random) -> Layer:
    channels, taps = rng.choice(_WIDTHS), rng.choice([3, 3, 3, 5, 5, 7, 7, 13, 31])
    widths = channels, channels * rng.choice([1, 1, 1, 1, 2])
    return _layer(rng, _image(rng), widths, taps, groups=channels)


def _sequence(rng: random.Random) -> Layer:
    length, dilate = log_uniform(rng, 100, 16_000), rng.choice([1, 1, 1, 2, 8])
    return _layer(rng, (length,), _widths(rng), rng.choice([3, 3, 5, 7, 11]), dilate=dilate)


def _volume(rng: random.Random) -> Layer:
    return _layer(rng, (log_uniform(rng, 4, 32), *_image(rng, 6, 48)), _widths(rng), 3)


def _image_filter(rng: random.Random) -> Layer:
    return _layer(rng, _image(rng, 128, 1024), (1, 1), log_uniform(rng, 3, 41) | 1)


def _signal_filter(rng: random.Random) -> Layer:
    return _layer(rng, (log_uniform(rng, 10_000, 1_000_000),), (1, 1), log_uniform(rng, 8, 2048))


# Each family of layers, and how often it is drawn.
_FAMILIES: dict[Callable[[random.Random], Layer], int] = {
    _dense: 6,
    _pointwise: 3,
    _depthwise: 3,
    _sequence: 2,
    _stem: 2,
    _dilated: 1,
    _grouped: 1,
    _volume: 1,
    _image_filter: 1,
    _signal_filter: 1,
}


def _is_moderate(layer: Layer) -> bool:
    problem = layer.problem
    sizes = (math.prod(spec.shape) for spec in (*problem.inputs.values(), problem.output))
    return layer.flops in _FLOPS and max(sizes) <= _MAX_ELEMENTS


def random_layers(count: int, seed: int = 0) -> list[Layer]:
    """Draw layers of both layouts, each named after its family.

    The draws are seeded, so asking for more layers gives the same first ones.
    """
    rng, layers = random.Random(seed), []
    for _ in range(count):
        [family] = rng.choices(list(_FAMILIES), list(_FAMILIES.values()))
        while not _is_moderate(layer := family(rng)):
            pass
        name = family.__name__.strip("_").replace("_", " ")
        layout = rng.choice(["channels_first", "channels_last"])
        layers.append(layer._replace(name=name, layout=layout))
    return layers
