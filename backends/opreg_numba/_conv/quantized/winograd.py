"""The integer Winograd job: transform a box of tiles, then multiply and finish panel by panel."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from opreg import Problem
from opreg_numba._conv.common import filters
from opreg_numba._conv.common.filters import Bank
from opreg_numba._conv.common.operands import Operands, job_of, like_target
from opreg_numba._conv.common.tables import box_offsets
from opreg_numba._conv.quantized import dynamic
from opreg_numba._conv.quantized.tiling import TiledPlan, Tiling, spectrum_pitches, sum_pitch
from opreg_numba._conv.winograd.passes import passes
from opreg_numba._jit import integers
from opreg_numba._jit.ir import Index, Int, Pointer, Variable, Vector, Words, loop, minimum
from opreg_numba._jit.records import Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import epilogue, staging
from opreg_numba._micro.buffers import Buffer
from opreg_numba._micro.epilogue import FILTER_ROWS, HEADER_WORDS, Activation, Header
from opreg_numba._micro.gather_tile import Product, Products, TileVariant, compute, multiply
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._runtime.tables import offsets, steps
from opreg_numba._runtime.tasks import Digit, digits_of, share_of
from opreg_numba._target.sizes import CACHE_LINE, ceil_div
from opreg_numba._target.types import INT8, INT16, INT32, UINT8, Element, Types, Vectors


class _Variant(NamedTuple):
    vectors: Vectors
    data: Element
    tiling: Tiling


class _Grid(NamedTuple):
    """Where each tile of a box starts in a buffer, and where a tile's values lie from there."""

    tiles: Table
    values: Table


class _Job(NamedTuple):
    """What a task reads. Its operands' `bias` is the epilogue's table, by vectors of filters.

    Attributes:
        zeros: The table that the products start from.
        staged, spectra, sums, results: Where each of these buffers lies in scratch, in bytes.
    """

    digits: list[Digit]
    bank: Bank
    products: Products
    panel_words: Size
    zeros: Table
    activation: Activation
    source: Region
    target: Region
    residual: Region
    source_grid: _Grid
    spectrum_grid: _Grid
    sum_grid: _Grid
    target_grid: _Grid
    staged: Size
    spectra: Size
    sums: Size
    results: Size
    scaling: dynamic.Scaling


def _load(grid: _Grid, start: Pointer, lanes: int, index: Index) -> Vector:
    offset: Int = grid.values[index]
    return (start + offset).load(lanes)


def _load_widened(data: Element, grid: _Grid, start: Pointer, lanes: int, index: Index) -> Vector:
    signed = integers.converted(_load(grid, start, lanes, index), data, INT8)
    return integers.converted(signed, INT8, INT16)


def _places(grid: _Grid, indices: Sequence[Index], start: Pointer) -> Iterator[Pointer]:
    return (start + grid.values[index] for index in indices)


def _transform(variant: _Variant, job: _Job, staged: Pointer, spectra: Pointer, tiles: Int) -> None:
    """Lanes past the last channel hold anything, and meet weights of zero or none."""
    lanes = 2 * variant.vectors.lanes
    halves = Vectors(Types(INT16, INT16, INT16, INT16), lanes)
    for tile in loop(tiles):
        for channel in loop(0, job.bank.channels, lanes):
            reading = (staged + (job.source_grid.tiles[tile] + channel)).pinned()
            writing = (spectra + (job.spectrum_grid.tiles[tile] + channel)).pinned()
            load = partial(_load_widened, variant.data, job.source_grid, reading, lanes)
            for indices, values in passes(halves, [variant.tiling.data] * 2, load):
                places = _places(job.spectrum_grid, indices, writing)
                for place, value in zip(places, values, strict=True):
                    place.store(value)


def _finish(
    variant: _Variant, job: _Job, sums: Pointer, table: Pointer, target: Pointer, addend: Pointer
) -> None:
    """Turn one tile's sums for one vector of filters into its results."""
    vectors, tiling = variant.vectors, variant.tiling
    load = partial(_load, job.sum_grid, sums.pinned(), vectors.lanes)
    for indices, values in passes(vectors, [tiling.result] * 2, load):
        (bias,) = epilogue.first_sums(vectors, table, 1)
        rows = [[Variable(integers.divided_exactly(v, tiling.scale**2) + bias)] for v in values]
        places = partial(_places, job.target_grid, indices)
        epilogue.finish_integers(vectors, rows, target, places, job.activation, table, addend)


