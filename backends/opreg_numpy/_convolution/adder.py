"""Adder, and its gradients, each of which is a sum weighted by the sign of data - weight."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from opreg.extend import Array
from opreg_numpy._convolution.products import Forward, contract
from opreg_numpy._convolution.tiles import Step, Tile, TiledOp, lengths, ufunc_buffers
from opreg_numpy._convolution.windows import add_windows, patch_size, read_windows

# The most differences that Adder computes in one NumPy call, if it takes several terms at once.
_DIFFERENCES = 1 << 15
_Signs = Iterator[tuple[int, Array]]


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
        count = self._terms_at_once(self._tile)
        columns = self._windows._replace(by_columns=False).of(windows, copy=True)
        weight = self._weight.of(weight)
        sums = np.zeros((*weight.shape[:2], columns.shape[2]), windows.dtype)
        buffer = np.empty((count, *sums.shape), windows.dtype)
        # Both become (terms, groups, filters, pixels).
        columns, weight = columns.swapaxes(0, 1)[:, :, None], weight.transpose(2, 0, 1)[..., None]
        for start in range(0, len(columns), count):
            terms = slice(start, start + count)
            distances = buffer[: len(columns) - start]
            np.abs(np.subtract(columns[terms], weight[terms], out=distances), out=distances)
            sums -= distances[0] if count == 1 else distances.sum(0)
        return self._result.undo(sums, shape)


class _Signed(TiledOp):
    """Works on one filter of a tile at a time. Its inputs are a change, the data and the weight."""

    def _temporary_size(self, tile: Tile) -> int:
        # The windows, their signs, and a tangent's windows or the sums to add back.
        arrays = 3 * tile.im2col_size + 2 * (tile.weight_size + tile.result_size)
        return patch_size(self._geometry, tile) + arrays

    def _windows(self, image: Array, step: Step) -> Array:
        g = self._geometry
        return np.ascontiguousarray(read_windows(g.grouped(image), g, step))

    def _signs(self, step: Step, data: Array, weight: Array) -> _Signs:
        """Yield each filter's number in the tile and its signs, in a buffer that is reused."""
        g, windows = self._geometry, self._windows(data, step)
        filters, signs = g.grouped_weight(weight)[step.weight], np.empty_like(windows)
        for number in range(filters.shape[1]):
            np.subtract(windows, filters[:, number, ..., *[None] * g.rank], out=signs)
            np.sign(signs, out=signs)
            yield number, np.conjugate(signs, out=signs) if signs.dtype.kind == "c" else signs

    def _grads(self, grad: Array, step: Step) -> Array:
        return np.ascontiguousarray(self._geometry.grouped(grad)[step.result].real)

    @abstractmethod
    def _add(self, out: Array, step: Step, change: Array, by_filter: _Signs, /) -> None:
        """Add one tile's terms to `out`."""

    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Array) -> None:
        change, data, weight = inputs
        out.fill(0)
        for step in self._all_steps():
            self._add(out, step, change, self._signs(step, data, weight))


class BackwardData(_Signed):
    def _add(self, out: Array, step: Step, grad: Array, by_filter: _Signs) -> None:
        g, grads = self._geometry, self._grads(grad, step)
        sums = np.zeros(lengths(step.planes + step.taps + step.pixels), out.dtype)
        for number, signs in by_filter:
            signs *= grads[:, :, number, *[None] * (1 + g.rank)]
            sums -= signs
        add_windows(g.grouped(out), sums, g, step)


class BackwardWeight(_Signed):
    def _add(self, out: Array, step: Step, grad: Array, by_filter: _Signs) -> None:
        g, grads = self._geometry, self._grads(grad, step)
        target = g.grouped_weight(out)[step.weight]
        for number, signs in by_filter:
            target[:, number] += contract("ngctp,ngp->gct", g.rank, signs, grads[:, :, number])


class DataTangent(_Signed):
    def _add(self, out: Array, step: Step, tangent: Array, by_filter: _Signs) -> None:
        g, changes = self._geometry, self._windows(tangent, step)
        target = g.grouped(out)[step.result]
        for number, signs in by_filter:
            target[:, :, number] -= contract("ngctp,ngctp->ngp", g.rank, signs, changes).real


class WeightTangent(_Signed):
    def _add(self, out: Array, step: Step, tangent: Array, by_filter: _Signs) -> None:
        g = self._geometry
        target, changes = g.grouped(out)[step.result], g.grouped_weight(tangent)[step.weight]
        for number, signs in by_filter:
            change = np.ascontiguousarray(changes[:, number])
            target[:, :, number] += contract("ngctp,gct->ngp", g.rank, signs, change).real
