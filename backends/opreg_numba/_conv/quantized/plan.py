"""Plans an 8-bit layer for one dot instruction.

A dot instruction multiplies a word of the source, which is a few values that lie side by side. What
they are depends on the kernel:

- direct: neighbouring channels.
- depthwise: pixels along x, of one channel. The source is staged one vector of channels at a time,
  and the gather tile turns each load into words.
- strips: one channel's pixels in a few rows, which are read in place.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opreg import Problem
from opreg.convolution import Geometry
from opreg.extend import dtype_name
from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Correlation, Phase, correlation_of
from opreg_numba._conv.common.panels import Panels, panels_of, splits
from opreg_numba._conv.common.plans import BoxPlan, cheapest
from opreg_numba._conv.common.resizing import box_like, schedule_like, split_like
from opreg_numba._conv.direct.plan import BOX_PIXELS, target_buffer
from opreg_numba._conv.strips import plan as strips
from opreg_numba._micro.buffers import Buffer, in_place, interleaved
from opreg_numba._runtime.boxes import Split, balanced, run_boxes
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.dots import PLAIN_PAIRS, Dot
from opreg_numba._target.sizes import CACHE_LINE, ceil_div
from opreg_numba._target.types import FLOAT32, INT8, INT32, UINT8, Element, Types, Vectors

MOST_TERMS = 2**31 // 255**2  # so that no sum can overflow an int32
_MOST_PHASES, MOST_OFFSET = 256, 2**40
_PATCH_SIDES = (4, 8, 16, 32)
_WORD_REGISTERS = 3  # what the strips kernel needs to make a word
_ELEMENTS = {each.name: each for each in (UINT8, INT8, INT32, FLOAT32)}


@dataclass
class _Words:
    """What every 8-bit plan adds to a float one.

    Attributes:
        data: The source's type. Floats are rounded to bytes once they are staged.
    """

    panels: Panels
    dot: Dot
    data: Element

    @property
    def data_bytes(self) -> Element:
        return UINT8 if self.data.is_float else self.data

    @property
    def operand(self) -> Element:
        """The type that the source is converted to."""
        return self.dot.source

    @property
    def table_panels(self) -> Panels:
        """How the epilogue's table divides the filters."""
        return self.panels


@dataclass
class WordBoxPlan(_Words, BoxPlan):
    """A plan for the gather tile, whose tasks take one group at a time."""

    @property
    def carriers(self) -> tuple[Vectors, Vectors]:
        """The vectors that copy the source, and those that copy the target."""
        output = self.work.vectors.types.output
        return moving(self.work, self.data).vectors, moving(self.work, output).vectors


