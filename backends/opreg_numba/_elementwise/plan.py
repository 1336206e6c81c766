"""Cuts a broadcast output into blocks, and says where each input's part of a block lies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opreg.sizes import Size as OpenSize
from opreg.sizes import exceeds, smallest
from opreg_numba._jit.records import Size, Table
from opreg_numba._runtime.boxes import balanced
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._runtime.tables import offsets, steps
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import Vectors

Shape = tuple[int, ...]


class Digit(NamedTuple):
    """One axis of the grid of blocks, and how far each input moves from one block to the next."""

    count: Size
    steps: Table


class Operand(NamedTuple):
    """How to expand an input's part of a block, as runs of equal length.

    Attributes:
        is_in_place: Whether that part has the block's shape already, and so is read as it lies.
        is_repeated: Whether a run is one element over and over, and not a stretch of the input.
        starts: Where each run starts in the input, counted from the first.
        buffer: Where it is expanded to, in the scratch.
    """

    is_in_place: Size
    is_repeated: Size
    run: Size
    starts: Table
    buffer: Size


class Blocks(NamedTuple):
    """The blocks of one problem. Sizes count elements.

    Attributes:
        span: The stretch of the output that the first digit cuts up. Its last block may be short.
        digits: The fastest first.
        spare: Room in the scratch for the result of a block that is shorter than a vector.
    """

    count: Size
    size: Size
    span: Size
    digits: list[Digit]
    digit_count: Size
    operands: list[Operand]
    operand_count: Size
    spare: Size


class _Axis(NamedTuple):
    """An axis of the output, and each input's stride along it, which is 0 where it is broadcast."""

    size: int
    strides: list[int]


def _merged_axes(output: Shape, inputs: Sequence[Shape]) -> list[_Axis]:
    """List the axes, the fastest first. Neighbours that broadcast the same inputs become one."""
    axes: list[_Axis] = []
    passed, last_pattern = [1] * len(inputs), None
    for back, size in enumerate(reversed(output), 1):
        if size == 1:
            continue
        pattern = [back <= len(shape) and shape[-back] > 1 for shape in inputs]
        strides = [stride * has for stride, has in zip(passed, pattern, strict=True)]
        if pattern == last_pattern:
            axes[-1] = _Axis(axes[-1].size * size, axes[-1].strides)
        else:
            axes.append(_Axis(size, strides))
        passed = [n * size if has else n for n, has in zip(passed, pattern, strict=True)]
        last_pattern = pattern
    return axes or [_Axis(1, passed)]


def _operand(box: Sequence[_Axis], index: int, buffer: int) -> Operand:
    # An open size stays in, though it may be 1, so that one plan serves either case.
    wide = (axis for axis in box if isinstance(axis.size, OpenSize) or axis.size > 1)
    axes = [(axis.size, axis.strides[index]) for axis in wide]
    is_repeated, run = bool(axes) and not axes[0][1], 1
    while axes and is_repeated == (not axes[0][1]):
        run *= axes.pop(0)[0]
    starts = offsets(*(steps(size, stride) for size, stride in reversed(axes)))
    return Operand(not axes and not is_repeated, is_repeated, run, starts, buffer)


def _alignment(row: int, lanes: int) -> int:
    """Return how many rows make whole vectors."""
    rows = lanes
    for power in range(1, lanes.bit_length()):
        rows -= (lanes >> power) * exceeds(1, row % (1 << power))
    return rows


def plan_blocks(
    output: Shape, inputs: Sequence[Shape], vectors: Vectors, cpu: Cpu, scratch: ScratchLayout
) -> Blocks:
    axes = _merged_axes(output, inputs)
    # The expanded inputs take up to half of the cache, and the others stream through the rest.
    broadcast = sum(not all(axis.strides[i] for axis in axes) for i in range(len(inputs)))
    room = cpu.l1 // 2 // max(broadcast, 2) // vectors.itemsize
    whole, row = [], 1
    while len(axes) > 1 and row * axes[0].size <= room:
        whole.append(axes.pop(0))
        row *= whole[-1].size
    cut, *outer = axes
    rows, aligned = room // row, _alignment(row, vectors.lanes)
    rows -= rows % aligned * exceeds(rows, aligned)
    rows = smallest(rows, cut.size, round_up(balanced(cut.size, rows), aligned))
    digits = [Digit(ceil_div(cut.size, rows), tuple(rows * stride for stride in cut.strides))]
    digits += [Digit(axis.size, (*axis.strides,)) for axis in outer]
    box = [*whole, _Axis(rows, cut.strides)]
    # A run is written in whole vectors, so the last one may pass the end of the block.
    buffers = [scratch.reserve(rows * row + vectors.lanes) for _ in inputs]
    return Blocks(
        count=math.prod(digit.count for digit in digits),
        size=rows * row,
        span=cut.size * row,
        digits=digits,
        digit_count=len(digits),
        operands=[_operand(box, index, buffer) for index, buffer in enumerate(buffers)],
        operand_count=len(inputs),
        spare=scratch.reserve(vectors.lanes),
    )
