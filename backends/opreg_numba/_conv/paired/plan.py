"""Plans the paired kernel: the direct kernel's boxes, with a scaled copy of their rows."""

import math
from collections.abc import Iterator

from opreg.sizes import smallest
from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.panels import Panels, panels_of, splits
from opreg_numba._conv.common.resizing import schedule_like, split_like
from opreg_numba._conv.direct.plan import DirectPlan, source_buffer, storing_cycles, target_buffer
from opreg_numba._micro.buffers import Buffer
from opreg_numba._runtime.boxes import Split, balanced, run_boxes
from opreg_numba._target.sizes import ceil_div, round_up

HEIGHT = 4  # the rows of a tile
CHUNK = 8  # the terms of one turn of its loop
ROW_HEADER = 8  # the room for each row in its tile's header
_BOX_PIXELS = (4, 32, 48, 64, 96, 128)
_LEAST_BLOCK = 96  # terms. Fewer would not repay storing the sums between blocks.
_NO_GAIN = 1.1  # a handicap, which leaves a call that would pair nothing to the direct kernel


class PairedPlan(DirectPlan):
    @property
    def spare_size(self) -> int:
        return _spare_size(self.work, self.panels, self.split.box)


def depth_of(work: Correlation) -> int:
    return work.channels * work.taps


def block_of(work: Correlation, panels: Panels) -> int:
    """Cut the sum into blocks of whole chunks, so that two of a panel's fit the first cache."""
    fitting = work.cpu.l1 * 3 // 8 // (panels.width * work.vectors.itemsize)
    return balanced(depth_of(work) // CHUNK, max(fitting, _LEAST_BLOCK) // CHUNK) * CHUNK


def rows_size(work: Correlation, box: tuple[int, ...]) -> int:
    """Return the scratch for the copy of a box's rows."""
    return round_up(math.prod(box), HEIGHT) * (ROW_HEADER + depth_of(work))


def _spare_size(work: Correlation, panels: Panels, box: tuple[int, ...]) -> int:
    """Return the scratch for a widened block of a panel, and for the sums between blocks."""
    return (block_of(work, panels) + round_up(math.prod(box), HEIGHT)) * panels.width


def why_unsupported(work: Correlation) -> str | None:
    if work.vectors.itemsize != 4:
        return work.vectors.element.name
    if work.groups > 1 or work.has_holes:
        return "groups, or holes in the data"
    if not work.channels or work.channels % CHUNK:
        return f"{work.channels} channels"
    if any(axis.taps > 1 and axis.weight_stride < work.weight_strides[2] for axis in work.axes):
        return "a window whose channels are not innermost"
    breadth = panels_of(work, False).tile[1]
    registers = breadth * (HEIGHT + 2) + 4  # for the sums, and for a pair of each operand
    return None if breadth > 1 and registers <= work.cpu.registers else f"{work.filters} filters"


def _summing(work: Correlation, panels: Panels, rows: int) -> float:
    costs, depth = work.costs, depth_of(work)
    # Products of 16-bit floats are exact, so the tile takes direct sums of them.
    per_term = costs.fma * _NO_GAIN if work.narrow else costs.paired_fma
    per_vector = depth * per_term + 4 * costs.tile_vector * (depth // block_of(work, panels))
    return ceil_div(rows, HEIGHT) * (costs.paired_tile + HEIGHT * panels.tile[1] * per_vector)


def _scaling(work: Correlation, rows: int) -> float:
    return rows * (work.costs.paired_row + depth_of(work) * work.costs.paired_term)


def _whole_tiles(work: Correlation, box: tuple[int, ...]) -> tuple[int, ...]:
    return (*box[:3], smallest(round_up(box[3], HEIGHT), work.positions[3]))


def _buffers(work: Correlation, panels: Panels, box: tuple[int, ...]) -> tuple[Buffer, Buffer]:
    source = source_buffer(work, panels, box, 1, may_be_planar=False)
    return source, target_buffer(work, panels, box)


def candidates(work: Correlation) -> Iterator[PairedPlan]:
    itemsize, costs, panels = work.vectors.itemsize, work.costs, panels_of(work, False)
    panel_bytes = depth_of(work) * panels.width * itemsize
    for uneven in run_boxes(work.positions, _BOX_PIXELS, work.threads):
        boxes = Split(work.positions, box := _whole_tiles(work, uneven))
        (source, target), copied = _buffers(work, panels, box), rows_size(work, box)
        rows = ceil_div(math.prod(work.positions), boxes.boxes)
        padded = math.prod(work.positions) * round_up(math.prod(box), HEIGHT) // math.prod(box)
        summing = _summing(work, panels, padded) / boxes.boxes
        compute = estimate.streamed(summing, panel_bytes, panel_bytes * panels.total, work)
        compute *= 1 + costs.spilled_products * estimate.spilled(copied * itemsize, work.cpu.l2)
        storing = storing_cycles(work, target)
        per_task = costs.task + estimate.copy(source, work) + _scaling(work, rows)
        scratch = (source.size + target.size + copied + _spare_size(work, panels, box)) * itemsize
        for split in splits(work, panels, boxes, (1,)):
            cycles = panels.total * boxes.boxes * (costs.panel + compute + storing)
            cycles += split.tasks * per_task
            schedule = estimate.on_threads(cycles, split.tasks, work, scratch)
            yield PairedPlan(*schedule, work, split, source, target, panels, False, 0)


def resized(like: PairedPlan, work: Correlation) -> PairedPlan:
    split = split_like(like, work.positions, work.threads)
    split = Split(split.extents, (*_whole_tiles(work, split.box), *split.sizes[4:]))
    schedule = schedule_like(like, work, split.tasks)
    source, target = _buffers(work, like.panels, split.box)
    return PairedPlan(*schedule, work, split, source, target, like.panels, False, 0)


def least_cycles(work: Correlation) -> float:
    panels, rows = panels_of(work, False), math.prod(work.positions)
    return panels.total * _summing(work, panels, rows) + _scaling(work, rows)