@dataclass
class WordStripPlan(_Words, strips.StripPlan):
    """A plan for strips. The last panel overlaps the one before, if it would be short."""

    @property
    def rows_per_word(self) -> int:
        return balanced(self.work.taps // self.work.axes[3].taps, self.dot.taps)


QuantizedPlan = WordBoxPlan | WordStripPlan


def output_of(problem: Problem) -> Element:
    # A byte is stored in the same way whatever its sign, so only a residual's sign matters.
    output = dtype_name(problem.inputs.get("residual", problem.output).dtype)
    is_byte = output.endswith("int8") and "residual" not in problem.inputs
    return UINT8 if is_byte else _ELEMENTS[output]


def work_of(problem: Problem, cpu: Cpu, dot: Dot) -> Correlation:
    types = Types(dot.source, INT32, INT32, output_of(problem), dot)
    return correlation_of(problem, cpu, Vectors(types, cpu.vector_bytes // INT32.itemsize))


def data_of(problem: Problem) -> Element:
    return _ELEMENTS[dtype_name(problem.inputs["data"].dtype)]


def staged_bytes(data: Element) -> int:
    """Return the scratch that one value of the source takes, until it is a byte."""
    return 1 + data.itemsize * data.is_float


def moving(work: Correlation, element: Element) -> Correlation:
    """Return the problem with the vectors that copy items of this size."""
    carrier = UINT8 if element.itemsize == 1 else element
    return work._replace(vectors=Vectors.carrying(work.cpu, carrier))


def why_unsupported(problem: Problem, cpu: Cpu, algorithm: str) -> str | None:
    shape = Geometry.of(problem)
    if not shape.products or 0 in shape.image:
        return "an empty array"
    work = work_of(problem, cpu, PLAIN_PAIRS)
    if work.channels * work.taps > MOST_TERMS:
        return f"{work.channels * work.taps} terms in a sum, more than {MOST_TERMS}"
    if work.phase_count > _MOST_PHASES:
        return f"holes in {work.phase_count} phases, more than {_MOST_PHASES}"
    if max(max(a.stride, a.dilate, abs(a.pad)) for a in work.axes) > MOST_OFFSET:
        return f"a stride, dilation or pad above {MOST_OFFSET}"
    if algorithm == "strips":
        return strips.why_unsupported(work)
    window = math.prod(axis.receptive_field()[1] for axis in work.axes)
    # It is staged up to its bytes, and perhaps again as 16-bit values.
    needed = (
        (staged_bytes(data_of(problem)) + 2)
        * window
        * max(work.channels + CACHE_LINE, work.vectors.lanes)
    )
    return f"a window of {needed / 2**20:.0f} MB" if needed > work.workspace else None


def is_merged(work: Correlation, panels: Panels, dot: Dot, x: Phase) -> bool:
    """Say whether a word runs on into the next pixel, as it must to be full with 3 channels."""
    return x.offset_step == 1 and x.taps > 1 and panels.depth % dot.taps != 0


def _depth(work: Correlation, panels: Panels, dot: Dot) -> int:
    """Count the words that a filter has in all phases."""
    *outer, x = (axis.phases() for axis in work.axes)
    per_row = sum(
        ceil_div(phase.taps * panels.depth, dot.taps)
        if is_merged(work, panels, dot, phase)
        else phase.taps * ceil_div(panels.depth, dot.taps)
        for phase in x
    )
    return per_row * math.prod(sum(phase.taps for phase in phases) for phases in outer)


def panels_for(work: Correlation, dot: Dot, is_depthwise: bool) -> Panels:
    spare = 1 + (not dot.accumulates)  # for the source's word, and for a product before it is added
    tiles = tuple(
        (height, breadth)
        for height, breadth in work.cpu.gather_tiles
        if (height + 1) * breadth + spare <= work.cpu.registers
        and (breadth == 1 or not is_depthwise)
    )
    return panels_of(work._replace(cpu=work.cpu._replace(gather_tiles=tiles)), is_depthwise)


def _source_buffer(
    work: Correlation, panels: Panels, dot: Dot, data: Element, box: tuple[int, ...]
) -> Buffer:
    tensor, windows = work.source, work.windows(box)
    has_whole_words = panels.depth % dot.taps == 0 and tensor.channel_stride == 1
    if has_whole_words and data == dot.source and work.is_unpadded:
        return in_place(tensor, windows, panels.channels)
    room = panels.width if panels.is_depthwise else panels.channels
    return interleaved(tensor, windows, panels.channels, work.vectors, room)


def _boxes(work: Correlation, is_depthwise: bool) -> list[tuple[int, ...]]:
    extents = *_, y, x = work.positions
    boxes = run_boxes(extents, BOX_PIXELS, work.threads)
    if is_depthwise:  # a patch has a smaller halo than a few whole rows
        boxes += [(1, 1, balanced(y, a), balanced(x, b)) for a in _PATCH_SIDES for b in (16, 32)]
    return list(dict.fromkeys(boxes))


def _candidates(
    work: Correlation, dot: Dot, data: Element, is_depthwise: bool
) -> Iterator[WordBoxPlan]:
    costs, panels = work.costs, panels_for(work, dot, is_depthwise)
    reading, writing = moving(work, data), moving(work, work.vectors.types.output)
    extents, depth = work.positions, _depth(work, panels, dot)
    panel_bytes, phases = 4 * depth * panels.width, work.phase_count
    per_term = costs.lanewise_fma if is_depthwise else costs.fma
    for box in _boxes(work, is_depthwise):
        source = _source_buffer(reading, panels, dot, data, box)
        target = target_buffer(writing, panels, box)
        boxes = Split(extents, box).boxes
        rows = math.prod(box) if is_depthwise else ceil_div(math.prod(extents), boxes)
        compute = phases * estimate.products(rows, depth / phases, panels.tile, per_term, work)
        compute = estimate.streamed(compute, panel_bytes, panel_bytes * panels.total, work)
        compute *= 1 + costs.spilled_source * estimate.spilled(source.size, work.cpu.l2)
        staging = estimate.copy(source, reading)
        if is_depthwise:
            # Neighbouring groups share the lines of a box, which should stay in the first cache.
            lines = (source.pixels + rows) * min(work.groups, CACHE_LINE)
            staging = costs.copy + source.pixels * costs.tile_load
            staging *= 1 + estimate.spilled(lines, work.cpu.l1)
        per_panel = costs.panel + compute + estimate.copy(target, writing)
        chunks = panels.groups, ceil_div(4 * CACHE_LINE, panels.channels), 1
        scratch = (staged_bytes(data) + 2) * source.size + target.size * writing.vectors.itemsize
        for split in splits(work, panels, Split(extents, box), chunks):
            stagings = boxes * panels.groups * split.counts[5]
            cycles = split.tasks * costs.task + stagings * staging
            cycles += boxes * panels.total * per_panel
            schedule = estimate.on_threads(cycles, split.tasks, work, scratch)
            yield WordBoxPlan(*schedule, work, split, source, target, panels, dot, data)


def resized(like: QuantizedPlan, work: Correlation) -> Any:
    """Carry a plan over to the same layer at other sizes, or return None."""
    if isinstance(like, WordStripPlan):
        return strips.resized(like, work)
    split, panels = split_like(like, work.positions, work.threads), like.panels
    if panels.is_depthwise:
        split = Split(split.extents, (*box_like(like, work.positions), *like.split.sizes[4:]))
    source = _source_buffer(moving(work, like.data), panels, like.dot, like.data, split.box)
    target = target_buffer(moving(work, work.vectors.types.output), panels, split.box)
    schedule = schedule_like(like, work, split.tasks)
    return WordBoxPlan(*schedule, work, split, source, target, panels, like.dot, like.data)


def plan_of(problem: Problem, cpu: Cpu, dot: Dot, algorithm: str) -> QuantizedPlan:
    work, data = work_of(problem, cpu, dot), data_of(problem)
    if algorithm != "strips":
        return cheapest(_candidates(work, dot, data, algorithm == "depthwise"), work.workspace)
    # Like the other 8-bit plans, it counts no time for packing the weight.
    narrow = cpu._replace(registers=cpu.registers - _WORD_REGISTERS)
    [plan] = strips.candidates(work._replace(cpu=narrow, is_bound=True))
    # It lists the address of each load of a tile, and holds a pixel of padding.
    taps, tile = work.axes[3].taps, plan.tile
    loads = work.taps // taps * ceil_div(taps, tile.lengths[0]) * (tile.loads + work.vectors.lanes)
    plan.scratch_bytes += plan.threads * (8 * loads + work.groups)
    return WordStripPlan(**vars(plan), panels=panels_for(work, dot, True), dot=dot, data=data)
