"""The direct kernel's two tasks: one for any box, and one for a few rows of a heavy weight."""

import functools
from typing import NamedTuple

from opreg_numba._conv.common import filters
from opreg_numba._conv.common.filters import Bank, Panel
from opreg_numba._conv.common.operands import Operands, walks_from
from opreg_numba._conv.common.packed import Packer, panel_weights
from opreg_numba._conv.direct import doubts
from opreg_numba._conv.direct.doubts import Grid
from opreg_numba._jit.ir import (
    Int,
    Mask,
    Pointer,
    Variable,
    Words,
    call,
    loop,
    only_if,
    select,
)
from opreg_numba._jit.records import NO_RECORDS, Code, Size, is_present
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.epilogue import Bias, finish
from opreg_numba._micro.gather_tile import Products, TileVariant, compute
from opreg_numba._micro.lookahead import TARGET, Lookahead
from opreg_numba._micro.staging import Region
from opreg_numba._runtime.tasks import Digit, Share, share_of
from opreg_numba._target.sizes import STREAMS
from opreg_numba._target.types import Vectors


class Restaging(NamedTuple):
    """For a tile that reads a copy of a box's rows, and a survey of the weight.

    Attributes:
        code: Makes the copy, as `code(recipe, box, row count, survey, copy)`. It returns 1 if the
            tile cannot take the box.
        rows: Where the copy lies in scratch.
        filters: Where in the survey the values for each filter start.
    """

    code: Code
    recipe: Size
    rows: Size
    filters: Size = 0


class Layer(NamedTuple):
    """What a task reads.

    Attributes:
        staged, sums, spare, spare_bias, compared: Where each of these buffers lies in scratch.
        grid: If there is one, a task does its box only where that is marked as doubtful.
        like_target: Stages a box of an array that has the target's shape, as the sums are laid out.
    """

    digits: list[Digit]
    bank: Bank
    packer: Packer
    products: Products
    source: Region
    target: Region
    staged: Size
    sums: Size
    spare: Size
    spare_bias: Size
    like_target: Region
    compared: Size
    ahead: Lookahead
    grid: Grid = NO_RECORDS
    restaging: Restaging = NO_RECORDS


@Routine.plain
def gather_task(vectors: Vectors, job: Layer, arrays: Operands, memory: Pointer, task: Int) -> None:
    share, is_wanted = share_of(job.digits, task), Variable(Int.of(1))
    with only_if(is_present(job.grid)):
        corner = [share.box[axis] * job.grid.periods[axis] for axis in range(4)]
        is_wanted.value = select(doubts.is_marked(job.grid, arrays.doubts, corner), 1, 0)
    with only_if(is_wanted.value > 0):
        compute_box(vectors, job, arrays, memory, share, task)


class _Box(NamedTuple):
    """A staged box. Without a `Restaging`, `rows` is the same, and no tile reads `survey`."""

    staged: Pointer
    rows: Pointer
    survey: Pointer
    doubt: Variable[Int]


def _stage_box(job: Layer, arrays: Operands, memory: Pointer, share: Share) -> _Box:
    source, channels = filters.channels_of(job.bank, share.groups, arrays.source, job.source)
    staged = staging.stage(
        job.source, share.box, source, memory + job.staged, channels, Words(memory)
    )
    rows, survey, doubt = (Variable(Int.of(start)) for start in (staged, 0, 0))
    with only_if(is_present(restaging := job.restaging)):
        rows.value = Int.of(memory + restaging.rows)
        survey.value = Int.of(arrays.survey + restaging.filters)
        doubt.value = call(
            restaging.code, restaging.recipe, staged, share.rows, arrays.survey, rows.value
        )
    return _Box(staged, staged.like(rows.value), memory.like(survey.value), doubt)


