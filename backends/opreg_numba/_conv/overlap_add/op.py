"""The overlap-add kernel: makes the frames of some pixels, adds them to the target, and repeats."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import opreg
from opreg.activation import finish
from opreg_numba._conv.common.correlation import Axis
from opreg_numba._conv.direct.op import GatherOp
from opreg_numba._conv.overlap_add.plan import OverlapAddPlan, Runs, frame_size, image_pixels
from opreg_numba._jit.ir import Int, Pointer, Words, loop, maximum, minimum, select
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import disjoint_vectors
from opreg_numba._runtime import scratch
from opreg_numba._runtime.job import Job
from opreg_numba._target.types import Vectors


class _Job(NamedTuple):
    """The batch, z, y and x, and the sizes of a frame: see `Runs`.

    On these axes, tap t of pixel p adds to output `p * source_dilate + t * dilate + pad`.
    """

    axes: list[Axis]
    frame: Size
    planes: Size
    plane_in_frame: Size
    plane_in_target: Size
    filters: Size
    spans_taps: Size


class _Arrays(NamedTuple):
    """`pixels` holds the number of the first frame's pixel, and the number past the last."""

    target: Pointer
    frames: Pointer
    pixels: Words


@Routine
def _add_frames(vectors: Vectors, job: _Job, arrays: _Arrays, _: Pointer, __: Int) -> None:
    first_pixel, (z, y, x) = arrays.pixels[0], (job.axes[at] for at in (1, 2, 3))
    for pixel in loop(first_pixel, arrays.pixels[1]):
        frame, window = arrays.frames + (pixel - first_pixel) * job.frame, arrays.target
        rest, counts = pixel, []
        for axis in (x, y, z):
            start, rest = rest % axis.source * axis.source_dilate + axis.pad, rest // axis.source
            first, stop = (
                minimum((maximum(edge - start, 0) + axis.dilate - 1) // axis.dilate, axis.taps)
                for edge in (0, axis.target)
            )
            counts.append(stop - first)
            frame += first * axis.weight_stride
            window += (start + first * axis.dilate) * axis.target_stride
        window += rest * job.axes[0].target_stride
        run = select(job.spans_taps > 0, counts[0], 1) * job.filters
        runs = select(job.spans_taps > 0, 1, counts[0])
        for depth in loop(counts[2]):
            for row in loop(counts[1]):
                for column in loop(runs):
                    reader, writer = frame, window
                    for tap, axis in ((depth, z), (row, y), (column, x)):
                        reader += tap * axis.weight_stride
                        writer += tap * axis.dilate * axis.target_stride
                    for plane in loop(job.planes):
                        terms = reader + plane * job.plane_in_frame
                        sums = writer + plane * job.plane_in_target
                        for at, width in disjoint_vectors(vectors.lanes, run):
                            (sums + at).store((sums + at).load(width) + (terms + at).load(width))


def _steps(total: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield where each step starts, and how much it repeats: the last steps back to stay whole."""
    for first in range(0, total, size):
        start = min(first, total - size)
        yield start, first - start


class OverlapAddOp(opreg.Op):
    def __init__(self, problem: opreg.Problem, plan: OverlapAddPlan) -> None:
        work = self._work = plan.work
        self._params, self._inner = problem.params, plan.product.work
        if "activation" in problem.params:
            problem = opreg.restate(problem, params={"activation": None})
        self._product = GatherOp(problem, plan.product)
        runs, frame = Runs.of(work), frame_size(work)
        axes = [axis._replace(dilate=abs(axis.dilate)) for axis in work.axes]
        plane_pitches = frame // runs.planes, runs.filters * work.target_channel_stride
        record = _Job(axes, frame, runs.planes, *plane_pitches, runs.filters, runs.spans_taps)
        task = _add_frames.compile(work.vectors)
        self._adding = Job(task, record, cycles=plan.cycles)
        self.workspace, self.packing = plan.scratch_bytes, self._product.packing
        self.nbytes = self._product.nbytes + self._adding.nbytes

    def pack(self, name: str, array: NDArray[Any]) -> Any:
        return self._product.pack(name, array)

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        (source, weight), (bias, residual) = inputs[:2], (*inputs[2:], None, None)[:2]
        if self._inner.is_bound and not self._work.is_bound:
            weight = self.pack("weight", weight)
        if bias is None:
            out.fill(0)
        else:
            (out if self._params.layout == "channels_last" else np.moveaxis(out, 1, -1))[...] = bias
        self._add_products(out, source.reshape(-1), weight)
        finish(out, self._params, residual)

    def _add_products(self, out: NDArray[Any], source: NDArray[Any], weight: Any) -> None:
        (batch, _, _, x), size = self._inner.axes, image_pixels(self._work)
        frames = scratch.aligned_bytes(batch.target * batch.target_stride * out.itemsize)
        for image, old_images in _steps(self._work.axes[0].source, batch.source):
            for pixel, old_pixels in _steps(size, x.source):
                offset = image * batch.source_stride + pixel * x.source_stride
                self._product.compute(frames, source[offset:], weight)
                first, old = image * size + pixel, old_images * size + old_pixels
                pixels = np.array([first + old, first + batch.source * x.source], np.int64)
                self._adding.run(out, frames[old * x.target_stride * out.itemsize :], pixels)

    def release(self) -> None:
        self._product.release()
