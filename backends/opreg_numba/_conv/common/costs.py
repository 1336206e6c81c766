"""The parts of the cost model that kernels share. Times are in cycles of one core.

The constants were fitted by least squares to the times of every kernel on a few hundred random
layers, on an AMD Zen 3. Only their ratios matter, and `make bench` reports how well they choose.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeVar

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._micro.buffers import Buffer, Tensor, copy_mode
from opreg_numba._runtime.scratch import THREAD_OVERHEAD_BYTES
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import Vectors

TASK = 200
HAND_OFF = 25_000
FMA = 0.53  # two a cycle, less what the loop around them takes
LANEWISE_FMA = 0.65  # which needs a load of its own
DISTANCE = 0.8  # a difference, its magnitude and a sum
SIGNED = 2.0  # a difference, its sign and a product
POINTWISE_FMA = 0.51  # with no table to read
COPIED_ELEMENT = 1.3
COPIED_VECTOR = 1.5
TRANSPOSED_VECTOR = 3.5
FMA_LATENCY = 4
TILE = 27  # to enter a tile, and to store it
TILE_VECTOR = 0.5  # for each vector that a tile stores
PANEL = 100  # to start on a panel
PRODUCT = 20  # to start on one of Winograd's matrix products
TRANSFORM_VALUE = 0.3  # for each value into or out of one line of a transform
TRANSFORM_TERM = 0.3  # for each entry of its matrix
ROW_FMA = 0.53
UNALIGNED_LOAD = 1.0
STRIP = 1.0
SWEEP = 30
PLANE = 20  # to start reading another plane of a tensor
ROW_STORE = 1.5
STRIP_LOAD = 1.1
STRIP_CONFLICTS = 0.55
NUMPY_CALLS = 15_000
NUMPY_ELEMENT = 3  # in a strided copy
# How much slower each kind of work gets when its data leaves the cache that it was planned for.
SPILLED_MOVES = 0.2
SPILLED_PRODUCTS = 0.07
SPILLED_ROWS = 0.2
SPILLED_SOURCE = 0.15
SPILLED_SUMS = 0.5
SHARED_CACHE = 16 * 2**20
SHARED_CACHE_BYTES_PER_CYCLE = 26
MEMORY_BYTES_PER_CYCLE = 6
UNHIDDEN = 0.3  # of a wait that overlaps with arithmetic
WRITE = 1.4  # times a read


class Costed(Protocol):
    @property
    def cycles(self) -> float: ...
    @property
    def scratch_bytes(self) -> int: ...


Plan = TypeVar("Plan", bound=Costed)


def cheapest(plans: Iterable[Plan], workspace: int) -> Plan:
    """Return the fastest plan that fits the workspace, or else the smallest."""
    return min(plans, key=lambda plan: (max(plan.scratch_bytes, workspace), plan.cycles))


def copy(buffer: Buffer, vectors: Vectors, repeat: int = 1) -> float:
    """Estimate moving one window between a tensor and its buffer."""
    if not buffer.size:
        return 0.0
    *outer, width = (
        min(w.length, n) for w, n in zip(buffer.windows, buffer.tensor.sizes, strict=True)
    )
    per_row = copy_row(copy_mode(buffer, repeat), width, buffer.channels, vectors)
    return 60 + repeat * math.prod(outer) * per_row


def least_copy(tensor: Tensor, vectors: Vectors) -> float:
    """Return a lower bound on moving a whole tensor to or from interleaved buffers."""
    elements = tensor.channels * math.prod(tensor.sizes)
    if tensor.channel_stride == 1:
        return elements * COPIED_VECTOR / vectors.lanes
    return elements * min(TRANSPOSED_VECTOR / vectors.transposed, COPIED_ELEMENT)


def copy_row(mode: str, width: int, channels: int, vectors: Vectors) -> float:
    def run(length: int) -> float:
        lanes = min(vectors.lanes, 1 << length.bit_length() >> 1) or 1
        return 2 + COPIED_VECTOR * ceil_div(length, lanes)

    if mode == "whole rows":
        return run(width * channels)
    if mode == "pixels":
        return width * run(channels)
    if mode == "rows":
        return channels * run(width)
    side = min(vectors.transposed, 1 << min(width, channels).bit_length() >> 1)
    if mode == "elements" or side < 2:
        return channels * (2 + COPIED_ELEMENT * width)
    return ceil_div(channels, side) * (3 + ceil_div(width, side) * TRANSPOSED_VECTOR * side)


def products(rows: int, depth: float, tile: tuple[int, int], per_product: float = FMA) -> float:
    """Estimate the gather tile on one panel."""
    height, vectors = tile
    tiles = ceil_div(rows, height)
    per_step = max(
        rows * vectors * per_product, tiles * FMA_LATENCY, (rows + tiles * (vectors + 1)) * 0.55
    )
    return depth * per_step + tiles * TILE + rows * vectors * TILE_VECTOR


def _transfer(nbytes: float, footprint: int, work: Correlation) -> float:
    if footprint <= work.cpu.l2 // 2:
        return 0.0
    far = min(1.0, max(0.0, footprint / SHARED_CACHE - 0.5) / 1.5)
    return nbytes * (far / MEMORY_BYTES_PER_CYCLE + (1 - far) / SHARED_CACHE_BYTES_PER_CYCLE)


def streamed(compute: float, nbytes: float, footprint: int, work: Correlation) -> float:
    """Add to some arithmetic the wait for the bytes that it reads, from an array of this size."""
    wait = _transfer(nbytes, footprint, work)
    return max(compute, wait) + UNHIDDEN * min(compute, wait)


def written(nbytes: float, footprint: int, work: Correlation) -> float:
    """Estimate the wait for writing a part of an array of this size."""
    return WRITE * _transfer(nbytes, footprint, work)


def spilled(nbytes: int, cache: int) -> float:
    """Say how far a working set overflows a cache, from 0 to 1."""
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
    per_thread += THREAD_OVERHEAD_BYTES
    fitting = (work.workspace - shared) // per_thread
    threads = max(1, min(work.threads, tasks, fitting, int(cycles // HAND_OFF)))
    if threads > 1:
        # Threads seldom finish together, so count on a part of a task more.
        cycles = cycles / tasks * (ceil_div(tasks, threads) + 0.05) + HAND_OFF / 2
    return Schedule(cycles, per_thread * threads + shared, threads)


def workspace_per_thread(work: Correlation) -> int:
    """Return the bytes that each thread's buffers may take if all the threads run."""
    return work.workspace // work.threads - THREAD_OVERHEAD_BYTES


def shared_at_best(cycles: float, work: Correlation) -> float:
    """Return a lower bound on what `on_threads` makes of this many cycles, or more."""
    return min(cycles, cycles / work.threads + HAND_OFF / 2)
