"""A dynamically quantised 1x1 layer, or product, which multiplies bytes on any CPU that can.

The usual operands are unsigned data and signed weights. Here the signs change sides: the data, less
its zero point, is signed, and the weights are unsigned. Most of such data is near 0, because a few
outliers set its range. So a run of 16 channels is nearly always small enough that its products with
any weights add up in 16 bits, and x86's `vpmaddubsw` cannot saturate. Staging checks each run, and
splits one that is too large into `low + 16 * high`, which both are small. The high parts are
listed, and are multiplied after the rest.

The tile keeps one run's weights in registers, and adds to the sums of all rows in the first cache.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg import Problem
from opreg.sizes import largest, smallest
from opreg_numba._conv.quantized import dynamic
from opreg_numba._conv.quantized.dynamic import Range, Rounding
from opreg_numba._conv.quantized.methods import byte_dot
from opreg_numba._jit import codegen, integers
from opreg_numba._jit.ir import (
    Flag,
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    branches,
    call,
    joined,
    loop,
    minimum,
    only_if,
    prefetch,
)
from opreg_numba._jit.records import Code, Output, Size, Weights, is_present
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import epilogue
from opreg_numba._micro.epilogue import Activation
from opreg_numba._runtime import scratch
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout, threads_for
from opreg_numba._runtime.launch import SCRATCH_HEADER_WORDS
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.dots import Dot
from opreg_numba._target.sizes import CACHE_LINE, ceil_div, round_up
from opreg_numba._target.types import FLOAT32, INT8, INT16, INT32, UINT8, Types, Vectors

_WORDS = 4
_RUN = 4 * _WORDS  # channels
_HIGH_BITS = 4
_LARGEST = 127  # as an int8 holds, and as can be multiplied by 255 within an int16
_MOST_ROWS, _FEWEST_ROWS = 128, 8  # in a box: the sums stay in the first cache, the weights pay
_TASKS_PER_THREAD = 4
_AHEAD_BYTES = 2048
# The last words of a thread's scratch header: the box that is staged, plus 1, and its high parts.
_STAGED_BOX, _HIGH_COUNT = SCRATCH_HEADER_WORDS - 2, SCRATCH_HEADER_WORDS - 1
_HIGH_WORDS = 4  # 64-bit ones for each high part: its run, its row, and its bytes
_ARGUMENTS = ("out", "data", "weight", "weight_scale", "weight_zero_point", "bias", "residual")


class _Variant(NamedTuple):
    vectors: Vectors
    breadth: int

    @property
    def width(self) -> int:
        return self.breadth * self.vectors.lanes

    @property
    def dot(self) -> Dot:
        assert self.vectors.types.dot is not None
        return self.vectors.types.dot


class _Arrays(NamedTuple):
    """`shift` is what each filter's weights lack, as they are packed."""

    out: Output
    data: Output
    weight: Weights
    scale: Output
    shift: Pointer
    bias: Output
    residual: Output


class _Job(NamedTuple):
    """A task takes a box of rows, and a share of the panels.

    Attributes:
        lows: Where in scratch the box lies, as [run][row][channel], with room for `pitch` rows.
        highs, totals, sums: Where the high parts lie, each row's total, and a panel's sums.
    """

    stage: Code
    range: Range
    activation: Activation
    rows: Size
    channels: Size
    filters: Size
    box_rows: Size
    shares: Size
    share_filters: Size
    pitch: Size
    lows: Size
    highs: Size
    totals: Size
    sums: Size


