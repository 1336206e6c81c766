"""Places a recording's buffers in one block of memory, by formulas that serve all its sizes."""

import bisect
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

from opreg.extend import ALIGNMENT
from opreg.interop.onnx._lowering.recorder import Step
from opreg.interop.onnx._lowering.tensor import Buffer
from opreg.sizes import largest, present


class _Block:
    """A block of memory, as the gaps between its buffers.

    A buffer takes the lowest gap that holds it. So a network keeps coming back to the same few
    megabytes, which are likely to be in cache still.
    """

    def __init__(self) -> None:
        self._edges = [0]  # the start and end of each gap, and then the start of the free end

    def take(self, nbytes: int) -> int:
        edges, at = self._edges, 0
        while at + 1 < len(edges) and edges[at + 1] - edges[at] < nbytes:
            at += 2
        start = edges[at]
        self.flip(start, start + nbytes)
        return start

    def flip(self, *ends: int) -> None:
        """Turn a free stretch into a taken one, or back: each end stops or starts being an edge."""
        for end in ends:
            if end in self._edges:
                self._edges.remove(end)
            else:
                bisect.insort(self._edges, end)


def place_buffers(steps: Sequence[Step], kept: Container[Buffer]) -> tuple[dict[Buffer, Any], Any]:
    """Return the offset in bytes of each buffer that lives only inside the steps, and the total.

    The present sizes settle which buffers lie below which. Each then starts where those end.
    """
    last_reads = {t.buffer: index for index, step in enumerate(steps) for t in step.inputs.values()}
    lengths: dict[Buffer, Any] = {}
    starts: dict[Buffer, int] = {}
    below: dict[Buffer, list[Buffer]] = {}
    block, alive, expiring = _Block(), set[Buffer](), defaultdict(list)
    for index, step in enumerate(steps):
        for buffer in [each.buffer for each in step.outputs if each.buffer not in kept]:
            lengths[buffer] = (largest(buffer.nbytes, 1) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
            starts[buffer], below[buffer] = block.take(present(lengths[buffer])), []
            for other in alive:
                lower, upper = sorted((buffer, other), key=starts.__getitem__)
                below[upper].append(lower)
            alive.add(buffer)
            expiring[last_reads.get(buffer, index)].append(buffer)
        for buffer in expiring.pop(index, ()):
            alive.remove(buffer)
            block.flip(starts[buffer], starts[buffer] + present(lengths[buffer]))
    offsets: dict[Buffer, Any] = {}
    ends: dict[Buffer, Any] = {}
    for buffer in sorted(starts, key=starts.__getitem__):
        lower_first = sorted(below[buffer], key=starts.__getitem__, reverse=True)
        offsets[buffer] = largest(0, 0, *map(ends.__getitem__, lower_first))
        ends[buffer] = offsets[buffer] + lengths[buffer]
    return offsets, largest(0, 0, *reversed(ends.values()))
