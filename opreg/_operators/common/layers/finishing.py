"""The rewrite that adds the residual and applies the activation, after a kernel that does not."""

from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite
from opreg._operators.activation.apply import activate
from opreg._operators.activation.params import is_exact
from opreg.extend import Array

# The output is finished in blocks that stay in the L2 cache, or smaller ones in a small workspace.
_SMALLEST_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 16 << 10, 256 << 10


def _restate(problem: Problem) -> Problem | None:
    if "residual" not in problem.inputs and problem.params.activation is None:
        return None
    inputs = {name: spec for name, spec in problem.inputs.items() if name != "residual"}
    return opreg.restate(problem, inputs=inputs, params={"activation": None})


class _Finished(Op):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        self._op, self._params = op, outer.params
        self._has_residual, self._count = "residual" in outer.inputs, len(inner.inputs)
        allowed = outer.params.get("workspace", np.inf) * 2**20 / 2
        block_bytes = int(np.clip(allowed, _SMALLEST_BLOCK_BYTES, _LARGEST_BLOCK_BYTES))
        self._block = block_bytes // outer.output.dtype.itemsize
        self.nbytes, self.packing = op.nbytes, op.packing
        self.workspace = max(op.workspace, 0 if is_exact(outer.params.activation) else block_bytes)

    def pack(self, name: str, array: Array) -> Any:
        return array if name == "residual" else self._op.pack(name, array)

    def compute(self, out: Array, *inputs: Any) -> None:
        self._op.compute(out, *inputs[: self._count])
        flat = out.reshape(-1)
        residual = inputs[-1].reshape(-1) if self._has_residual else None
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, self._block):
                block = flat[start : start + self._block]
                if residual is not None:
                    block += residual[start : start + self._block]
                self._activate(block)

    def _activate(self, block: Array) -> None:
        name, slope = self._params.activation, self._params.slope
        if is_exact(name):
            activate(block, self._params)  # NumPy clips as fast as any kernel
        else:
            opreg.invoke("Activation", block, act_type=name, slope=slope, out=block)


FINISH = Rewrite("finish separately", _restate, _Finished)
