"""Flattens a weight that has an axis for its groups, and runs groups one at a time."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.piece_size import batched_elements
from opreg._operators.convolution.rewrites.pieces import in_pieces_or_whole
from opreg._operators.convolution.roles import ROLES, Role, resized, role_of
from opreg.extend import Adapter, Array, Reshaped


def _flattened(problem: Problem, operator: str | None = None) -> Problem | None:
    weight = problem.inputs["weight"]
    if len(weight.shape) == len(problem.output.shape):
        return None
    groups, filters, *rest = weight.shape
    flat = TensorSpec((groups * filters, *rest), weight.dtype)
    return opreg.restate(problem, operator=operator, inputs={**problem.inputs, "weight": flat})


def _one_group(problem: Problem) -> Problem | None:
    g = Geometry.of(problem)
    return None if g.groups == 1 else resized(problem, g._replace(groups=1))


def _elements_of_one(problem: Problem, geometry: Geometry) -> int:
    return batched_elements(problem, geometry._replace(groups=1))


class _ByGroup(Adapter):
    """One inner Op serves all groups. An input is packed as an item for each."""

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._groups = outer.params.num_group
        self.packing = (self.packing, self._groups)  # with num_group 0, it varies with the data

    def _parts(self, array: Array, role: Role | None) -> Array:
        """View an array with a first axis for the groups. The role None is the bias's."""
        axis = array.ndim - 1 if self.outer.params.layout == "channels_last" else 1
        shape, axis = array.shape, 0 if role in ("weight", None) else axis
        split = (*shape[:axis], self._groups, shape[axis] // self._groups, *shape[axis + 1 :])
        return np.moveaxis(array.reshape(split), axis, 0)

    def pack(self, name: str, array: Array) -> Iterable[Any]:
        parts = map(partial(super().pack, name), self._parts(array, role_of(self.outer, name)))
        return list(parts) if name in self.outer.constants else parts  # copied only in its turn

    def run(self, out: Array, packed: dict[str, Any]) -> None:
        parts = {name: iter(value) for name, value in packed.items()}
        targets = self._parts(out, ROLES[self.outer.operator].output)
        buffer = None if targets[0].flags.c_contiguous else np.empty_like(targets[0], order="C")
        for target in targets:
            result = target.reshape(-1).reshape(target.shape) if buffer is None else buffer
            self.run_inner(result, {name: next(each) for name, each in parts.items()})
            if buffer is not None:
                target[...] = buffer


_flatten = partial(Rewrite, "flatten the weight's groups", wrap=Reshaped, lossless=True)
FLATTEN_GROUPS = _flatten(_flattened, compulsory=True)
AS_CONVOLUTION = _flatten(partial(_flattened, operator="Convolution"), target="Convolution")
SPLIT_GROUPS = in_pieces_or_whole(
    Rewrite("split the groups", _one_group, _ByGroup), _elements_of_one
)
