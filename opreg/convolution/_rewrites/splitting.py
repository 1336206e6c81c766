"""Runs each group on a kernel that takes one, and concatenates the results."""

from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._problem import Array
from opreg._util.arrays import conform
from opreg.convolution._rewrites.adapter import bytes_per_call
from opreg.convolution._roles import ROLES, Role


def _group_axis(problem: Problem, role: Role | None) -> int:
    """Return the axis along which the groups lie. The bias has no role."""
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
        name: _one_group(problem, spec, roles.inputs.get(name))
        for name, spec in problem.inputs.items()
    }
    params: dict[str, Any] = {"num_group": 1, "num_filter": None}
    if "data_shape" in problem.params:
        params["data_shape"] = _one_group(problem, problem.output, roles.output).shape
    return opreg.restate(problem, inputs=inputs, params=params)


class _ByGroup(Op):
    """One inner Op serves all groups. A constant is packed into a list with an item for each."""

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        self._outer, self._op = outer, op
        self._roles, self._groups = ROLES[outer.operator], outer.params.num_group
        self.workspace, self.nbytes = op.workspace + bytes_per_call(inner), op.nbytes
        self.packing = (op.packing, self._groups)  # num_group 0 follows the data

    def _split(self, array: Array, role: Role | None) -> list[Array]:
        return np.split(array, self._groups, _group_axis(self._outer, role))

    def pack(self, name: str, array: Array) -> list[Any]:
        parts = self._split(array, self._roles.inputs.get(name))
        return [self._op.pack(name, conform(part, array.dtype)) for part in parts]

    def compute(self, out: Array, *inputs: Any) -> None:
        constants = self._outer.constants
        by_name = {
            name: value if name in constants else self._split(value, self._roles.inputs.get(name))
            for name, value in zip(self._outer.inputs, inputs, strict=True)
        }
        targets = self._split(out, self._roles.output)
        buffer = None if targets[0].flags.c_contiguous else np.empty(targets[0].shape, out.dtype)
        for group, target in enumerate(targets):
            arguments = [
                parts[group] if name in constants else conform(parts[group], out.dtype)
                for name, parts in by_name.items()
            ]
            if buffer is None:
                self._op.compute(conform(target, out.dtype), *arguments)
            else:
                self._op.compute(buffer, *arguments)
                target[...] = buffer


SPLIT_GROUPS = Rewrite("split the groups", _restate, _ByGroup)
