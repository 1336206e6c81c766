"""`Op`: the object that a kernel makes to run one problem."""

from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol

from opreg._problem import Array


class Batch(Protocol):
    """Calls on arrays that stay the same, which a built-in backend runs as one."""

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
    """

    workspace: int = 0
    nbytes: int = 0
    packing: Hashable = None
    # A built-in Op may take its inputs in the caller's dtypes, which saves a copy of each.
    _casts_inputs = False
    # A caller that has OpenMP threads lends them to the built-in Ops, by setting this to the
    # addresses of its `GOMP_parallel` and `omp_get_thread_num`.
    _openmp: ClassVar[ContextVar[tuple[int, ...] | None]] = ContextVar("openmp", default=None)

    def pack(self, name: str, array: Array) -> Any:
        """Return what `compute` is given in place of an input that is in `problem.constants`."""
        return array

    def compute(self, out: Array, *inputs: Any) -> None:
        """Write the result to `out`, which is C-contiguous, uninitialised and overlaps no input.

        The inputs come in the declared order, up to the last one that the call has. An optional
        input that is absent before that one is None: `compute(out, data, weight, None, residual)`.
        """
        raise NotImplementedError("an Op must define compute(out, *inputs)")

    def _start_batch(self, arguments: list[Any]) -> Batch | None:
        """Return a batch that holds this call, if the backend has such things."""
        return None

    def release(self) -> None:
        """Free what the plan holds. It is called once, after the last `compute` has returned."""
