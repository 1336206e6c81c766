"""Runs a complex convolution on a real kernel, with the real and imaginary parts as channels.

Each complex weight becomes a block, as `common.real_parts` describes. Channels-last data already
lies in that order, and is not copied. Real data needs only the block's first column, and under a
real weight the two parts are just two images. So one real operand halves the work. The product
commutes, so where the data is the smaller of the two, it becomes the blocks instead.
"""

import functools
import math
from typing import Any

import numpy as np

from opreg import Op, Problem, Rewrite
from opreg._operators.common.dtypes import real_dtype
from opreg._operators.common.real_parts import combine, join, split, write_blocks
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.piece_size import batched_elements
from opreg._operators.convolution.rewrites.pieces import in_pieces_or_whole
from opreg._operators.convolution.roles import ROLES, resized, role_of
from opreg._operators.convolution.via.switch import BareSums, Operand, Switch, bare
from opreg.extend import Adapter, Array

# How many parts each channel of the image and of the result has: 1 if it is real, and otherwise 2.
_Parts = tuple[int, int]
_LONG_ROW, _DOTS_FOR_A_SPLIT = 1024, 4


def _is_planar(problem: Problem) -> bool:
    """One channel lies alike in both layouts. Planes repay their copy, except in a Convolution."""
    g = Geometry.of(problem)
    is_single = g.groups * g.channels * g.filters == 1
    return not g.channels_last or (is_single and problem.operator != "Convolution")


def _after_channels(problem: Problem) -> int:
    """Return the axis on which the parts of each channel go."""
    if problem.params.layout != "channels_last":
        return 2
    return 1 if _is_planar(problem) else len(problem.output.shape)


def _blocks(real: Array, shape: tuple[int, ...], parts: _Parts, axis: int) -> Array:
    """View the blocks of a complex array of `shape` as (result's part, image's part, *shape)."""
    spread = (shape[0], parts[1], *shape[1:axis], parts[0], *shape[axis:])
    return np.moveaxis(real.reshape(spread), (1, axis + 1), (0, 1))


def in_reals(problem: Problem, batch: int = 1, channels: int = 1, filters: int = 1) -> Problem:
    """Restate a problem in real numbers, with so many times these sizes."""
    g = Geometry.of(problem)
    g = g._replace(channels_last=not _is_planar(problem))
    g = g._replace(
        batch=g.batch * batch, channels=g.channels * channels, filters=g.filters * filters
    )
    return resized(problem, g, real_dtype(problem.output.dtype))


class _AsChannels(Adapter):
    def __init__(self, parts: _Parts, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._parts, self._axis = parts, _after_channels(outer)
        self._output = ROLES[outer.operator].output

    def convert(self, name: str, array: Array) -> Array:
        role, spec = role_of(self.outer, name), self.inner.inputs[name]
        if role != "weight":
            is_real = spec.shape == array.shape
            return array.real if is_real else split(array, self._axis if role else 1, spec.dtype)
        weight = np.empty(spec.shape, spec.dtype)
        blocks = _blocks(weight, array.shape, self._parts, self._axis)
        write_blocks(array, blocks if self._output == "result" else blocks.swapaxes(0, 1))
        return weight

    def inner_view(self, out: Array) -> Array | None:
        is_in_order = self._axis == out.ndim and self._output != "weight"
        return out.view(self.inner.output.dtype) if is_in_order else None

    def restore(self, result: Array, out: Array) -> None:
        if self._output == "weight":
            combine(_blocks(result, out.shape, self._parts, self._axis), out)
        else:
            join(result, self._axis, out)


@functools.cache
def _as_channels(parts: _Parts) -> Rewrite:
    restate = functools.partial(in_reals, channels=parts[0], filters=parts[1])
    rewrite = Rewrite(f"parts as channels {parts}", restate, functools.partial(_AsChannels, parts))
    return in_pieces_or_whole(rewrite, batched_elements)[0]


class _AsImages(BareSums):
    def convert(self, name: str, array: Array) -> Array:
        return array.real if name == "weight" else split(array, 1, self.inner.output.dtype)

    def restore(self, result: Array, out: Array) -> None:
        join(result, 1, out)


class _DataAsBlocks(_AsImages):
    def convert(self, name: str, array: Array) -> Any:
        spec, axis = self.inner.inputs[name], _after_channels(self.outer)
        if name == "weight":
            return split(array, axis, spec.dtype)
        data = np.empty(spec.shape, spec.dtype)
        write_blocks(array, _blocks(data, array.shape, (2, 2), axis))
        return data


_DATA_AS_BLOCKS, _ = in_pieces_or_whole(
    Rewrite("data as blocks", lambda problem: in_reals(bare(problem), 2, 2), _DataAsBlocks),
    lambda problem, geometry: 4 * batched_elements(problem, geometry),
)
_AS_IMAGES, _ = in_pieces_or_whole(
    Rewrite("parts as images", lambda problem: in_reals(bare(problem), 2), _AsImages),
    batched_elements,
)


def _repays_blocks(problem: Problem) -> bool:
    """Say whether making the weight's blocks costs less than NumPy's kernel would lose."""
    g = Geometry.of(problem)
    is_too_small_for_blas = min(g.channels, g.filters) <= 1 or g.channels * g.filters <= 64
    if "weight" in problem.constants or is_too_small_for_blas:
        return True
    # In nanoseconds for each element of the weight: the blocks take about 8, and NumPy loses 1 for
    # each element of its im2col matrix, and a little on each product.
    return g.batch * math.prod(g.result) * (1 / g.filters + 0.02) > 8


def _has_smaller_data(problem: Problem) -> bool:
    """Say whether the data is the smaller factor, and the weight's parts lie as channels do."""
    g = Geometry.of(problem)
    return (
        problem.operator == "Convolution"
        and (g.channels_last or set(g.kernel) == {1})
        and g.batch * math.prod(g.image) < g.filters * math.prod(g.kernel)
    )


def _is_a_few_dots(problem: Problem) -> bool:
    """Say whether a weight's gradient is done, as dot products of rows, before they are split."""
    g = Geometry.of(problem)
    has_long_rows = _is_planar(problem) and g.stride[-1] == 1 and g.result[-1] >= _LONG_ROW
    dots = g.channels * g.filters * math.prod(g.kernel)
    is_few = g.filters <= 2 and dots <= _DOTS_FOR_A_SPLIT * (g.channels + g.filters)
    return ROLES[problem.operator].output == "weight" and has_long_rows and is_few


def is_worth_it(problem: Problem) -> bool:
    if _is_a_few_dots(problem):
        return False
    g = Geometry.of(problem)
    is_product = math.prod((*g.kernel, *g.stride, g.groups)) == 1 and g.image == g.result
    if is_product and "weight" not in problem.constants and g.channels_last:
        return False  # BLAS multiplies the arrays as they lie
    return _repays_blocks(problem) or _has_smaller_data(problem)


class RealParts(Switch):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._keeps_weight = "weight" not in problem.constants and _has_smaller_data(problem)

    def choose(self, operands: dict[str, Operand]) -> Rewrite:
        roles = ROLES[self.problem.operator].inputs
        real = {roles[name] for name in self.factors if operands[name].array.dtype.kind != "c"}
        if real == {"weight"}:
            return _AS_IMAGES
        if self._keeps_weight and not real:
            return _DATA_AS_BLOCKS
        return _as_channels((1 if "image" in real else 2, 1 if "result" in real else 2))
