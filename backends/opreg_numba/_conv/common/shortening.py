"""Fits the job for a long 1-D signal to a shorter one, without building its tables again.

The tables list a box's positions in order, so a smaller box uses the start of each. What changes is
a few words: the grid of tasks, the arrays' sizes, and the strides that follow from those.
"""

import functools
import math

from propcache import cached_property

from opreg import Problem
from opreg_numba._conv.common.correlation import length_axis
from opreg_numba._conv.common.plans import BoxPlan, StagedPlan
from opreg_numba._runtime.job import Job
from opreg_numba._target.sizes import ceil_div, round_up

_X = 3


def _lengths(problem: Problem) -> tuple[int, int]:
    axis = length_axis(problem)
    return problem.inputs["data"].shape[axis], problem.output.shape[axis]


class Shortener:
    """Shortens a job whose record has `digits`, and regions `source`, `target` and `like_target`.

    Args:
        least_box: The fewest positions that a box may have along x.
        box_field: The path of one more field of the record that holds that number.
    """

    def __init__(
        self,
        problem: Problem,
        plan: StagedPlan,
        job: Job,
        least_box: int = 1,
        box_field: tuple[str, ...] = (),
    ) -> None:
        self._problem, self._plan, self._job = problem, plan, job
        self._least_box, self._box_field = least_box, box_field

    @cached_property
    def _fields(self) -> "_Fields | None":
        lengths, x = _lengths(self._problem), self._plan.work.axes[_X]
        signals = x.target // lengths[1]  # a pointwise layer sees its batch as one long signal
        is_whole = (x.source, x.target) == (signals * lengths[0], signals * lengths[1])
        # In a box of several signals, the tables have each start where the longer one ended.
        if not is_whole or self._plan.split.sizes[0] > 1:
            return None
        return _Fields(self._job, self._plan, lengths, signals, self._box_field)

    def job_for(self, problem: Problem) -> Job | None:
        """Return the job for a signal that is no longer, or None if the tables would not fit it."""
        fields, plan, lengths = self._fields, self._plan, _lengths(problem)
        if fields is None:
            return None
        extents, sizes = plan.split
        scale, offset, _ = plan.target.windows[_X]
        extent = ceil_div(fields.signals * lengths[1] - offset, scale)
        if not plan.source.size:  # it is read in place, so no window may pass its end
            scale, offset, length = plan.source.windows[_X]
            if (extent - sizes[_X]) * scale + offset + length > fields.signals * lengths[0]:
                return None
        # If the boxes came out even among the threads, they still do.
        even = math.gcd(ceil_div(extents[_X], sizes[_X]), plan.threads)
        size = ceil_div(extent, round_up(ceil_div(extent, sizes[_X]), even))
        if isinstance(plan, BoxPlan):  # whole gather tiles are quicker than a remainder
            size = min(round_up(size, plan.panels.tile[0]), sizes[_X], extent)
        return fields.filled(lengths, extent, size) if size >= self._least_box else None


class _Fields:
    """The words of a job that depend on the length, each as (slot, the number that it scales)."""

    def __init__(
        self,
        job: Job,
        plan: StagedPlan,
        lengths: tuple[int, int],
        signals: int,
        box_field: tuple[str, ...],
    ) -> None:
        self.signals, self._job, self._overlay = signals, job, job.overlay()
        slot, words = functools.partial(self._overlay.slot, "job"), self._overlay.words
        self._digit = [slot("digits", _X, name) for name in ("boxes", "extent", "last_start")]
        self._overlaps = words[self._digit[2]] < words[self._digit[1]]
        self._sizes = [slot("digits", _X, "size"), *([slot(*box_field)] if box_field else [])]
        boxes, size = plan.split.counts[_X], plan.split.sizes[_X]
        self._claim, self._boxes = self._overlay.slot("claim"), boxes
        self._tasks_per_box = plan.split.tasks // boxes
        # The digits that are slower than x are those before it, and the groups in planar order.
        slower = (0, 1, 2, 4) if plan.work.is_planar else (0, 1, 2)
        divisors = (slot("digits", axis, "divisor") for axis in slower)
        self._by_boxes = [(at, words[at] // boxes) for at in divisors]
        self._by_length: list[tuple[int, int, int]] = []
        self._windows: list[tuple[int, int, int]] = []
        regions = [("source", plan.source, 0), ("target", plan.target, 1)]
        if plan.work.has_residual:
            regions.append(("like_target", plan.target, 1))
        for name, buffer, side in regions:
            scaled = [slot(name, "axes", _X, "size"), slot(name, "axes", 0, "stride")]
            if buffer.tensor.channel_stride != 1:
                scaled.append(slot(name, "channel_stride"))
                scaled += [] if buffer.size else [slot(name, "channel_pitch")]
            self._by_length += [(at, side, words[at] // lengths[side]) for at in scaled]
            at, scale = slot(name, "axes", _X, "length"), words[slot(name, "axes", _X, "scale")]
            self._windows.append((at, scale, words[at] - size * scale))

    def filled(self, lengths: tuple[int, int], extent: int, size: int) -> Job:
        words, boxes = self._overlay.copy(), ceil_div(extent, size)
        at_boxes, at_extent, at_last_start = self._digit
        words[at_boxes], words[at_extent] = boxes, extent
        words[at_last_start] = extent - size * self._overlaps
        words[self._claim] = max(words[self._claim] * boxes // self._boxes, 1)
        for at in self._sizes:
            words[at] = size
        for at, each in self._by_boxes:
            words[at] = each * boxes
        for at, side, each in self._by_length:
            words[at] = each * lengths[side]
        for at, scale, halo in self._windows:
            words[at] = size * scale + halo
        return self._job.varied(words, boxes * self._tasks_per_box)
