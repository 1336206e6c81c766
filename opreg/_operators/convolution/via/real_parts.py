"""Runs a complex convolution on a real kernel, with the real and imaginary parts as channels.

(a + bi)(c + di) is the matrix [[c, -d], [d, c]] times the vector [a, b], so each complex weight
becomes such a block. Channels-last data already lies in that order, and is not copied. Real data
needs only the block's first column, and under a real weight the two parts are just two images. So
one real operand halves the work. The product commutes, so where the data is the smaller of the two,
it becomes the blocks instead.
"""

import functools
import math
from typing import Any

import numpy as np

from opreg import Op, Problem, Rewrite
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.piece_size import batched_elements
from opreg._operators.convolution.rewrites.pieces import in_pieces_or_whole
from opreg._operators.convolution.roles import ROLES, resized, role_of
from opreg._operators.convolution.via.switch import BareSums, Operand, Switch, bare
from opreg.extend import Adapter, Array

# How many parts each channel of the image and of the result has: 1 if it is real, and otherwise 2.
_Parts = tuple[int, int]


def _real_dtype(problem: Problem) -> np.dtype[Any]:
    return np.dtype(np.finfo(problem.output.dtype).dtype)


def _channel_axis(problem: Problem) -> int:
    return -1 if problem.params.layout == "channels_last" else 1


def _scaled(shape: tuple[int, ...], axis: int, factor: int) -> tuple[int, ...]:
    sizes = list(shape)
    sizes[axis] *= factor
    return tuple(sizes)


def _split(array: Array, axis: int, dtype: np.dtype[Any]) -> Array:
    """Return a complex array with its two parts side by side along an axis, which doubles."""
    shape, axis = array.shape, axis % array.ndim
    if math.prod(shape[axis + 1 :]) == 1 and array.real.dtype == dtype and array.dtype.kind == "c":
        return array.view(dtype).reshape(_scaled(shape, axis, 2))
    parts = np.empty((*shape[: axis + 1], 2, *shape[axis + 1 :]), dtype)
    real, imaginary = np.moveaxis(parts, axis + 1, 0)
    real[...], imaginary[...] = array.real, array.imag
    return parts.reshape(_scaled(shape, axis, 2))


def _join(parts: Array, axis: int, out: Array) -> None:
    """Undo `_split`."""
    shape, axis = out.shape, axis % out.ndim
    pairs = parts.reshape(*shape[: axis + 1], 2, *shape[axis + 1 :])
    out.real, out.imag = np.moveaxis(pairs, axis + 1, 0)


def _restate_as_channels(parts: _Parts, problem: Problem) -> Problem:
    g, (of_image, of_result) = Geometry.of(problem), parts
    wider = g._replace(channels=g.channels * of_image, filters=g.filters * of_result)
    return resized(problem, wider, _real_dtype(problem))


def _count(parts: _Parts, role: str | None) -> int:
    return {"image": parts[0], "result": parts[1]}.get(role or "bias", 2)


class _AsChannels(Adapter):
    def __init__(self, parts: _Parts, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._parts, self._axis = parts, _channel_axis(outer)
        self._output = ROLES[outer.operator].output

    def _blocks(self, real_weight: Array) -> Array:
        """View a real weight as (result's part, image's part, *the complex weight's shape)."""
        (of_image, of_result), shape = self._parts, real_weight.shape
        axis = self._axis % len(shape)
        filters, channels = (shape[0] // of_result, of_result), (shape[axis] // of_image, of_image)
        split = real_weight.reshape(*filters, *shape[1:axis], *channels, *shape[axis + 1 :])
        return np.moveaxis(split, (1, axis + 2), (0, 1))

    def convert(self, name: str, array: Array) -> Array:
        role, spec = role_of(self.outer, name), self.inner.inputs[name]
        if role != "weight":
            is_real = _count(self._parts, role) == 1
            return array.real if is_real else _split(array, self._axis if role else 0, spec.dtype)
        weight = np.empty(spec.shape, spec.dtype)
        blocks = self._blocks(weight)
        by_output = blocks if self._output == "result" else blocks.swapaxes(0, 1)
        by_output[0, 0], by_output[1, 0] = array.real, array.imag
        if by_output.shape[1] == 2:
            by_output[0, 1], by_output[1, 1] = -array.imag, array.real
        return weight

    def inner_view(self, out: Array) -> Array | None:
        is_in_order = self._axis == -1 and self._output != "weight"
        return out.view(self.inner.output.dtype) if is_in_order else None

    def restore(self, result: Array, out: Array) -> None:
        if self._output != "weight":
            _join(result, self._axis, out)
            return
        blocks = self._blocks(result)
        if self._parts == (2, 2):
            np.subtract(blocks[0, 0], blocks[1, 1], out=out.real)
            np.add(blocks[0, 1], blocks[1, 0], out=out.imag)
        else:
            out.real, out.imag = blocks[0, 0], blocks[-1, -1]


@functools.cache
def _as_channels(parts: _Parts) -> Rewrite:
    restate = functools.partial(_restate_as_channels, parts)
    rewrite = Rewrite(f"parts as channels {parts}", restate, functools.partial(_AsChannels, parts))
    return in_pieces_or_whole(rewrite, batched_elements)[0]


def _restate_as_images(problem: Problem) -> Problem:
    g = Geometry.of(problem)
    return resized(bare(problem), g._replace(batch=2 * g.batch), _real_dtype(problem))


class _AsImages(BareSums):
    def convert(self, name: str, array: Array) -> Array:
        return array.real if name == "weight" else _split(array, 0, self.inner.output.dtype)

    def restore(self, result: Array, out: Array) -> None:
        _join(result, 0, out)


def _restate_data_as_blocks(problem: Problem) -> Problem:
    g = Geometry.of(problem)
    doubled = g._replace(batch=2 * g.batch, channels=2 * g.channels)
    return resized(bare(problem), doubled, _real_dtype(problem))


class _DataAsBlocks(_AsImages):
    def convert(self, name: str, array: Array) -> Array:
        if name == "data":
            images = np.empty((len(array), 2, *array.shape[1:]), self.outer.output.dtype)
            images[:, 0] = np.conj(array)
            images[:, 1].real, images[:, 1].imag = array.imag, array.real
            array = images.reshape(_scaled(array.shape, 0, 2))
        return _split(array, _channel_axis(self.outer), self.inner.output.dtype)


_DATA_AS_BLOCKS, _ = in_pieces_or_whole(
    Rewrite("data as blocks", _restate_data_as_blocks, _DataAsBlocks),
    lambda problem, geometry: 4 * batched_elements(problem, geometry),
)
_AS_IMAGES, _ = in_pieces_or_whole(
    Rewrite("parts as images", _restate_as_images, _AsImages), batched_elements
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


def is_worth_it(problem: Problem) -> bool:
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
