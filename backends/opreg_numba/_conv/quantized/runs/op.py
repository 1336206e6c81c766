"""The Op of the kernel for runs: cuts a layer into tasks, and packs its constants."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg import Problem
from opreg.convolution import Geometry
from opreg.sizes import Deferred, largest, smallest
from opreg_numba._conv.quantized import dynamic, packing
from opreg_numba._conv.quantized.plan import data_of, output_of
from opreg_numba._conv.quantized.runs import staging, tile
from opreg_numba._conv.quantized.runs.plan import RUN, WORDS, Layer, byte_dot
from opreg_numba._jit import codegen
from opreg_numba._jit.records import NO_RECORDS
from opreg_numba._micro.epilogue import Header, formula_of
from opreg_numba._runtime import scratch
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout, threads_for
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import INT32, UINT8, Types, Vectors

_Array = NDArray[Any]
_MOST_ROWS, _FEWEST_ROWS = 128, 8  # in a box: the sums stay in the first cache, the weights pay
_TASKS_PER_THREAD = 4
_LOW_ZERO_POINT = 24  # up to so far above the lowest byte, more runs are small if left unsigned


def _axes(problem: Problem, rows: int) -> list[staging.Axis]:
    g = Geometry.of(problem)
    axes = [staging.Axis(rows, rows, 1, 1, 1, 0)]
    if {*g.kernel, *g.stride} != {1} or any(map(any, g.pad)):
        pads = [before for before, _ in g.pad]
        axes = [*map(staging.Axis, g.image, g.result, g.kernel, g.stride, g.dilate, pads)]
    return [staging.Axis(1, 1, 1, 1, 1, 0)] * (3 - len(axes)) + axes


def _job_for(problem: Problem, cpu: Cpu, variant: tile.Variant) -> Job:
    layer, rows, width = Layer.of(problem), math.prod(problem.output.shape[:-1]), variant.width
    depth, panels, layout = layer.depth, ceil_div(layer.filters, width), ScratchLayout(1)
    cycles = (rows + 4) * (panels * variant.breadth * (depth + 2 * RUN) // 5 + depth // 2)
    threads, data = threads_for(cycles, problem, cpu), data_of(problem)
    most = max(min(_MOST_ROWS, cpu.l2 // 3 // depth), _FEWEST_ROWS)
    # Threads that share a box each stage it, so they take boxes of their own if there are enough.
    apart = largest(smallest(threads, rows // _FEWEST_ROWS), 1)
    box_rows = ceil_div(rows, round_up(ceil_div(rows, most), apart))
    boxes, pitch = ceil_div(rows, box_rows), (box_rows + 1) // 4 * 4 + 2
    wanted = ceil_div(1 + (_TASKS_PER_THREAD * threads - 1) * smallest(threads - 1, 1), boxes)
    share, types = ceil_div(panels, wanted), variant.vectors.types
    reading = variant.vectors._replace(types=types._replace(source=data, output=INT32))
    mark_words = ceil_div(box_rows, staging.MARKED_ROWS)
    record = tile.Tasks(
        stage=staging.stage.compile(reading),
        box=staging.Box(
            axes=_axes(problem, rows),
            channels=layer.channels,
            depth=depth,
            pitch=pitch,
            pixels=layout.reserve(8 * layer.taps * pitch),
            blank=layout.reserve(data.itemsize * (layer.channels + RUN)),
            totals=layout.reserve(INT32.itemsize * pitch),
            marks=layout.reserve(8 * mark_words * (depth // RUN)),
            mark_words=mark_words,
            lows=layout.reserve(depth * pitch),
            highs=layout.reserve(staging.HIGH_BYTES * (depth // 4) * box_rows),
            wide=layout.reserve(2 * depth * pitch * bool(variant.dot.widener)),
        ),
        range=dynamic.range_of(problem, cpu) if data.is_float else NO_RECORDS,
        activation=formula_of(problem, variant.vectors),
        rows=rows,
        filters=layer.filters,
        box_rows=box_rows,
        shares=ceil_div(panels, share),
        share_filters=share * width,
        sums=layout.reserve(INT32.itemsize * width * box_rows),
    )
    task = tile.run_task.compile(variant)
    return Job(task, record, boxes * record.shares, threads, layout, cycles // threads)


def _overlapped(array: _Array, step: int, axis: int) -> _Array:
    """Make an axis a whole number of steps, of which the last overlaps the one before."""
    size = array.shape[axis]
    if size % step == 0:
        return array
    parts = (array[(slice(None),) * axis + (part,)] for part in np.s_[: -(size % step), -step:])
    return np.concatenate([*parts], axis)


def _panels(weight: _Array, width: int, flip: int) -> _Array:
    """Lay out [panel][word][filter][byte]."""
    whole = _overlapped(_overlapped(weight.view(np.uint8), RUN, weight.ndim - 1), width, 0)
    matrix = whole.reshape(len(whole), -1)
    if matrix.strides[1] == 1:
        words = matrix.view(np.uint32).T
    else:  # NumPy is slow to transpose bytes, and quick to shift whole rows
        words = matrix.T[3::4].astype("<u4")
        for piece in (2, 1, 0):
            words <<= 8
            words |= matrix.T[piece::4]
    panels = scratch.lasting_bytes(matrix.size).view(np.uint32).reshape(-1, len(words), width)
    turned = words.reshape(len(words), -1, width).swapaxes(0, 1)
    np.bitwise_xor(turned, np.uint32(flip * 0x01010101), out=panels)
    return panels


class _Weight(NamedTuple):
    """A packed weight.

    Attributes:
        totals: The sum of each filter's bytes, for data that comes with a zero point.
        tables: Those made for it, each with the constants whose ids are in its key.
    """

    panels: _Array
    totals: _Array | None
    tables: dict[Hashable, tuple[_Array, list[Any]]]


class RunsOp(JobOp):
    packs_views = True

    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        dot, self._layer = byte_dot(cpu, codegen.features()), Layer.of(problem)
        types = Types(dot.source, INT32, INT32, output_of(problem), dot)
        vectors = Vectors(types, cpu.vector_bytes // INT32.itemsize)
        breadth = min(cpu.registers // (2 * WORDS), self._layer.filters // vectors.lanes)
        variant = tile.Variant(vectors, breadth)
        self.adopt(_job_for(problem, cpu, variant))
        self._problem, self._names = Deferred(problem), [*problem.inputs]
        # How far the weights are moved, to be of the type that the instruction takes.
        weight = np.iinfo(problem.inputs["weight"].dtype)
        self._moved = int(np.iinfo(dot.source.name).min - weight.min)
        self._width, self._may_be_unsigned = variant.width, dot.source == UINT8
        self.packing = self._width, self._moved
        self._small = [name for name in self._names if name not in ("data", "weight", "residual")]
        self._is_weight_bound = "weight" in problem.constants
        self._is_bound = {"weight", *self._small}.issubset(problem.constants)
        self._form = problem.params.activation, data_of(problem), *self._small

    def pack(self, name: str, array: _Array) -> Any:
        if name != "weight":
            return np.ascontiguousarray(array)
        axes = tuple(range(1, array.ndim))
        totals = array.sum(axes, np.int32) if "data_zero_point" in self._names else None
        return _Weight(_panels(array, self._width, abs(self._moved)), totals, {})

    def _table(self, weight: _Weight, given: dict[str, Any]) -> _Array:
        layer, origin = self._layer, 0
        zeros = np.zeros((1, layer.filters), np.int32) + given.get("weight_zero_point", 0)
        totals = np.zeros(zeros.shape, np.int64)
        if weight.totals is not None:
            totals += weight.totals - layer.taps * layer.channels * zeros
            zero_point = given["data_zero_point"]
            zero, lowest = zero_point.item(), np.iinfo(zero_point.dtype).min
            origin = lowest if self._may_be_unsigned and zero - lowest <= _LOW_ZERO_POINT else zero
        header, rows = packing.finishing(self._problem(), totals, given, -origin)
        header[Header.ORIGIN], shifts = origin, -self._moved - zeros.T
        by_filter = _overlapped(np.concatenate([rows[:, 0], shifts], 1), self._width, 0)
        entries = by_filter.reshape(-1, self._width, tile.TABLE_ROWS).swapaxes(1, 2)
        return packing.table_of(header, entries.reshape(len(entries), -1))

    def _operands(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        out, *inputs = (each for each in arguments if each is not None)
        given = dict(zip(self._names, inputs, strict=True))
        weight = given["weight"] if self._is_weight_bound else self.pack("weight", given["weight"])
        sources = [given[name] for name in self._small]
        tables = weight.tables if self._is_bound else {}
        if (key := (self._form, *map(id, sources))) not in tables:
            tables[key] = self._table(weight, given), sources
        return out, given["data"], weight.panels, tables[key][0], given.get("residual")

    def job_and_operands(self, arguments: Sequence[Any]) -> tuple[Job, Sequence[Any]] | None:
        return (self.job, self._operands(arguments)) if self._is_bound else None

    def compute(self, out: _Array, *inputs: Any) -> None:
        self.job.run(*self._operands([out, *inputs]))
