"""What ten times the batch, or ten times the area, costs."""

from functools import partial

from benchmarks import contenders
from benchmarks.arena import Arena, Entry
from benchmarks.layers import Layer
from benchmarks.page import milliseconds, table
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report

_LAYERS = (
    Layer("3x3, 64 channels on 56x56", (1, 64, 56, 56), (64, 64, 3, 3), pad=1),
    Layer("1x1, 64 to 256 channels on 56x56", (1, 64, 56, 56), (256, 64, 1, 1)),
    Layer("Stem 7x7/2 on 224x224", (1, 3, 224, 224), (64, 3, 7, 7), stride=2, pad=3),
    Layer("Depthwise 3x3, 144 on 56x56", (1, 144, 56, 56), (144, 1, 3, 3), pad=1, groups=144),
    Layer("Image filter 9x9 on 512x512", (1, 1, 512, 512), (1, 1, 9, 9), pad=4),
)


def _entry(layer: Layer) -> Entry:
    expected = contenders.opreg_invoked(layer, "numpy")()
    return Entry(OPREG, partial(contenders.opreg_bound, layer), expected)


def scaling(options: Options) -> Report:
    rows = []
    with Arena(1, options.rounds) as arena:
        for layer in options.each(_LAYERS):
            batch, channels, height, width = layer.data
            shapes = {
                "as it is": layer.data,
                "by batch": (10 * batch, channels, height, width),
                "by area": (batch, channels, 5 * height // 2, 4 * width),
            }
            entries = {name: _entry(layer._replace(data=shape)) for name, shape in shapes.items()}
            base, *larger = arena.race(layer.name, entries).values()
            rows.append([layer.name, milliseconds(base), *(f"{s / base:.1f}" for s in larger)])
    return Report(table(["layer", "ms", "10 times the batch", "10 times the area"], rows))
