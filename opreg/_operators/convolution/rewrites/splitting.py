"""Runs each group on a kernel that takes one, and concatenates the results."""

from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.adapter import Adapter
from opreg._operators.convolution.rewrites.piece_size import batched_elements
from opreg._operators.convolution.rewrites.pieces import in_pieces_or_whole
from opreg._operators.convolution.roles import ROLES, Role, role_of
from opreg._util.arrays import conform
from opreg.extend import Array


def _group_axis(problem: Problem, role: Role | None) -> int:
    """Return the axis along which the groups lie. The role None is the bias's."""
    if role in ("weight", None):
        return 0
    return -1 if problem.params.layout == "channels_last" else 1


def _one_group(problem: Problem, spec: TensorSpec, role: Role | None) -> TensorSpec:
    shape = list(spec.shape)
    shape[_group_axis(problem, role)] //= problem.params.num_group
    return TensorSpec(shape, spec.dtype)


def _restate(problem: Problem) -> Problem | None:
    if problem.params.num_group == 1:
        return None
    roles = ROLES[problem.operator]
    inputs = {
        name: _one_group(problem, spec, role_of(problem, name))
        for name, spec in problem.inputs.items()
    }
    params: dict[str, Any] = {"num_group": 1, "num_filter": None}
    if "data_shape" in problem.params:
        params["data_shape"] = _one_group(problem, problem.output, roles.output).shape
    return opreg.restate(problem, inputs=inputs, params=params)


def _copied(problem: Problem, geometry: Geometry) -> int:
    return batched_elements(problem, geometry._replace(groups=1))


class _ByGroup(Adapter):
    """One inner Op serves all groups. A constant is packed into a list with an item for each."""

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._roles, self._groups = ROLES[outer.operator], outer.params.num_group
        self.packing = (op.packing, self._groups)  # with num_group 0, it varies with the data

    def _part(self, array: Array, role: Role | None, group: int) -> Array:
        axis = _group_axis(self.outer, role) % array.ndim
        size = array.shape[axis] // self._groups
        return array[(slice(None),) * axis + (slice(group * size, (group + 1) * size),)]

    def _input(self, name: str, array: Array, group: int) -> Array:
        return self.converted(name, self._part(array, role_of(self.outer, name), group))

    def pack(self, name: str, array: Array) -> list[Any]:
        return [self.op.pack(name, self._input(name, array, g)) for g in range(self._groups)]

    def run(self, out: Array, given: dict[str, Any]) -> None:
        constants, role = self.outer.constants, self._roles.output
        first = self._part(out, role, 0)
        buffer = None if first.flags.c_contiguous else np.empty(first.shape, out.dtype)
        for group in range(self._groups):
            target = self._part(out, role, group)
            self.run_inner(
                conform(target, out.dtype) if buffer is None else buffer,
                {
                    name: value[group] if name in constants else self._input(name, value, group)
                    for name, value in given.items()
                },
            )
            if buffer is not None:
                target[...] = buffer


GROUP_SPLITS = in_pieces_or_whole(Rewrite("split the groups", _restate, _ByGroup), _copied)
