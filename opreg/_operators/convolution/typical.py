"""Rounds a layer's sizes to those by which its kernel is chosen, so that near sizes share a choice.

The best kernel for a small image changes with every pixel, so small classes are the finest.
"""

import operator
from collections.abc import Sequence

import opreg
from opreg import Problem, TensorSpec
from opreg._operators.common.windows import laid_out
from opreg._operators.convolution.geometry import Geometry
from opreg.sizes import fixed, largest, size_class, smallest

_EXACT_SIDE, _EXACT_LENGTH = 16, 4
_SHORTEST_LONG_SIDE = 56  # along which the last tile's waste no longer counts


def _image(sizes: list[int]) -> list[int]:
    """An image counts as a square of its area, unless it is a narrow strip."""
    if len(sizes) == 1:
        return [size_class(sizes[0], _EXACT_LENGTH)]
    *outer, height, width = sizes
    low, high = smallest(height, width), largest(height, width)
    if largest(2 * low - high + 1, low - _EXACT_SIDE) > 0 and low > 1:
        rounded = [size_class(height * width, _EXACT_SIDE, axes=2)] * 2
    else:
        long = size_class(largest(high, _SHORTEST_LONG_SIDE * (low > 1)), _EXACT_LENGTH)
        rounded = [size_class(low, _EXACT_LENGTH), long][:: 1 if height <= width else -1]
    return [*(size_class(size, _EXACT_LENGTH) for size in outer), *rounded]


def _typical_image(g: Geometry, pads: Sequence[tuple[int, int]], is_transposed: bool) -> list[int]:
    # Where the kernel outgrows the image, or has holes to skip, every pixel counts.
    if max(g.data_dilate) > 1 or any(map(operator.lt, g.image, g.span)):
        return [*map(int, g.result if is_transposed else g.image)]
    # A dilated layer is as many plain ones on interleaved images, whose size is what counts.
    lines = zip(g.dilate, g.kernel, g.result, strict=True)
    gaps = [gap if taps > 1 and (gap == 1 or size >= gap) else 1 for gap, taps, size in lines]
    plain = _image([-(-size // gap) for size, gap in zip(g.result, gaps, strict=True)])
    sizes = [*map(operator.mul, plain, gaps)]
    if is_transposed:
        return sizes
    axes = zip(sizes, g.stride, g.span, pads, strict=True)
    return [max(size * step - 1 + span - sum(pad), span) for size, step, span, pad in axes]


def typical_layer(problem: Problem) -> Problem:
    g = Geometry.of(problem)
    if not g.products:
        return fixed(problem)
    pads = tuple((int(before), int(after)) for before, after in problem.params.pad)
    sizes = _typical_image(g, pads, problem.operator == "Deconvolution")
    batch = size_class(g.batch, _EXACT_LENGTH)
    channels = problem.inputs["data"].shape[-1 if g.channels_last else 1]
    inputs = {**problem.inputs}
    shapes = {"data": laid_out(g.channels_last, batch, int(channels), sizes), "residual": None}
    try:
        inputs |= {n: TensorSpec(shapes[n], s.dtype) for n, s in inputs.items() if n in shapes}
        return opreg.restate(problem, inputs=inputs, params={"pad": pads})
    except opreg.ShapeError:  # it has more elements than an array may, or its pads crop it all
        return fixed(problem)
