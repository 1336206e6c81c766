"""Plans the row_dots kernel: the taps that a task sums at once, and their time."""

import math
from collections.abc import Iterator

from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.plans import Plan
from opreg_numba._runtime.boxes import Split, balanced
from opreg_numba._target.sizes import LONGEST_MASKED, ceil_div

_MOST_SUMS = 10  # these, a gradient and a pixel fit any CPU's registers
_MOST_COLUMNS = 7


def why_unsupported(work: Correlation) -> str | None:
    x = work.axes[-1]
    if work.has_holes:
        return "a data dilation"
    if x.stride > 1:
        return f"stride {x.stride}"
    if x.source_stride != 1 or x.target_stride != 1:
        return "pixels that lie apart"
    if max(x.source, x.target + x.taps * x.dilate + abs(x.pad)) > LONGEST_MASKED:
        return f"a row of over {LONGEST_MASKED} pixels"
    return None if work.channels and work.axes[0].target else "nothing to sum"


def _split(work: Correlation) -> Split:
    """Divide the weight: its channels, its z, y and x taps, its groups and its filters."""
    taps = [axis.taps for axis in work.axes[1:]]
    columns = balanced(taps[2], _MOST_COLUMNS)
    tile = balanced(taps[1], _MOST_SUMS // columns), columns
    return Split((work.channels, *taps, work.groups, work.filters), (1, 1, *tile, 1, 1))


def least_cycles(work: Correlation) -> float:
    costs, split, (*outer, x) = work.costs, _split(work), work.axes
    sums, rows = math.prod(split.sizes), math.prod(axis.target for axis in outer)
    per_vector = max((sums + 1) * costs.unaligned_load, costs.fma_latency)
    # A vector at each end of a row is masked, which takes about twice as long.
    per_row = costs.sweep + (ceil_div(x.target, work.vectors.lanes) + 2) * per_vector
    return split.tasks * (costs.task + sums * costs.row_tile + rows * per_row)


def candidates(work: Correlation) -> Iterator[Plan]:
    split = _split(work)
    # Each task reads a plane of the data and one of the gradient, which its neighbours share.
    planes = math.prod(work.source.sizes) + math.prod(work.target.sizes)
    nbytes = planes * work.vectors.itemsize
    cycles = estimate.streamed(least_cycles(work), split.tasks * nbytes, nbytes, work)
    yield Plan(*estimate.on_threads(cycles, split.tasks, work, 0), work, split)
