"""Plans the overlap-add kernel: how many pixels one matrix product takes.

The product turns each pixel of the source into a frame: what it adds to its window, for all the
filters and taps, in the order in which the weight holds them.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opreg.sizes import largest
from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Axis, Correlation
from opreg_numba._conv.common.panels import packing_cycles
from opreg_numba._conv.common.plans import Plan
from opreg_numba._conv.common.resizing import schedule_like
from opreg_numba._conv.direct import plan as direct
from opreg_numba._runtime.boxes import balanced
from opreg_numba._target.sizes import ceil_div

# Each product reads the whole weight, so it takes this many pixels even if they overflow the cache.
_AMPLE_PIXELS = 256


@dataclass
class OverlapAddPlan(Plan):
    product: direct.DirectPlan


class Runs(NamedTuple):
    """How a frame divides into runs that are contiguous in the target too.

    Attributes:
        planes: The sets of filters that lie apart: single ones channels-first, or else groups.
        filters: Those in each plane.
        spans_taps: Whether one run takes all the taps along x.
    """

    planes: int
    filters: int
    spans_taps: bool

    @classmethod
    def of(cls, work: Correlation) -> "Runs":
        is_interleaved = work.weight_strides[1] == work.target_channel_stride == 1
        filters, x = work.filters if is_interleaved else 1, work.axes[3]
        spans_taps = x.weight_stride == -x.dilate * x.target_stride == filters
        return cls(work.groups * work.filters // filters, filters, spans_taps)


def frame_size(work: Correlation) -> int:
    return work.groups * work.filters * work.taps


def image_pixels(work: Correlation) -> int:
    return math.prod(axis.source for axis in work.axes[1:])


def why_unsupported(work: Correlation) -> str | None:
    if work.taps == 1:
        return "one tap"
    if 0 in (work.channels, image_pixels(work)):
        return "an empty array"
    long = [axis for axis in work.axes[1:] if axis.source > 1]
    is_dense = all(
        outer.source_stride == inner.source * inner.source_stride
        for outer, inner in itertools.pairwise(long)
    )
    return None if is_dense and all(axis.stride == 1 for axis in work.axes) else "data dilation"


def _product(work: Correlation, images: int, pixels: int) -> Correlation:
    """Return the 1x1 layer that makes the frames of this many pixels in each of some images."""
    frame, unit = frame_size(work), Axis(1, 1, 0, 0)
    step = next((axis.source_stride for axis in work.axes[:0:-1] if axis.source > 1), 0)
    batch = Axis(images, images, work.axes[0].source_stride, pixels * frame)
    group_stride, _, channel_stride = work.weight_strides
    return work._replace(
        axes=(batch, unit, unit, Axis(pixels, pixels, step, frame)),
        filters=work.filters * work.taps,
        target_channel_stride=1,
        weight_strides=(group_stride, 1, channel_stride),
        has_residual=False,
    )


def _adding_cycles(work: Correlation) -> float:
    """Estimate filling the target with its bias, and adding every frame to it, on one thread."""
    costs, runs, lanes = work.costs, Runs.of(work), work.vectors.lanes
    length = runs.filters * (work.axes[3].taps if runs.spans_taps else 1)
    # A run often overlaps one that was stored just before it, and must wait for that store.
    per_run = 4 * costs.copy_run + 2 * costs.copied_vector * (length // lanes + length % 4 + 1)
    per_pixel = costs.copy + frame_size(work) / length * per_run
    outputs = work.groups * work.filters * math.prod(work.outputs)
    filling = costs.numpy_calls + outputs * costs.numpy_element / 4
    return work.axes[0].source * image_pixels(work) * per_pixel + filling


def least_cycles(work: Correlation) -> float:
    whole = _product(work, work.axes[0].source, image_pixels(work))
    return direct.least_summing(whole) + _adding_cycles(work)


def _one_step(work: Correlation) -> tuple[Correlation, int, int]:
    """Return the product of one step, the number of steps, and the bytes of a step's frames."""
    frame_bytes = frame_size(work) * work.vectors.itemsize
    batch, size = work.axes[0].source, image_pixels(work)
    most = max(work.cpu.l2 // 2 // frame_bytes, _AMPLE_PIXELS)
    most = max(min(most, work.workspace // 2 // frame_bytes), 1)
    images, pixels = balanced(batch, largest(most // size, 1)), balanced(size, most)
    steps, held = ceil_div(batch, images) * ceil_div(size, pixels), images * pixels * frame_bytes
    # A weight that serves several products is packed once, ahead of them all.
    is_packed_ahead = work.is_bound or steps > 1
    rest = work._replace(workspace=largest(work.workspace - held, 0), is_bound=is_packed_ahead)
    return _product(rest, images, pixels), steps, held


def resized(like: OverlapAddPlan, work: Correlation) -> OverlapAddPlan:
    step, _, held = _one_step(work)
    product, cycles = direct.resized(like.product, step), schedule_like(like, work, 1).cycles
    scratch = product.scratch_bytes + held
    return OverlapAddPlan(cycles, scratch, product.threads, work, product.split, product)


def candidates(work: Correlation) -> Iterator[OverlapAddPlan]:
    step, steps, held = _one_step(work)
    product = direct.plan_direct(step)
    per_step = product.cycles + work.costs.numpy_phase + estimate.written(held, held, work)
    cycles, panels = steps * per_step + _adding_cycles(work), product.panels
    if step.is_bound and not work.is_bound:
        cycles += panels.total * packing_cycles(product.work, panels, False)
    scratch = product.scratch_bytes + held
    yield OverlapAddPlan(cycles, scratch, product.threads, work, product.split, product)