def _folded(values: Vector, lanes: int) -> Vector:
    """Add the halves of a vector to each other, until it has so many lanes."""
    while (half := values.lanes // 2) >= lanes:
        values = values.shuffled(range(half)) + values.shuffled(range(half, 2 * half))
    return values


def _is_too_large(dot: Dot, steps: Vector) -> Flag:
    if not dot.widener:
        return (steps.intrinsic("smax", 0 - steps) > _LARGEST).any()
    # Channels 0 and 1 of each word go into one sum, and 2 and 3 into another. Unsigned weights
    # take a sum furthest by meeting only its positive terms, or only its negative ones.
    positive = steps.intrinsic("smax", steps.like(0))
    both = joined([_folded(each, _RUN // 2) for each in (positive, positive - steps)])
    both += both.shuffled([lane ^ 4 for lane in range(_RUN)])
    both += both.shuffled([lane ^ 1 for lane in range(_RUN)])
    return (both > _LARGEST).any()


@Routine.light
def _stage(variant: _Variant, job: _Job, data: Output, rows: Int, memory: Int) -> None:
    rounding, count = Rounding(memory, _RUN), Variable(Int.of(0))
    zeros = rounding.scale.bits().like(0)
    for row in loop(rows):
        total = Variable(_folded(zeros, _RUN // 2))
        for channel in loop(0, job.channels, _RUN):
            source, values = data + (row * job.channels + channel), Variable(zeros.viewed(FLOAT32))
            for is_whole in branches(channel + _RUN <= job.channels):
                mask = None if is_whole else Mask.first(job.channels - channel, _RUN)
                values.value = source.load(_RUN, mask)
            steps = rounding.steps(values.value)
            total.value += _folded(steps, _RUN // 2)
            low = Variable(steps.converted(INT16))
            with only_if(_is_too_large(variant.dot, low.value)):
                # Shifted without its sign, it is wrong only in bits that the bytes leave out.
                high = (low.value + 2 ** (_HIGH_BITS - 1)) >> _HIGH_BITS
                low.value -= high << _HIGH_BITS
                entry = Words(memory + job.highs) + count.value * _HIGH_WORDS
                entry[0], entry[1] = channel, row
                Pointer.at((entry + 2).address, INT8).store(high.converted(INT8))
                count.value += 1
            place = memory + job.lows + (channel * job.pitch + row * _RUN)
            Pointer.at(place, INT8).store(low.value.converted(INT8))
        (Pointer.at(memory + job.totals, INT32) + row).store(_folded(total.value, 1))
    Words(memory)[_HIGH_COUNT] = count.value


def _weights(variant: _Variant, panel: Pointer, channel: Int) -> list[Vector]:
    lanes, start = variant.vectors.lanes, panel + channel * (variant.width // 4)
    return [(start + at).load(lanes) for at in range(0, _WORDS * variant.width, lanes)]


def _add_run(
    variant: _Variant, run: Pointer, weights: list[Vector], sums: Pointer, factor: int = 1
) -> None:
    lanes, breadth = variant.vectors.lanes, variant.breadth
    words = [(run + word).broadcast(lanes) for word in range(_WORDS)]
    for index in range(breadth):
        place, pairs = sums + index * lanes, [*zip(weights[index::breadth], words, strict=True)]
        place.store(integers.plus_dots(variant.dot, place.load(lanes), pairs, factor))


def _multiply(
    variant: _Variant, job: _Job, panel: Pointer, shift: Pointer, rows: Int, memory: Int
) -> None:
    width, sums = variant.width, panel.like(memory + job.sums)
    shifts = shift.load(width)
    for row in loop(rows):
        (sums + row * width).store(
            shifts * (panel.like(memory + job.totals) + row).broadcast(width)
        )
    for channel in loop(0, job.channels, _RUN):
        weights = _weights(variant, panel, channel)
        for line in range(0, _RUN * width, CACHE_LINE):
            prefetch(Int.of(panel) + channel * width + (_AHEAD_BYTES + line))
        runs = panel.like(memory + job.lows + channel * job.pitch)
        for row in loop(rows, may_be_empty=False):
            _add_run(variant, runs + row * _WORDS, weights, sums + row * width)
    for number in loop(Words(memory)[_HIGH_COUNT]):
        entry = Words(memory + job.highs) + number * _HIGH_WORDS
        weights, run = _weights(variant, panel, entry[0]), panel.like((entry + 2).address)
        _add_run(variant, run, weights, sums + entry[1] * width, 2**_HIGH_BITS)


def _finish(
    variant: _Variant, job: _Job, arrays: _Arrays, start: Int, first: Int, rows: Int, memory: Int
) -> None:
    """Turn a panel's sums into results. It begins at filter `first`, and output `start`."""
    width, sums = variant.width, Pointer.at(memory + job.sums, FLOAT32)
    factors = (arrays.scale + first).load(width) * Rounding(memory, width).scale
    bias = Variable(factors.like(0))
    with only_if(arrays.bias.is_present()):
        bias.value = (arrays.bias + first).load(width)
    for is_whole in branches(first + width <= job.filters):
        mask = None if is_whole else Mask.first(job.filters - first, width)
        for row in loop(rows):
            whole = integers.converted((sums + row * width).load(width).bits(), INT32, FLOAT32)
            real = Variable(bias.value.plus_product(whole, factors))
            with only_if(arrays.residual.is_present()):
                real.value += (arrays.residual + (start + row * job.filters)).load(width, mask)
            (sums + row * width).store(real.value)
        with only_if(is_present(job.activation)):
            epilogue.activate_all(variant.vectors, job.activation, sums, rows * variant.breadth)
        for row in loop(rows):
            (arrays.out + (start + row * job.filters)).store((sums + row * width).load(width), mask)


@Routine.light
def _run_task(variant: _Variant, job: _Job, arrays: _Arrays, memory: Int, task: Int) -> None:
    box, share = task // job.shares, task % job.shares * job.share_filters
    row = box * job.box_rows
    rows, notes = minimum(job.box_rows, job.rows - row), Words(memory)
    with only_if(dynamic.is_first_task(memory) > 0):
        dynamic.find_range(job.range, arrays.data, memory)
    with only_if(~notes[_STAGED_BOX].equals(box + 1)):
        notes[_STAGED_BOX] = box + 1
        call(job.stage, job, arrays.data + row * job.channels, rows, memory)
    depth = (job.channels + (_RUN - 1)) // _RUN * _WORDS
    for first in loop(share, minimum(share + job.share_filters, job.filters), variant.width):
        _multiply(variant, job, arrays.weight + first * depth, arrays.shift + first, rows, memory)
        _finish(variant, job, arrays, row * job.filters + first, first, rows, memory)


def _job_for(problem: Problem, cpu: Cpu, variant: _Variant) -> Job:
    (filters, *_, channels), width = problem.inputs["weight"].shape, variant.width
    rows, depth = math.prod(problem.output.shape[:-1]), round_up(channels, _RUN)
    panels, layout = ceil_div(filters, width), ScratchLayout(1)
    cycles = (rows + 4) * (panels * variant.breadth * (depth + 2 * _RUN) // 5 + depth)
    threads = threads_for(cycles, problem, cpu)
    most = max(min(_MOST_ROWS, cpu.l2 // 4 // depth), _FEWEST_ROWS)
    # Threads that share a box each stage it, so they take boxes of their own if there are enough.
    apart = largest(smallest(threads, rows // _FEWEST_ROWS), 1)
    box_rows = ceil_div(rows, round_up(ceil_div(rows, most), apart))
    boxes, pitch = ceil_div(rows, box_rows), box_rows // 2 * 2 + 1
    wanted = ceil_div(1 + (_TASKS_PER_THREAD * threads - 1) * smallest(threads - 1, 1), boxes)
    share = ceil_div(panels, wanted)
    record = _Job(
        stage=_stage.compile(variant),
        range=dynamic.range_of(problem, cpu),
        activation=epilogue.formula_of(problem, variant.vectors),
        rows=rows,
        channels=channels,
        filters=filters,
        box_rows=box_rows,
        shares=ceil_div(panels, share),
        share_filters=share * width,
        pitch=pitch,
        totals=layout.reserve(INT32.itemsize * box_rows),
        sums=layout.reserve(INT32.itemsize * width * (box_rows + epilogue.INTERLEAVED)),
        lows=layout.reserve(depth * pitch),
        highs=layout.reserve(8 * _HIGH_WORDS * (depth // _RUN) * box_rows),
    )
    task = _run_task.compile(variant)
    return Job(task, record, boxes * record.shares, threads, layout, cycles // threads)


def _panels(weight: NDArray[Any], width: int, flip: int) -> NDArray[Any]:
    """Lay out [panel][word][filter][byte]. A weight of zero may pad it, as it meets only zeros."""
    matrix = weight.reshape(len(weight), -1).view(np.uint8)
    filters, depth = round_up(len(matrix), width), round_up(matrix.shape[1], _RUN)
    if matrix.shape != (filters, depth):
        matrix = np.pad(matrix, [(0, filters - len(matrix)), (0, depth - matrix.shape[1])])
    if matrix.strides[1] == 1:
        words = matrix.view(np.uint32).T
    else:  # NumPy is slow to transpose bytes, and quick to shift whole rows
        words = matrix.T[3::4].astype("<u4")
        for piece in (2, 1, 0):
            words <<= 8
            words |= matrix.T[piece::4]
    panels = scratch.lasting_bytes(matrix.size).view(np.uint32).reshape(-1, depth // 4, width)
    turned = words.reshape(depth // 4, -1, width).swapaxes(0, 1)
    np.bitwise_xor(turned, np.uint32(flip * 0x01010101), out=panels)
    return panels


class RunsOp(JobOp):
    packs_views = True

    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        dot = byte_dot(cpu, codegen.features())
        assert dot is not None
        vectors = Vectors(Types(UINT8, INT32, INT32, FLOAT32, dot), cpu.vector_bytes // 4)
        variant, weight = _Variant(vectors, cpu.registers // (2 * _WORDS)), problem.inputs["weight"]
        self.adopt(_job_for(problem, cpu, variant))
        self._width, self._filters = variant.width, weight.shape[0]
        # How far the weights are moved to be of the type that the instruction takes.
        self._moved = int(np.iinfo(dot.source.name).min) - int(np.iinfo(weight.dtype).min)
        self.packing = self._width, self._filters, self._moved
        self._no_zero_point = self.pack("weight_zero_point", np.zeros((), np.int8))
        self._unpacked = {*problem.inputs} - {"data", "residual", *problem.constants}

    def pack(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        if name in ("data", "residual"):
            return np.ascontiguousarray(array)
        if name == "weight":
            return _panels(array, self._width, abs(self._moved))
        if name == "weight_zero_point":
            array = -self._moved - array.astype(np.int32)
        padded = np.zeros(round_up(self._filters, self._width), array.dtype)
        padded[: self._filters] = array
        return padded

    def _operands(self, arguments: Sequence[Any]) -> list[Any]:
        given = dict(zip(_ARGUMENTS, arguments, strict=False))
        for name in self._unpacked:
            given[name] = self.pack(name, given[name])
        if given.get("weight_zero_point") is None:
            given["weight_zero_point"] = self._no_zero_point
        return [*map(given.get, _ARGUMENTS)]

    def job_and_operands(self, arguments: Sequence[Any]) -> tuple[Job, Sequence[Any]] | None:
        return None if self._unpacked else (self.job, self._operands(arguments))

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        self.job.run(*self._operands([out, *inputs]))
