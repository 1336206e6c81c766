"""The subpixel kernels: one correlation over all the phases, whose planes are then interleaved."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

import opreg
from opreg.activation import finish
from opreg.sizes import Deferred
from opreg_numba._conv.common.correlation import Axis
from opreg_numba._conv.direct.op import GatherOp, Recomputation
from opreg_numba._conv.direct.plan import DirectPlan, plan_direct
from opreg_numba._conv.rows.op import RowOp
from opreg_numba._conv.rows.plan import RowPlan
from opreg_numba._conv.subpixel.plan import SubpixelPlan
from opreg_numba._conv.winograd.axes import TiledAxis
from opreg_numba._conv.winograd.inspection import inspector_of
from opreg_numba._conv.winograd.op import WinogradOp
from opreg_numba._conv.winograd.plan import WinogradPlan
from opreg_numba._target.sizes import ceil_div

_ALL = slice(None)
_OPS: dict[type, Any] = {DirectPlan: GatherOp, RowPlan: RowOp, WinogradPlan: WinogradOp}


def _slices(axis: Axis, tiled: TiledAxis | None) -> list[tuple[slice, slice, slice, slice]]:
    """For each phase, pair its taps with the kernel's, and its positions with the target's."""
    if tiled is None:
        return [(_ALL,) * 4]
    pairs = []
    for phase, taps in enumerate(tiled.kernel_taps):
        first = ceil_div(max(0, -tiled.target_offset - phase), axis.source_dilate)
        start = first * axis.source_dilate + tiled.target_offset + phase
        outputs = slice(start, None, axis.source_dilate)
        stop = taps.stop if taps.stop >= 0 else None  # a range that walks backward ends at -1
        kernel = slice(taps.start, stop, taps.step) if taps else slice(0)
        pairs.append((slice(len(taps)), kernel, slice(first, None), outputs))
    return pairs


def _view(array: NDArray[Any], shape: list[int], strides: list[int]) -> NDArray[Any]:
    return as_strided(array, shape, [stride * array.itemsize for stride in strides])


class SubpixelOp(opreg.Op):
    packs_views = True

    def __init__(self, problem: opreg.Problem, plan: SubpixelPlan) -> None:
        self._work, self._folded = plan.work, plan.inner.work
        self._recomputation = Deferred(Recomputation(problem, plan.work, plan_direct))
        self._params, inner_problem = problem.params, problem
        if plan.work.has_residual:  # it lies as the target does, so it is added after interleaving
            inner_problem = opreg.restate(problem, params={"activation": None})
        self._inner: opreg.Op = _OPS[type(plan.inner)](inner_problem, plan.inner)
        along = map(_slices, plan.work.axes, plan.tiled_axes)
        self._phases = [list(zip(*axes, strict=True)) for axes in itertools.product(*along)]
        self._has_zero_taps = any(axis.taps % axis.source_dilate for axis in plan.work.axes)
        self.workspace, self.nbytes = plan.scratch_bytes, self._inner.nbytes
        # The inner Op cannot tell a mask from the zeros that fill up a short phase.
        self._inspector = inspector_of(plan.work) if isinstance(plan.inner, WinogradPlan) else None
        # All that `_fold` reads. An axis of one element has other phases than a longer one.
        taps = (tiled and tiled.kernel_taps for tiled in plan.tiled_axes)
        axes = ((axis.taps, axis.weight_stride) for axis in plan.work.axes)
        self.packing = self._inner.packing, plan.work.groups, plan.work.weight_strides, *axes, *taps

    def _fold(self, array: NDArray[Any]) -> NDArray[Any]:
        """Make each phase's taps a set of filters of their own."""
        work, phases = self._work, len(self._phases)
        outer = [work.groups, work.filters, work.channels]
        strides = [*work.weight_strides, *(axis.weight_stride for axis in work.axes)]
        weight = _view(array, [*outer, *(axis.taps for axis in work.axes)], strides)
        taps = [axis.taps for axis in self._folded.axes]
        result = np.zeros([work.groups, phases, *outer[1:], *taps], array.dtype)
        for phase, (own, kernel, _, _) in enumerate(self._phases):
            result[:, phase][..., *own] = weight[..., *kernel]
        return result

    def _own_form(self, weight: NDArray[Any]) -> Any:
        """Return the weight as the inner Op takes it, or None if it needs direct sums."""
        if self._inspector and self._inspector.fewest_steps(weight) is None:
            return None
        folded = self._fold(weight)
        return self._inner.pack("weight", folded) if self._work.is_bound else folded

    def pack(self, name: str, array: NDArray[Any]) -> Any:
        if name != "weight":
            return np.ascontiguousarray(array)
        return self._recomputation().packings(self._own_form(np.ascontiguousarray(array)), array)

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        (source, weight), work = inputs[:2], self._work
        bias, residual = (*inputs[2:], None, None)[:2]
        folded = weight.own if work.is_bound else self._own_form(weight)
        if folded is None:
            self._recomputation().compute(out, *inputs)
            return
        shape = work.groups, len(self._phases), work.filters, *self._folded.outputs
        planes = np.empty(shape, out.dtype)
        if bias is not None:
            bias = np.tile(bias.reshape(work.groups, -1), len(self._phases)).ravel()
        self._inner.compute(planes, source, folded, bias)
        if self._has_zero_taps and np.isnan(planes.max()):
            # A phase that is a tap short has a zero there, which must not meet a NaN or an Inf.
            del planes, folded  # the direct kernel may take the whole workspace
            self._recomputation().compute(out, *inputs)
            return
        step, steps = work.target_channel_stride, (axis.target_stride for axis in work.axes)
        sizes = [work.groups, work.filters, *work.outputs]
        target = _view(out, sizes, [work.filters * step, step, *steps])
        for phase, (_, _, positions, outputs) in enumerate(self._phases):
            written = target[..., *outputs]
            written[...] = planes[:, phase][..., *positions][*map(slice, written.shape)]
        if residual is not None:
            finish(out, self._params, residual)

    def release(self) -> None:
        self._inner.release()