@Routine
def _tiled_task(variant: _Variant, job: _Job, arrays: Operands, memory: Int, task: Int) -> None:
    share, bank, lanes = share_of(job.digits, task), job.bank, variant.vectors.lanes
    data, tables = Pointer.at(arrays.source, variant.data), arrays.bias
    buffer = data.like(memory + job.staged)
    spectra, sums = Pointer.at(memory + job.spectra, INT16), Pointer.at(memory + job.sums, INT32)
    group = share.groups[0]
    source, channels = filters.channels_of(bank, share.groups, data, job.source)
    padding = arrays.bias + Header.PADDING
    staged = staging.stage(job.source, share.box, source, buffer, channels, Words(memory), padding)
    if variant.data.is_float:
        tables = dynamic.scaled_table(job.scaling, lanes, data, tables, memory)
        staged = dynamic.rounded(job.scaling, lanes, staged, memory)
        variant = variant._replace(data=UINT8)
    _transform(variant, job, staged, spectra, share.rows)

    first = filters.panel_at(bank, group, share.panels[0]).first_filter
    count = minimum(share.panels[1] * bank.width, bank.filters) - share.panels[0] * bank.width
    target = arrays.target + first * job.target.channel_stride
    residual = arrays.residual.skip(first * job.target.channel_stride)
    results = staging.locate(job.target, share.box, target, target.like(memory + job.results))
    addend = staging.fetch(job.residual, share.box, residual, results, count)
    for index in loop(*share.panels):
        panel = filters.panel_at(bank, group, index)
        weights = arrays.weight + panel.number * job.panel_words
        compute(job.products, spectra, weights, sums, share.rows, bias=job.zeros.address)
        for tile in loop(share.rows):
            for lane in loop(0, panel.filters, lanes):
                number = panel.number * bank.width + lane
                table = tables + number // lanes * HEADER_WORDS + number * FILTER_ROWS
                at = job.target_grid.tiles[tile] + (panel.first_filter - first + lane)
                start = sums + (job.sum_grid.tiles[tile] + lane)
                _finish(variant, job, start, table, results + at, addend.skip(at))
    staging.move(job.target, share.box, target, results, count)


def _grid_of(plan: TiledPlan, buffer: Buffer, side: int) -> _Grid:
    values = offsets(*(steps(side, pitch) for pitch in buffer.pitches[2:]))
    return _Grid(box_offsets(plan.split.box, buffer), values)


def job_for(problem: Problem, plan: TiledPlan) -> Job:
    work, panels, tiling, layout = plan.work, plan.panels, plan.tiling, ScratchLayout(1)
    reading, writing = plan.carriers
    summing = work.vectors._replace(types=work.vectors.types._replace(output=INT32))
    tiles, points = math.prod(plan.split.box), tiling.points
    depth = ceil_div(work.channels, plan.dot.taps)
    per_spectrum, per_tile = spectrum_pitches(work, tiles)
    per_sum, columns = sum_pitch(work, panels, tiles), steps(depth, plan.dot.taps)
    spectrum_grid = _Grid(steps(tiles, per_tile), steps(points, per_spectrum))
    sum_grid = _Grid(steps(tiles, panels.width), steps(points, per_sum))
    items = [
        Product(n * per_spectrum, n * depth * panels.width, n * per_sum, depth, columns)
        for n in range(points)
    ]
    record = _Job(
        digits=digits_of(plan.split, work.is_planar),
        bank=filters.bank_of(work, panels, 1),
        products=Products(
            code=multiply.compile(TileVariant(summing, *panels.tile)),
            items=items,
            length=points,
            rows=spectrum_grid.tiles,
            outputs=sum_grid.tiles,
            block=2**62,
        ),
        panel_words=points * depth * panels.width,
        zeros=np.zeros(HEADER_WORDS + panels.width, np.int64),
        activation=epilogue.formula_of(problem, work.vectors),
        source=region_of(plan.source, reading, True),
        target=region_of(plan.target, writing, False),
        residual=like_target(plan, writing),
        source_grid=_grid_of(plan, plan.source, len(tiling.data)),
        spectrum_grid=spectrum_grid,
        sum_grid=sum_grid,
        target_grid=_grid_of(plan, plan.target, tiling.side),
        staged=layout.reserve((plan.source.size + CACHE_LINE) * plan.data.itemsize),
        spectra=layout.reserve(points * per_spectrum * INT16.itemsize),
        sums=layout.reserve(points * per_sum * INT32.itemsize),
        results=layout.reserve(plan.target.size * writing.itemsize),
        scaling=dynamic.scaling_of(problem, plan, layout),
    )
    task = _tiled_task.compile(_Variant(work.vectors, plan.data, tiling))
    return job_of(task, record, plan, layout)
