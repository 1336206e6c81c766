"""Adder, and its gradients, each of which is a sum weighted by the sign of data - weight."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from opreg.extend import Array
from opreg_numpy._convolution.products import Forward
from opreg_numpy._convolution.tile_size import Tile, lengths, ufunc_buffers
from opreg_numpy._convolution.tiled_op import Step, TiledOp
from opreg_numpy._convolution.windows import add_windows, patch_size, read_windows

# The most differences that Adder computes in one NumPy call, if it takes several terms at once.
_DIFFERENCES = 1 << 15


class Adder(Forward):
    """Copies a tile's windows into a matrix, and measures each column's distance to each filter."""

    @staticmethod
    def _terms_at_once(tile: Tile) -> int:
        return max(1, min(tile.depth, _DIFFERENCES // tile.result_size))

    def _size_of_sum(self, tile: Tile) -> int:
        differences = self._terms_at_once(tile) * tile.result_size
        step = differences + ufunc_buffers(2, differences) + tile.result_size
        return tile.im2col_size + step

    def _sum(self, windows: Array, weight: Array, shape: tuple[int, ...]) -> Array:
        m, count = self._matrices, self._terms_at_once(self._tile)
        columns = m.windows._replace(by_columns=False).of(windows, copy=True)
        weight = m.weight.of(weight)
        sums = np.zeros((*weight.shape[:2], columns.shape[2]), windows.dtype)
        buffer = np.empty((count, *sums.shape), windows.dtype)
        # Both become (terms, groups, filters, pixels).
        columns, weight = columns.swapaxes(0, 1)[:, :, None], weight.transpose(2, 0, 1)[..., None]
        for start in range(0, len(columns), count):
            terms = slice(start, start + count)
            distances = buffer[: len(columns) - start]
            np.abs(np.subtract(columns[terms], weight[terms], out=distances), out=distances)
            sums -= distances[0] if count == 1 else distances.sum(0)
        return m.result.undo(sums, shape)


class _Signed(TiledOp):
    """Works on matrices (batch, groups, terms, pixels), for one filter of a tile at a time."""

    def _temporary_size(self, tile: Tile) -> int:
        # The windows, their signs, and a tangent's windows or the sums to add back.
        matrices = 3 * tile.im2col_size + 2 * (tile.weight_size + tile.result_size)
        return patch_size(self._geometry, tile) + matrices

    @abstractmethod
    def _add(self, out: Array, step: Step, operand: Array, data: Array, weight: Array, /) -> None:
        """Add one tile's terms to `out`."""

    def _run(self, out: Array, *inputs: Array) -> None:
        out.fill(0)
        for step in self._all_steps():
            self._add(out, step, *inputs)

    def _columns(self, image: Array, step: Step) -> Array:
        windows = read_windows(
            self._geometry.grouped(image)[step.planes], self._geometry, step.taps, step.pixels
        )
        pixels = math.prod(lengths(step.pixels))
        return np.ascontiguousarray(windows).reshape(*windows.shape[:2], -1, pixels)

    def _filters(self, weight: Array, step: Step) -> Array:
        """Return a tile of a weight as (groups, filters, terms)."""
        part = self._geometry.grouped_weight(weight)[step.weight]
        return part.reshape(*part.shape[:2], -1)

    def _grads(self, grad: Array, step: Step) -> Array:
        """Return the real part of a gradient's tile as (batch, groups, filters, pixels)."""
        part = self._geometry.grouped(grad)[step.result]
        return part.real.reshape(*part.shape[:3], -1)

    def _signs(self, data: Array, weight: Array, step: Step) -> Iterator[tuple[int, Array]]:
        """Yield each filter's number in the tile and its signs, in a buffer that is reused."""
        columns, filters = self._columns(data, step), self._filters(weight, step)
        signs = np.empty_like(columns)
        for number in range(filters.shape[1]):
            np.sign(np.subtract(columns, filters[:, number, :, None], out=signs), out=signs)
            yield number, np.conjugate(signs, out=signs) if signs.dtype.kind == "c" else signs


class BackwardData(_Signed):
    def _add(self, out: Array, step: Step, grad: Array, data: Array, weight: Array) -> None:
        grads = self._grads(grad, step)
        sums = np.zeros(lengths(step.planes + step.taps + step.pixels), out.dtype)
        for number, signs in self._signs(data, weight, step):
            signs *= grads[:, :, number, None]
            sums -= signs.reshape(sums.shape)
        add_windows(
            self._geometry.grouped(out)[step.planes], sums, self._geometry, step.taps, step.pixels
        )


class BackwardWeight(_Signed):
    def _add(self, out: Array, step: Step, grad: Array, data: Array, weight: Array) -> None:
        grads = self._grads(grad, step)
        for number, signs in self._signs(data, weight, step):
            target = self._geometry.grouped_weight(out)[step.weight][:, number]
            target += np.einsum("ngkp,ngp->gk", signs, grads[:, :, number]).reshape(target.shape)


class DataTangent(_Signed):
    def _add(self, out: Array, step: Step, tangent: Array, data: Array, weight: Array) -> None:
        changes = self._columns(tangent, step)
        for number, signs in self._signs(data, weight, step):
            target = self._geometry.grouped(out)[step.result][:, :, number]
            target -= np.einsum("ngkp,ngkp->ngp", signs, changes).real.reshape(target.shape)


class WeightTangent(_Signed):
    def _add(self, out: Array, step: Step, tangent: Array, data: Array, weight: Array) -> None:
        changes = self._filters(tangent, step)
        for number, signs in self._signs(data, weight, step):
            target = self._geometry.grouped(out)[step.result][:, :, number]
            total = np.einsum("ngkp,gk->ngp", signs, changes[:, number])
            target += total.real.reshape(target.shape)
