"""An Op that is written down as calls of other operators, on views of its arrays."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opreg import Op, Problem, TensorSpec, restate
from opreg.extend import Array, Composite, Dispatched

_CACHE_LINE = 64


class Slot(NamedTuple):
    """Stands for a C-contiguous array of a `Script`. With no shape, it is passed on as it comes."""

    place: int
    shape: Any
    dtype: np.dtype[Any]

    def reshaped(self, *shape: int) -> "Slot":
        return Slot(self.place, shape, self.dtype)


class Script(Composite):
    """Calls under the settings of a problem. A slot's place is its position among the arguments of
    `compute`, where the output is 0, or else counts back from -1 through the temporary arrays.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._inner_workspace = problem, 0
        self._calls: list[tuple[Op, list[Slot]]] = []
        self._temporaries: list[tuple[slice, np.dtype[Any]]] = []

    def add(self, op: Op, out: Slot, *inputs: Slot) -> None:
        self._calls.append((op, [out, *inputs]))
        self._inner_workspace = max(self._inner_workspace, op.workspace)
        self.workspace = self.scratch + self._inner_workspace

    def call(
        self, operator: str, inputs: dict[str, Slot], into: Slot | None = None, **params: Any
    ) -> Slot:
        """Add a call, whose result goes into a slot of its size or to a new one."""
        specs = {name: TensorSpec(slot.shape, slot.dtype) for name, slot in inputs.items()}
        inner = restate(self._problem, operator=operator, inputs=specs, params=params, constants=())
        shape, dtype = inner.output.shape, inner.output.dtype
        if into is None:
            nbytes = math.prod(shape) * dtype.itemsize
            self._temporaries.insert(0, (slice(self.scratch, self.scratch + nbytes), dtype))
            self.scratch += -(-nbytes // _CACHE_LINE) * _CACHE_LINE
        out = Slot(-len(self._temporaries) if into is None else into.place, shape, dtype)
        self.add(Dispatched(inner), out, *inputs.values())
        return out

    def steps(self, memory: Array, out: Array, *inputs: Any) -> Iterator[tuple[Op, list[Any]]]:
        arrays = [out, *inputs, *[memory[part].view(dtype) for part, dtype in self._temporaries]]
        for op, slots in self._calls:
            yield op, [arrays[at] if to is None else arrays[at].reshape(to) for at, to, _ in slots]