def compute_box(
    vectors: Vectors, job: Layer, arrays: Operands, memory: Pointer, share: Share, task: Int
) -> Int:
    """Return 1 if the tile cannot take the box, or a panel that this task packed."""
    bank, box = job.bank, _stage_box(job, arrays, memory, share)
    with only_if(box.doubt.value.equals(0)):
        walks = walks_from(job.ahead, job.digits, bank, job.source, arrays.source, task)
        code, size = Variable(job.products.code), Variable(Int.of(job.packer.size))
        with only_if(code.value.equals(0)):
            code.value, size.value = arrays.reader[0], arrays.reader[1]
        # The staged box stays in the second cache, and one panel's sums in the first.
        for group, panel, index in filters.each_panel(bank, share):
            results, sums, bias, addend = _panel_ends(vectors, job, arrays, memory, share, panel)
            offset = (group - share.groups[0]) * bank.staged_group + index * bank.staged_panel
            b = panel_weights(job.packer, panel, arrays.weight, memory, size.value, box.doubt)
            compared = memory + job.compared
            with only_if(arrays.compared.is_present()):
                data = arrays.compared + panel.first_filter * job.target.channel_stride
                staging.move(job.like_target, share.box, data, compared, panel.filters)
            with only_if(job.target.move > 0):
                walks.start(TARGET, job.target, share.box, results, panel.filters)
            compute(
                job.products,
                box.rows + offset,
                b,
                sums,
                share.rows,
                columns=panel.filters,
                bias=bias,
                addend=addend,
                compared=compared,
                walks=walks.address,
                spare=memory + job.spare,
                survey=box.survey + panel.first_filter,
                code=code.value,
            )
            staging.move(job.target, share.box, results, sums, panel.filters)
    return box.doubt.value


def _panel_ends(
    vectors: Vectors, job: Layer, arrays: Operands, memory: Pointer, share: Share, panel: Panel
) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    """Return a panel's start in the target, and where its box's sums, bias and addend lie."""
    first_filter = panel.first_filter * job.target.channel_stride
    results, residual = arrays.target + first_filter, arrays.residual.skip(first_filter)
    sums = staging.locate(job.target, share.box, results, memory + job.sums)
    bias = filters.panel_bias(vectors, job.bank, panel, arrays.bias, memory + job.spare_bias)
    addend = staging.fetch(job.like_target, share.box, residual, sums, panel.filters)
    return results, sums, bias, addend


@Routine.plain
def stream_task(
    tile: TileVariant, job: Layer, arrays: Operands, memory: Pointer, task: Int
) -> None:
    stream_box(tile, job, arrays, memory, share_of(job.digits, task))


def stream_box(
    tile: TileVariant, job: Layer, arrays: Operands, memory: Pointer, share: Share
) -> Int:
    """Return 1 if the tile cannot take the box. The streams read it as it is staged."""
    box = _stage_box(job, arrays, memory, share)
    with only_if(box.doubt.value.equals(0)):
        _stream_panels(tile, job, arrays, memory, share, box.staged)
    return box.doubt.value


def _stream_panels(
    tile: TileVariant, job: Layer, arrays: Operands, memory: Pointer, share: Share, staged: Pointer
) -> None:
    """Cut a task's panels into a few runs, and take one of each run at a time."""
    bank, totals = job.bank, memory + job.spare
    (first, stop), size = share.panels, share.rows * bank.width
    run = (stop - first + (STREAMS - 1)) // STREAMS
    for group in loop(*share.groups):
        a, before = staged + (group - share.groups[0]) * bank.staged_group, group * bank.panels
        for leader in loop(first, first + run):
            staging.fill_zeros(tile.vectors, totals, STREAMS * size)
            count = (stop - leader + run - 1) // run
            panels = before + leader, run, count
            call(arrays.reader[0], job.products, a, arrays.weight, totals, share.rows, *panels)
            for stream in loop(count):
                panel = filters.panel_at(bank, group, leader + stream * run)
                _finish_panel(tile, job, arrays, memory, share, panel, totals + stream * size)


def _finish_panel(
    tile: TileVariant,
    job: Layer,
    arrays: Operands,
    memory: Pointer,
    share: Share,
    panel: Panel,
    totals: Pointer,
) -> None:
    results, sums, bias, addend = _panel_ends(tile.vectors, job, arrays, memory, share, panel)
    lanes = tile.vectors.lanes
    columns = range(0, tile.breadth * lanes, lanes)
    masks = [Mask.first(panel.filters - at, lanes) if tile.is_masked else None for at in columns]
    biases = Bias(bias, lambda start: [(start + at).load(lanes) for at in columns])
    for row in loop(share.rows):
        values = [Variable((totals + row * job.bank.width + at).load(lanes)) for at in columns]
        places = functools.partial(_places, job.products.outputs[row], columns)
        finish(tile.vectors, values, sums, places, job.products.activation, biases, addend, masks)
    staging.move(job.target, share.box, results, sums, panel.filters)


def _places(offset: Int, columns: range, matrix: Pointer) -> list[Pointer]:
    return [matrix + offset + at for at in columns]
