"""The formulas of the cost model that the algorithms share. Times are in cycles of one core.

The numbers that they are filled in with are the `Costs` of the CPU's row.
"""

import math
from typing import NamedTuple

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._micro.buffers import Buffer, Tensor, copy_mode
from opreg_numba._runtime.scratch import MAX_KEPT_BYTES, THREAD_OVERHEAD_BYTES
from opreg_numba._target.sizes import ceil_div

_FRESH_BYTE = 2  # of scratch that is too large to be kept, and so faults in at each call


def copy(buffer: Buffer, work: Correlation, repeat: int = 1) -> float:
    """Estimate copying one box between an array and its buffer, each channel `repeat` times."""
    if not buffer.size:
        return 0.0
    batch, z, y, width = map(min, [span.length for span in buffer.windows], buffer.tensor.sizes)
    per_row = copy_row(copy_mode(buffer, repeat), width, buffer.channels, work)
    return work.costs.copy + repeat * batch * z * y * per_row


def least_copy(tensor: Tensor, work: Correlation) -> float:
    """Return a lower bound on copying a whole array to or from channels-last buffers."""
    costs, elements = work.costs, tensor.channels * math.prod(tensor.sizes)
    if tensor.channel_stride == 1:
        return elements * costs.copied_vector / work.vectors.lanes
    return elements * min(costs.transposed_vector / work.vectors.transposed, costs.copied_element)


def copy_row(mode: str, width: int, channels: int, work: Correlation) -> float:
    """Estimate copying one row of `width` pixels, with the loop that `copy_mode` names."""
    costs, vectors = work.costs, work.vectors

    def run(length: int) -> float:
        lanes = min(vectors.lanes, 1 << length.bit_length() >> 1) or 1
        return costs.copy_run + costs.copied_vector * ceil_div(length, lanes)

    if mode in ("whole rows", "colours"):
        return run(width * channels)
    if mode == "pixels":
        return width * run(channels)
    if mode == "rows":
        return channels * run(width)
    if mode == "phases":
        return channels * (run(width) + costs.copy_run)
    side = min(vectors.transposed, 1 << min(width, channels).bit_length() >> 1)
    if mode == "elements" or side < 2:
        return channels * (costs.copy_run + costs.copied_element * width)
    squares = ceil_div(width, side) * costs.transposed_vector * side
    return ceil_div(channels, side) * (costs.transposed_run + squares)


def products(
    rows: int, depth: float, tile: tuple[int, int], per_term: float, work: Correlation
) -> float:
    """Estimate the gather tile on one panel, for `rows` sums of `depth` terms each."""
    costs, (height, vectors) = work.costs, tile
    tiles = ceil_div(rows, height)
    # Each step waits for the slowest of its arithmetic, its last step's result and its loads.
    per_step = max(
        rows * vectors * per_term,
        tiles * costs.fma_latency,
        (rows + tiles * (vectors + 1)) * costs.tile_load,
    )
    return depth * per_step + tiles * costs.tile + rows * vectors * costs.tile_vector


def _far_share(footprint: int, work: Correlation) -> float:
    """Say how much of an array has left the third cache when it is next used."""
    return min(1.0, max(0.0, footprint / work.cpu.l3 - 0.5) / 1.5)


def outgrown(nbytes: float, scratch: int, work: Correlation) -> float:
    """Estimate the further wait for scratch that overflows its half of the third cache."""
    return nbytes * _far_share(2 * scratch, work) / work.costs.memory_bytes_per_cycle


def transfer(nbytes: float, footprint: int, work: Correlation) -> float:
    """Estimate fetching a part of an array. The larger the array, the less of it is in cache."""
    if footprint <= work.cpu.l2 // 2:
        return 0.0
    costs, far = work.costs, _far_share(footprint, work)
    return nbytes * (far / costs.memory_bytes_per_cycle + (1 - far) / costs.l3_bytes_per_cycle)


def streamed(compute: float, nbytes: float, footprint: int, work: Correlation) -> float:
    """Estimate `compute` cycles of arithmetic that read `nbytes` of an array of `footprint`."""
    wait = transfer(nbytes, footprint, work)
    return max(compute, wait) + work.costs.unhidden * min(compute, wait)


def written(nbytes: float, footprint: int, work: Correlation) -> float:
    """Estimate the wait for writing `nbytes` of an array of `footprint` bytes."""
    return work.costs.write * transfer(nbytes, footprint, work)


def first_filled(nbytes: int, work: Correlation) -> float:
    """Estimate a call's first pass over a buffer. Under a large dilation it is mostly padding."""
    if nbytes > MAX_KEPT_BYTES:
        return nbytes * _FRESH_BYTE
    return max(nbytes - work.cpu.l2, 0) / work.costs.memory_bytes_per_cycle


def spilled(nbytes: int, cache: int) -> float:
    """Say how badly data overflows a cache: 0 up to half its size, and 1 from one and a half."""
    return min(1.0, max(0.0, nbytes / cache - 0.5))


class Schedule(NamedTuple):
    """What a plan takes once its tasks are shared among threads: the first fields of `Plan`."""

    cycles: float
    scratch_bytes: int
    threads: int


def on_threads(
    cycles: float, tasks: int, work: Correlation, per_thread: int, shared: int = 0
) -> Schedule:
    """Share equal tasks among as many threads as pay off and fit the workspace.

    Args:
        cycles: The time of all the tasks on one thread.
        per_thread: The bytes of one thread's buffers.
        shared: The temporary bytes that the call holds, however many threads it has.
    """
    costs, per_thread = work.costs, per_thread + THREAD_OVERHEAD_BYTES
    fitting = (work.workspace - shared) // per_thread
    threads = max(1, min(work.threads, tasks, fitting, int(cycles // costs.hand_off)))
    if threads > 1:
        cycles = cycles / tasks * (ceil_div(tasks, threads) + costs.straggler) + costs.hand_off / 2
    return Schedule(cycles, per_thread * threads + shared, threads)


def workspace_per_thread(work: Correlation) -> int:
    """Return the bytes that each thread's buffers may take if all the threads run."""
    return work.workspace // work.threads - THREAD_OVERHEAD_BYTES


def shared_at_best(cycles: float, work: Correlation) -> float:
    """Return a lower bound on the time of this much work, however it is shared among threads."""
    return min(cycles, cycles / work.threads + work.costs.hand_off / 2)
