"""Places the buffers of a recording in one block of memory, by their lifetimes.

A buffer takes the lowest gap that holds it. So a network keeps coming back to the same few
megabytes, which are likely to be in cache still.
"""

import bisect
from collections import defaultdict
from collections.abc import Container, Sequence

from opreg.interop.onnx._lowering.recorder import Step
from opreg.interop.onnx._lowering.tensor import Buffer

ALIGNMENT = 64  # a cache line, and the widest vector


class _Block:
    """A block of memory, as the gaps between its buffers.

    Attributes:
        size: The most that it has had to hold.
    """

    def __init__(self) -> None:
        self.size = 0
        self._edges = [0]  # the start and end of each gap, and then the start of the free end

    def take(self, nbytes: int) -> int:
        edges, at = self._edges, 0
        while at + 1 < len(edges) and edges[at + 1] - edges[at] < nbytes:
            at += 2
        start = edges[at]
        self._flip(start, start + nbytes)
        self.size = max(self.size, start + nbytes)
        return start

    def free(self, start: int, nbytes: int) -> None:
        self._flip(start, start + nbytes)

    def _flip(self, *ends: int) -> None:
        """Turn a free stretch into a taken one, or back: each end stops or starts being an edge."""
        for end in ends:
            at = bisect.bisect_left(self._edges, end)
            if self._edges[at : at + 1] == [end]:
                del self._edges[at]
            else:
                self._edges.insert(at, end)


def place_buffers(
    steps: Sequence[Step], exported: Container[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """Return the offset in bytes of each buffer that lives only inside the steps, and the total."""
    last_reads = {t.buffer: index for index, step in enumerate(steps) for t in step.inputs.values()}
    offsets: dict[Buffer, int] = {}
    block, expiring = _Block(), defaultdict(list)
    for index, step in enumerate(steps):
        for buffer in [each.buffer for each in step.outputs if each.buffer not in exported]:
            nbytes = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
            offsets[buffer] = block.take(nbytes)
            expiring[last_reads.get(buffer, index)].append((offsets[buffer], nbytes))
        for start, nbytes in expiring.pop(index, ()):
            block.free(start, nbytes)
    return offsets, block.size
