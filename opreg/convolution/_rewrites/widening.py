"""Runs float16 and bfloat16 on a float32 kernel, which is how they are summed anyway.

The float32 copies of the data and the result may take half of the workspace, and the kernel has
what they leave. Larger problems are restated as one tile, which is run over the whole output.
"""

import bisect
import itertools
import math
from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._problem import Array
from opreg._spatial.shapes import Parts
from opreg._spatial.windows import window, window_length
from opreg.convolution._dtypes import is_narrow
from opreg.convolution._geometry import Geometry
from opreg.convolution._rewrites.adapter import Adapter
from opreg.convolution._rewrites.padded_copy import fill_padded

WIDE = np.dtype(np.float32)
MB = 2**20

# The outputs that a tile takes along the batch, and then along each spatial axis.
_Tile = tuple[int, ...]


def _whole_bytes(problem: Problem) -> int:
    specs = problem.inputs["data"], problem.output
    return sum(math.prod(spec.shape) for spec in specs) * WIDE.itemsize


def _window_size(geometry: Geometry, tile: _Tile) -> tuple[int, ...]:
    return tuple(window_length(geometry, axis, count) for axis, count in enumerate(tile[1:]))


def _tile_bytes(geometry: Geometry, tile: _Tile) -> int:
    data = geometry.channels * math.prod(_window_size(geometry, tile))
    result = geometry.filters * math.prod(tile[1:])
    return tile[0] * geometry.groups * (data + result) * WIDE.itemsize


def _shrunk(geometry: Geometry, tile: _Tile, axis: int, budget: float) -> _Tile:
    """Cut one axis into even parts that fit the budget, or else are as small as is sensible."""

    def resized(count: int) -> _Tile:
        return (*tile[:axis], count, *tile[axis + 1 :])

    # Any smaller, and most of a window would be copied again for its neighbour.
    least = max(1, (geometry.span[axis - 1] - 1) // geometry.stride[axis - 1]) if axis else 1
    counts = range(least, tile[axis])
    if not counts or _tile_bytes(geometry, tile) <= budget:
        return tile
    fitting = bisect.bisect(counts, budget, key=lambda count: _tile_bytes(geometry, resized(count)))
    parts = -(-tile[axis] // counts[max(fitting - 1, 0)])
    return resized(-(-tile[axis] // parts))


def _choose_tile(problem: Problem) -> _Tile | None:
    """Return None where the problem is best widened whole."""
    budget, whole = problem.params.workspace * MB / 2, _whole_bytes(problem)
    if whole <= budget:
        return None
    geometry = Geometry.of(problem)
    tile = (geometry.batch, *geometry.result)
    for axis in range(len(tile)):
        tile = _shrunk(geometry, tile, axis, budget)
    return tile if _tile_bytes(geometry, tile) < whole else None


def _restate(problem: Problem) -> Problem | None:
    if not is_narrow(problem):
        return None
    wide = {name: TensorSpec(spec.shape, WIDE) for name, spec in problem.inputs.items()}
    tile, copies = _choose_tile(problem), _whole_bytes(problem)
    params: dict[str, Any] = {}
    constants = problem.constants
    if tile is not None:
        geometry = Geometry.of(problem)
        data = Parts(tile[0], geometry.groups * geometry.channels, _window_size(geometry, tile))
        wide["data"] = TensorSpec(data.shape(problem.params.layout), WIDE)
        params = {"pad": 0, "pad_mode": "zeros", "data_dilate": 1}
        # Even weights that come with the call stay the same from tile to tile.
        constants = tuple(name for name in wide if name != "data")
        copies = _tile_bytes(geometry, tile)
    params["workspace"] = max(0.0, problem.params.workspace - copies / MB)
    return opreg.restate(problem, inputs=wide, params=params, constants=constants)


class _Tiled(Adapter):
    """Widens each tile's window, with its holes and pads, and narrows each tile's result."""

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry, tile = Geometry.of(outer), Geometry.of(inner)
        self._tile = (tile.batch, *tile.result)
        if "data" in outer.constants:  # it is kept narrow, unlike data that is widened whole
            self.packing = (op.packing, "tiled")

    def pack(self, name: str, array: Array) -> Any:
        return array if name == "data" else super().pack(name, array)

    def _fill(self, padded: Array, images: Array, outputs: list[range]) -> None:
        mode = self.outer.params.pad_mode
        windows = [window(self._geometry, axis, part, mode) for axis, part in enumerate(outputs)]
        index = [slice(None)] * 2 + [slice(w.source.start, w.source.stop) for w in windows]
        source = images[tuple(index)]
        geometry = self._geometry._replace(
            image=source.shape[2:], pad=tuple(w.pad for w in windows)
        )
        padded.fill(0)
        fill_padded(source, padded, geometry, mode)

    def compute(self, out: Array, *inputs: Any) -> None:
        given = dict(zip(self.outer.inputs, inputs, strict=True))
        images, results = map(self.channels_first, (given.pop("data"), out))
        packed = [
            value if name in self.outer.constants else self.pack(name, value)
            for name, value in given.items()
        ]
        wide_data = np.empty(self.inner.inputs["data"].shape, WIDE)
        wide_result = np.empty(self.inner.output.shape, WIDE)
        sizes = (self._geometry.batch, *self._geometry.result)
        # The last tile of an axis steps back over its neighbour, so that all have one shape.
        starts = [
            [*range(0, size - count, count), size - count]
            for size, count in zip(sizes, self._tile, strict=True)
        ]
        for corner in itertools.product(*starts):
            box = [range(at, at + count) for at, count in zip(corner, self._tile, strict=True)]
            batch, *pixels = (slice(part.start, part.stop) for part in box)
            self._fill(self.channels_first(wide_data), images[batch], box[1:])
            self.op.compute(wide_result, wide_data, *packed)
            with np.errstate(all="ignore"):
                results[batch, :, *pixels] = self.channels_first(wide_result)


def _wrap(outer: Problem, inner: Problem, op: Op) -> Op:
    wrapped = (Adapter if _choose_tile(outer) is None else _Tiled)(outer, inner, op)
    wrapped.workspace += _whole_bytes(inner)
    return wrapped


WIDEN = Rewrite("widen to float32", _restate, _wrap, lossless=True)
