"""What the Ops that pack their weights in panels share."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from opreg_numba._conv.common.filters import Bank, Panel, panel_at
from opreg_numba._conv.common.operands import LayerOp
from opreg_numba._conv.common.plans import PanelPlan
from opreg_numba._jit.ir import Int, Pointer, Variable, call, either, only_if
from opreg_numba._jit.records import Code, Size, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.widening import widened
from opreg_numba._runtime import scratch
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._target.types import Vectors

_ROWS = 64  # that are read side by side; more would thrash the TLB


class Packer(NamedTuple):
    """Packs one panel, by `code(recipe, weight, filters, packed, spare)`.

    Attributes:
        size: The elements of a packed panel.
        spare: Where in scratch the code may keep what it likes.
        slot: Where in scratch a task packs each panel as it needs it. Null if all are packed ahead.
    """

    code: Code
    recipe: Size
    bank: Bank
    size: Size
    spare: Size
    slot: Size


def pack_panel(
    packer: Packer, panel: Panel, weight: Pointer, packed: Pointer, spare: Pointer
) -> Int:
    return call(
        packer.code, packer.recipe, weight + panel.weight_offset, panel.filters, packed, spare
    )


def panel_weights(
    packer: Packer,
    panel: Panel,
    weight: Pointer,
    memory: Pointer,
    size: Int | None = None,
    doubt: Variable[Int] | None = None,
) -> Pointer:
    """Return a packed panel, packing it now if that was not done ahead.

    Args:
        size: That of the panels that were, if it may not be the packer's.
        doubt: Is set if the packer cannot take this panel.
    """
    with only_if(packer.slot > 0):
        is_lost = pack_panel(packer, panel, weight, memory + packer.slot, memory + packer.spare)
        if doubt:
            doubt.value |= is_lost
    ahead: Pointer = weight + panel.number * (packer.size if size is None else size)
    return either(packer.slot > 0, memory + Int.of(packer.slot), ahead)


class _Operands(NamedTuple):
    packed: Weights
    weight: Weights


@Routine.plain
def packing_task(
    vectors: Vectors, packer: Packer, arrays: _Operands, memory: Pointer, task: Int
) -> Int:
    panel = panel_at(packer.bank, task // packer.bank.panels, task % packer.bank.panels)
    return pack_panel(
        packer, panel, arrays.weight, arrays.packed + task * packer.size, memory + packer.spare
    )


def panels_of_columns(matrix: NDArray[Any], width: int) -> NDArray[Any]:
    """Pack (channel, filter) as [panel][channel][filter], which needs no transpose."""
    channels, count = matrix.shape
    whole, rest = divmod(count, width)
    memory = scratch.lasting_bytes((whole + (rest > 0)) * channels * width * matrix.itemsize)
    panels = memory.view(matrix.dtype).reshape(-1, channels, width)
    row = f"V{width * matrix.itemsize}"  # as one element, it is copied twice as fast
    source, target = matrix[:, : whole * width].view(row).T, panels[:whole].view(row)[..., 0]
    for first in range(0, channels, _ROWS):
        target[:, first : first + _ROWS] = source[:, first : first + _ROWS]
    if rest:
        panels[whole, :, :rest], panels[whole, :, rest:] = matrix[:, whole * width :], 0
    return memory


def frozen(record: Any) -> Hashable:
    """Turn a record into a key that is equal wherever compiled code would read the same."""
    if isinstance(record, tuple | list):
        return tuple([field if type(field) is int else frozen(field) for field in record])
    return record.tobytes() if isinstance(record, np.ndarray) else cast(Hashable, record)


class PanelOp(LayerOp):
    """Packs a constant weight once. Any other is packed at each call, ahead or inside the tasks."""

    packs_views = True
    _is_bound: bool

    def prepare_packing(
        self, plan: PanelPlan, packer: Packer, spare_size: int, layout: ScratchLayout
    ) -> Packer:
        """Set up packing ahead if the plan calls for it, and return the packer for the tasks."""
        work, count = plan.work, plan.panels.total
        self._is_bound, self._packing_job = work.is_bound, None
        self._packed_bytes = count * packer.size * work.vectors.itemsize
        packer = packer._replace(bank=packer.bank._replace(staged_group=0, staged_panel=0))
        if work.is_bound:
            # The key is all that the packing code reads, so equal keys cannot give other panels.
            self.packing = count, frozen(packer)
        if plan.packs_in_task:
            spare = layout.reserve(spare_size)
            return packer._replace(spare=spare, slot=layout.reserve(packer.size))
        own = ScratchLayout(work.vectors.itemsize)
        cycles = self._packed_bytes * work.costs.packing_job_byte
        ahead = packer._replace(spare=own.reserve(spare_size))
        code = packing_task.compile(work.vectors)
        threads = work.threads if work.is_bound else plan.threads
        self._packing_job = Job(code, ahead, count, threads, own, cycles)
        self.nbytes = self._packing_job.nbytes
        return packer

    def panels(self, weight: NDArray[Any]) -> Any:
        if self._packing_job is None:
            return widened(weight)
        allocate = scratch.lasting_bytes if self._is_bound else scratch.aligned_bytes
        panels = allocate(self._packed_bytes)
        self._packing_job.run(panels, widened(weight))
        return panels

    def pack(self, name: str, array: NDArray[Any]) -> Any:
        return self.panels(array) if name == "weight" else super().pack(name, array)

    def job_and_operands(self, arguments: Sequence[Any]) -> tuple[Job, Sequence[Any]] | None:
        return (self.job, arguments) if self._is_bound else None

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        panels = inputs[1] if self._is_bound else self.panels(inputs[1])
        self.job.run(out, inputs[0], panels, *inputs[2:])
