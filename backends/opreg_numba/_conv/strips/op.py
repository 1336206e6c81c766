"""The strip kernel: channels-last depthwise layers, with no staged copy."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from opreg import Problem
from opreg_numba._conv.common.operands import Operands, job_of
from opreg_numba._conv.strips.plan import STRIP_WORDS, StripPlan
from opreg_numba._conv.strips.tile import Line, StripVariant, sweep_line
from opreg_numba._jit.ir import Int, Pointer, Variable, Words, branches, call, loop, select
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import activation_of
from opreg_numba._runtime import scratch
from opreg_numba._runtime.job import JobOp, ScratchLayout
from opreg_numba._runtime.tasks import Digit, digits_of, share_of
from opreg_numba._target.types import Vectors


class StripAxis(NamedTuple):
    """Tap t of output i reads `i * stride + t * dilate + offset`."""

    size: Size
    source_stride: Size
    target_stride: Size
    weight_stride: Size
    taps: Size
    stride: Size
    dilate: Size
    offset: Size


class _Job(NamedTuple):
    """What a task reads.

    Attributes:
        full, short: Where in scratch the strips of the row at hand are listed.
    """

    digits: list[Digit]
    axes: list[StripAxis]
    strip_length: Size
    line: Line
    full: Size
    short: Size


@Routine
def _strip_task(vectors: Vectors, job: _Job, arrays: Operands, memory: Pointer, task: Int) -> None:
    share, full, short = (
        share_of(job.digits, task),
        Words(memory + job.full),
        Words(memory + job.short),
    )
    batch, z, y = (job.axes[axis] for axis in range(3))
    ranges = [(share.box[axis], share.box[axis] + share.amounts[axis]) for axis in range(4)]
    # The few rows of the source that one output row reads stay in cache for the next.
    for image in loop(*ranges[0]):
        for sheet in loop(*ranges[1]):
            for line in loop(*ranges[2]):
                counts = _list_strips(job, sheet, line, full, short)
                reader = arrays.source + image * batch.source_stride
                row = image * batch.target_stride + sheet * z.target_stride + line * y.target_stride
                strips = full, counts[0], short, counts[1]
                # What the next row reads for the first time, and what it writes.
                fresh = line * y.stride + (y.taps - 1) * y.dilate + y.offset + 1
                ahead = reader + (sheet * z.stride * z.source_stride + fresh * y.source_stride)
                cursors = Words.on_stack([ahead, arrays.target + (row + y.target_stride)])
                ends = arrays.bias, arrays.residual.skip(row), arrays.target + row, cursors
                call(job.line.code, job.line, *strips, *ranges[3], reader, arrays.weight, *ends)


def _list_strips(job: _Job, sheet: Int, line: Int, full: Words, short: Words) -> list[Int]:
    """Write down the strips in the rows of taps that meet data, and return their numbers."""
    z, y, x = (job.axes[axis] for axis in (1, 2, 3))
    counts = [Variable(Int.of(0)), Variable(Int.of(0))]
    for z_tap in loop(z.taps):
        for y_tap in loop(y.taps):
            at_z = sheet * z.stride + z_tap * z.dilate + z.offset
            at_y = line * y.stride + y_tap * y.dilate + y.offset
            has_data = at_z.is_index_of(z.size) & at_y.is_index_of(y.size)
            for x_tap in loop(0, select(has_data, x.taps, 0), job.strip_length):
                for is_full in branches(x_tap + job.strip_length <= x.taps):
                    count, at_x = counts[not is_full], x_tap * x.dilate
                    strip = (full if is_full else short) + count.value * STRIP_WORDS
                    strip[0] = (
                        at_z * z.source_stride + at_y * y.source_stride + at_x * x.source_stride
                    )
                    strip[1] = (
                        z_tap * z.weight_stride + y_tap * y.weight_stride + x_tap * x.weight_stride
                    )
                    strip[2] = at_x
                    count.value += 1
    return [count.value for count in counts]


class StripOp(JobOp):
    def __init__(self, problem: Problem, plan: StripPlan) -> None:
        work, tile, layout = plan.work, plan.tile, ScratchLayout(plan.work.vectors.itemsize)
        x = work.axes[3]
        self._is_bound = work.is_bound
        # A flipped kernel is packed back to front, so that its taps walk forward.
        self._order = -1 if any(axis.dilate < 0 for axis in work.axes) else 1
        axes = [
            StripAxis(
                size=axis.source,
                source_stride=axis.source_stride,
                target_stride=axis.target_stride,
                weight_stride=axis.weight_stride * work.groups,
                taps=axis.taps,
                stride=axis.stride,
                dilate=abs(axis.dilate),
                offset=axis.receptive_field()[0],
            )
            for axis in work.axes
        ]
        line = Line(
            code=sweep_line.compile(StripVariant(work.vectors, tile)),
            channels=work.groups,
            size=x.source,
            source_pitch=x.source_stride,
            target_pitch=x.target_stride,
            stride=x.step,
            offset=x.receptive_field()[0],
            load_step=x.step // tile.stride,
            receptive_field=(tile.height - 1) * x.step + x.receptive_field()[1] - 1,
            activation=activation_of(problem, plan.work.vectors),
            fetches=work.outgrows_caches and work.axes[2].target > 1 and plan.split.counts[3] == 1,
        )
        full, short = (
            layout.reserve(STRIP_WORDS * 8 // work.vectors.itemsize * work.taps) for _ in range(2)
        )
        digits = digits_of(plan.split, False, overlap=True)
        record = _Job(digits, axes, tile.lengths[0], line, full, short)
        task = _strip_task.compile(work.vectors)
        self.adopt(job_of(task, record, plan, layout))

    def _by_tap(self, weight: NDArray[Any]) -> NDArray[Any]:
        """Lay out [tap][channel]."""
        taps = weight.reshape(len(weight), -1).T[:: self._order]
        packed = scratch.aligned_bytes(taps.nbytes)
        packed.view(weight.dtype).reshape(taps.shape)[...] = taps
        return packed

    def pack(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        return self._by_tap(array) if name == "weight" else array

    @property
    def is_one_job(self) -> bool:
        return self._is_bound

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        weight = inputs[1] if self._is_bound else self._by_tap(inputs[1])
        self.job.run(out, inputs[0], weight, *inputs[2:])
