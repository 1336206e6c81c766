"""`Op`: the object that a kernel makes to run one problem."""

from collections.abc import Hashable, Iterable
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from opreg._problem import Array

NO_MEMORY = np.empty(0, np.uint8)
# A caller that has OpenMP threads, as PyTorch does, lends them to the Ops that it calls by setting
# this to the addresses of its `GOMP_parallel` and `omp_get_thread_num`.
lent_openmp: ContextVar[tuple[int, ...] | None] = ContextVar("opreg_openmp", default=None)


class Batch(Protocol):
    """Calls on arrays that stay the same, which a backend runs without returning to Python."""

    def add(self, op: "Op", arguments: list[Any]) -> bool:
        """Append `op.compute(*arguments)`, or return False if that must run apart."""

    def __call__(self) -> None: ...


class Op:
    """A kernel's plan for one problem. Several threads may call `compute` at once.

    Attributes:
        workspace: The bytes of temporary memory that one call takes.
        nbytes: The bytes that the plan itself keeps, which count against the plan cache.
        packing: Names the format that `pack` produces, such as a block size. A bound operator
            packs a constant once, and shares it among a kernel's Ops that have equal `packing`.
        casts_inputs: Set it to be given the inputs in the caller's dtypes, and not in the
            problem's. That saves a copy of each.
        packs_views: Set it if `pack` takes an array of any strides. That saves a copy of a constant
            that lies transposed, as a model's weights often do.
    """

    workspace: int = 0
    nbytes: int = 0
    packing: Hashable = None
    casts_inputs: bool = False
    packs_views: bool = False

    def pack(self, name: str, array: Array) -> Any:
        """Return what `compute` is given in place of an input that is in `problem.constants`."""
        return array

    def compute(self, out: Any, *inputs: Any) -> None:
        """Write the result to `out`, which is C-contiguous, uninitialised and overlaps no input.

        The inputs come in the declared order, up to the last one that the call has. An optional
        input that is absent before that one is None: `compute(out, data, weight, None, residual)`.
        If the operator has several outputs, `out` is a tuple of arrays.
        """
        raise NotImplementedError("an Op must define compute(out, *inputs)")

    def start_batch(self, arguments: list[Any]) -> Batch | None:
        """Return a batch that holds `compute(*arguments)`, if this backend can join its calls.

        A Session offers the batch each next call, and runs it in place of all that it took.
        """
        return None

    def release(self) -> None:
        """Free what the plan holds. It is called once, after the last `compute` has returned."""


class Composite(Op):
    """An Op that only calls other Ops. A Session asks for its steps once, and can batch them.

    Attributes:
        scratch: The bytes of memory that the steps share. Count them in `workspace` too.
    """

    scratch: int = 0

    def steps(self, memory: Array, out: Array, *inputs: Any) -> Iterable[tuple[Op, list[Any]]]:
        """Yield each Op with the arguments for its `compute`, such as views of the arrays.

        `memory` has `scratch` bytes, as uint8. The arrays' values must not be read or copied here.
        """
        raise NotImplementedError("a Composite must define steps(memory, out, *inputs)")

    def compute(self, out: Array, *inputs: Any) -> None:
        memory = np.empty(self.scratch, np.uint8) if self.scratch else NO_MEMORY
        for op, arguments in self.steps(memory, out, *inputs):
            op.compute(*arguments)
