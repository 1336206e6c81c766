"""Places the buffers of a recording in one block of memory, by their lifetimes.

A buffer takes the lowest gap that holds it. So a network keeps coming back to the same few
megabytes, which are likely to be in cache still.
"""

import bisect
from collections.abc import Container, Sequence

from opreg.interop.onnx._engine.recorder import Step
from opreg.interop.onnx._engine.tensor import Buffer

ALIGNMENT = 64  # a cache line, and the widest vector


def place_buffers(
    steps: Sequence[Step], exported: Container[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """Return the offset in bytes of each buffer that lives only inside the steps, and the total."""
    last_reads = {t.buffer: index for index, step in enumerate(steps) for t in step.inputs.values()}
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # the start, end and last reader of each, by address
    total = 0
    for index, step in enumerate(steps):
        buffer = step.output.buffer
        if buffer in exported:
            continue
        live = [each for each in live if each[2] >= index]
        nbytes, offset = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT, 0
        for start, end, _ in live:
            if start - offset >= nbytes:
                break
            offset = end
        bisect.insort(live, (offset, offset + nbytes, last_reads[buffer]))
        offsets[buffer], total = offset, max(total, offset + nbytes)
    return offsets, total
