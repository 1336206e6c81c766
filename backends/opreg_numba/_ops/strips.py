"""The strip kernel: channels-last depthwise layers, with no staged copy."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from opreg import Problem
from opreg_numba._jit.ir import Int, Pointer, Variable, Words, call, loop, only_if, select
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._ops.tasks import Digit, digits_of, share_of
from opreg_numba._planning.cpu import Vectors
from opreg_numba._planning.strips import StripPlan
from opreg_numba._runtime import scratch
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._tiles.activation import activation_code
from opreg_numba._tiles.strip_tile import Line, StripVariant, sweep_line


class _Outer(NamedTuple):
    """The batch, z or y. Tap t of output i reads `i * stride + t * dilate + offset`."""

    size: Size
    source_stride: Size
    target_stride: Size
    weight_stride: Size
    taps: Size
    stride: Size
    dilate: Size
    offset: Size


class _Job(NamedTuple):
    digits: list[Digit]
    axes: list[_Outer]
    line: Line
    has_bias: Size
    rows: Size


@Routine
def _strip_task(
    _: Vectors,
    job: _Job,
    source: Pointer,
    weight: Pointer,
    bias: Pointer,
    target: Pointer,
    memory: Pointer,
    task: Int,
) -> None:
    share, rows = share_of(job.digits, task), Words(memory + job.rows)
    batch, z, y = (job.axes[axis] for axis in range(3))
    ranges = [(share.box[axis], share.box[axis] + share.amounts[axis]) for axis in range(4)]
    # The few rows of the source that one output row reads stay in cache for the next.
    for image in loop(*ranges[0]):
        for sheet in loop(*ranges[1]):
            for line in loop(*ranges[2]):
                count = _list_rows(z, y, sheet, line, rows)
                call(
                    *(job.line.code, job.line, rows, count, *ranges[3]),
                    *(source + image * batch.source_stride, weight),
                    select(job.has_bias > 0, Int.of(bias), 0),
                    target
                    + (
                        image * batch.target_stride
                        + sheet * z.target_stride
                        + line * y.target_stride
                    ),
                )


def _list_rows(z: _Outer, y: _Outer, sheet: Int, line: Int, rows: Words) -> Int:
    """Write down the rows of taps that meet data, and return their number."""
    count = Variable(Int.of(0))
    for z_tap in loop(z.taps):
        for y_tap in loop(y.taps):
            at_z = sheet * z.stride + z_tap * z.dilate + z.offset
            at_y = line * y.stride + y_tap * y.dilate + y.offset
            with only_if(at_z.is_index_of(z.size) & at_y.is_index_of(y.size)):
                rows[2 * count.value] = at_z * z.source_stride + at_y * y.source_stride
                rows[2 * count.value + 1] = z_tap * z.weight_stride + y_tap * y.weight_stride
                count.value += 1
    return count.value


class StripOp(JobOp):
    def __init__(self, problem: Problem, plan: StripPlan) -> None:
        work, tile, layout = plan.work, plan.tile, ScratchLayout(plan.work.vectors.itemsize)
        *outer, x = work.axes
        self._is_bound = work.is_bound
        # A flipped kernel is packed back to front, so that its taps walk forward.
        self._order = -1 if any(axis.dilate < 0 for axis in work.axes) else 1
        axes = [
            _Outer(
                *(
                    axis.source,
                    axis.source_stride,
                    axis.target_stride,
                    axis.weight_stride * work.groups,
                ),
                *(axis.taps, axis.stride, abs(axis.dilate), axis.reach()[0]),
            )
            for axis in outer
        ]
        line = Line(
            *(sweep_line.compile(StripVariant(work.vectors, tile)), work.groups, x.source),
            *(x.source_stride, x.target_stride, x.step, abs(x.dilate), x.reach()[0]),
            load_step=x.step // tile.stride,
            full_taps=x.taps - x.taps % tile.lengths[0],
            activation=activation_code(problem),
        )
        rows = layout.reserve(16 // work.vectors.itemsize * work.taps // x.taps)
        record = _Job(
            digits_of(plan.split, False, overlap=True), axes, line, "bias" in problem.inputs, rows
        )
        task = _strip_task.compile(work.vectors)
        self.adopt(Job(task, record, plan.split.tasks, plan.threads, layout.nbytes, plan.cycles))

    def _by_tap(self, weight: NDArray[Any]) -> NDArray[Any]:
        """Lay out [tap][channel]."""
        taps = weight.reshape(len(weight), -1).T[:: self._order]
        packed = scratch.aligned_bytes(taps.nbytes)
        packed.view(weight.dtype).reshape(taps.shape)[...] = taps
        return packed

    def pack(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        return self._by_tap(array) if name == "weight" else array

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        weight = inputs[1] if self._is_bound else self._by_tap(inputs[1])
        self.job.run(inputs[0], weight, inputs[-1], out)
