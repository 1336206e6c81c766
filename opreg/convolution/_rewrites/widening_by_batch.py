"""Runs float16 and bfloat16 on a float32 kernel, a few images at a time.

It serves the operators whose output cannot be cut into tiles that each read one window of the
image. The workspace is shared as in `widening`, and the smallest tile is one image.
"""

import math
from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._problem import Array
from opreg.convolution._dtypes import is_narrow
from opreg.convolution._geometry import Geometry
from opreg.convolution._rewrites.adapter import Adapter
from opreg.convolution._rewrites.widening import MB, WIDE, WIDEN
from opreg.convolution._roles import ROLES


def _batched_inputs(problem: Problem) -> list[str]:
    return [name for name, role in ROLES[problem.operator].inputs.items() if role != "weight"]


def _sums_over_batch(problem: Problem) -> bool:
    return ROLES[problem.operator].output == "weight"


def _bytes_per_image(problem: Problem) -> int:
    specs = [problem.inputs[name] for name in _batched_inputs(problem)]
    if not _sums_over_batch(problem):
        specs.append(problem.output)
    return sum(math.prod(spec.shape[1:]) for spec in specs) * WIDE.itemsize


def _images_per_tile(problem: Problem) -> int:
    """Cut the batch into even parts whose copies take at most half of the workspace."""
    batch, budget = Geometry.of(problem).batch, problem.params.workspace * MB / 2
    if batch * _bytes_per_image(problem) <= budget:
        return batch
    parts = -(-batch // max(1, int(budget // _bytes_per_image(problem))))
    return -(-batch // parts)


def _restate(problem: Problem) -> Problem | None:
    if not is_narrow(problem):
        return None
    images, batched = _images_per_tile(problem), _batched_inputs(problem)
    wide = {
        name: TensorSpec((images, *spec.shape[1:]) if name in batched else spec.shape, WIDE)
        for name, spec in problem.inputs.items()
    }
    copies = images * _bytes_per_image(problem)
    params: dict[str, Any] = {"workspace": max(0.0, problem.params.workspace - copies / MB)}
    if "data_shape" in problem.params:
        params["data_shape"] = (images, *problem.params.data_shape[1:])
    is_whole = images == Geometry.of(problem).batch
    constants = None if is_whole else [name for name in wide if name not in batched]
    return opreg.restate(problem, inputs=wide, params=params, constants=constants)


class _ByBatch(Adapter):
    """Makes up the last tile with images of zeros, so that all tiles have one shape."""

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._batched = _batched_inputs(outer)
        self._batch, self._step = Geometry.of(outer).batch, Geometry.of(inner).batch
        if set(self._batched) & set(outer.constants):  # they are kept narrow
            self.packing = (op.packing, "tiled")

    def pack(self, name: str, array: Array) -> Any:
        return array if name in self._batched else super().pack(name, array)

    def compute(self, out: Array, *inputs: Any) -> None:
        given = dict(zip(self.outer.inputs, inputs, strict=True))
        tile = {name: np.empty(self.inner.inputs[name].shape, WIDE) for name in self._batched}
        packed = {
            name: value if name in self.outer.constants else self.pack(name, value)
            for name, value in given.items()
        }
        result = np.empty(self.inner.output.shape, WIDE)
        total = np.zeros_like(result) if _sums_over_batch(self.outer) else None
        with np.errstate(all="ignore"):
            for start in range(0, self._batch, self._step):
                count = min(self._step, self._batch - start)
                for name, wide in tile.items():
                    wide[:count], wide[count:] = given[name][start : start + count], 0
                self.op.compute(result, *(packed | tile).values())
                if total is None:
                    out[start : start + count] = result[:count]
                else:
                    total += result
            if total is not None:
                out[...] = total


def _wrap(outer: Problem, inner: Problem, op: Op) -> Op:
    images = Geometry.of(inner).batch
    wrapped = (Adapter if images == Geometry.of(outer).batch else _ByBatch)(outer, inner, op)
    wrapped.workspace += images * _bytes_per_image(inner)
    return wrapped


WIDEN_BY_BATCH = Rewrite(WIDEN.name, _restate, _wrap, lossless=True)
