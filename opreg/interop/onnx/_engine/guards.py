"""Checks the contents of the inputs that a node restricts, such as a Gather's indices.

The kernels are safe whatever these hold. So the checks wait until a replay has ended, and split no
batch.
"""

from array import array

import numpy as np

from opreg import OpregError
from opreg.extend import Array
from opreg.interop.onnx._engine.layout import Blocks, PlacedStep
from opreg.interop.onnx._reading.graphs import naming_node


class Guard:
    """A step's guard at one size. Its input lies in `block`."""

    def __init__(self, placed: PlacedStep, values: "array[int]") -> None:
        assert placed.step.guard is not None
        self._check, name, _ = placed.step.guard
        view, self._node, self._limit = placed.inputs[name], placed.step.node, values[placed.limit]
        self.block, self._offset, self._find = (
            view.place.block,
            values[view.place.offset],
            view.at(values),
        )

    def _judge(self, contents: Array) -> None:
        try:
            self._check(contents, self._limit)
        except OpregError:
            with naming_node(self._node):
                raise

    def check(self, blocks: Blocks) -> None:
        self._judge(self._find(blocks))

    def check_rounds(self, blocks: Blocks, rows: Array) -> None:
        """Check many rounds of a loop, given what its block held in each."""
        one = self._find(blocks)
        strides = rows.nbytes // len(rows), one.itemsize
        self._judge(np.ndarray((len(rows), one.size), one.dtype, rows, self._offset, strides))
