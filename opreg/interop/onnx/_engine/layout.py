"""Says where each of a recording's tensors lies in a run, by slots of the recording's tape.

A run's memory is a tuple of blocks: the arena, and then each buffer that is not in it.
"""

import math
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import Array, Place, aligned_bytes
from opreg.interop.onnx._engine.placing import place_buffers
from opreg.interop.onnx._engine.plans import Form
from opreg.interop.onnx._engine.recording import Recording
from opreg.interop.onnx._lowering.recorder import Step
from opreg.interop.onnx._lowering.tensor import Buffer, Tensor
from opreg.sizes import Size

Blocks = Sequence[Any]
Finder = Callable[[Blocks], Array]
Maker = Callable[[], Array]

_SMALL_BYTES = 2**14  # of a result, which then gains less by its alignment than that costs


class View(NamedTuple):
    """Where a tensor lies. `shape` and `strides` hold slots, and a dense one has no strides."""

    place: Place
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: np.dtype[Any]

    def at(self, values: "array[int]") -> Finder:
        """Return a function that finds the tensor in a run's blocks."""
        shape, dtype = [values[slot] for slot in self.shape], self.dtype
        if 0 in shape:
            return lambda _: np.empty(shape, dtype)
        block, offset = self.place.block, values[self.place.offset]
        strides = [values[slot] for slot in self.strides] or None
        return lambda blocks: np.ndarray(shape, dtype, blocks[block], offset, strides)


class PlacedStep(NamedTuple):
    """A step, and where its tensors lie.

    Attributes:
        layer: The number of its form, which equal steps share.
        inputs: Those that are not constants.
        limit: The slot of the number that its guard gets.
    """

    step: Step
    layer: int
    outputs: Sequence[View]
    inputs: dict[str, View]
    limit: int


class Layout:
    """The last use of a recording's open sizes. It closes their formulas.

    Attributes:
        forms: Each different call, the slots of its sizes, and the first step that makes it.
        imports: The block of each, its value, and any function that arranges its elements.
        read_blocks, written: The block of each import, and of each export that the steps fill.
        nbytes: The slot of the arena's size.
    """

    def __init__(self, recording: Recording) -> None:
        self._slot = recording.formulas.slot
        self._blocks: dict[Buffer, int] = {}
        exported = dict.fromkeys(tensor.buffer for tensor in recording.exports.values())
        guarded = [step.inputs[step.guard[1]].buffer for step in recording.steps if step.guard]
        lasting = exported | dict.fromkeys(guarded)
        self._offsets, total = place_buffers(recording.steps, lasting)
        self.nbytes = self._slot(total)
        self.forms: list[tuple[Form, list[int], Step]] = []
        layers: dict[int, int] = {}  # by the id of the problem, which equal steps share
        self.steps = [self._placed(step, layers) for step in recording.steps]
        self.guarded = [placed for placed in self.steps if placed.step.guard]
        self._exports = [(v, self._view(t), t.is_known, t) for v, t in recording.exports.items()]
        self._derivations = [
            (function, [*map(self._argument, arguments)], [*map(self._block, buffers)])
            for function, arguments, buffers in recording.derivations
        ]
        self.imports = [
            (self._blocks[each.buffer], each.value, None if each.is_plain else each.arranged)
            for each in recording.imports
            if each.buffer in self._blocks
        ]
        imported = {each.buffer for each in recording.imports}
        made = [each for each in lasting if each not in imported and not each.is_determined]
        self._fresh = {self._block(each): self._slot(each.nbytes) for each in made}
        self.read_blocks = {value: block for block, value, _ in self.imports}
        places = {value: view.place.block for value, view, _, _ in self._exports}
        self.written = {value: block for value, block in places.items() if block in self._fresh}
        self._numbers = [
            (block, [*map(self._slot, buffer.sizes)], buffer.dtype)
            for buffer, block in self._blocks.items()
            if buffer.sizes
        ]
        recording.formulas.close()

    def _block(self, buffer: Buffer) -> int:
        return self._blocks.setdefault(buffer, len(self._blocks) + 1)

    def _view(self, tensor: Tensor, is_dense: bool = False) -> View:
        buffer, itemsize, slot = tensor.buffer, tensor.dtype.itemsize, self._slot
        block = 0 if buffer in self._offsets else self._block(buffer)
        place = Place(block, slot(self._offsets.get(buffer, 0) + tensor.offset * itemsize))
        strides = (
            [] if is_dense or tensor.is_dense else [slot(n * itemsize) for n in tensor.strides]
        )
        return View(place, [*map(slot, tensor.shape)], strides, tensor.dtype)

    def _argument(self, argument: Any) -> Any:
        return self._view(argument) if isinstance(argument, Tensor) else argument

    def _placed(self, step: Step, layers: dict[int, int]) -> PlacedStep:
        if (layer := layers.setdefault(id(step.problem), len(self.forms))) == len(self.forms):
            form, sizes = Form.of(step)
            self.forms.append((form, [size.slot for size in sizes], step))
        variables = (name for name in step.inputs if name not in step.problem.constants)
        inputs = {name: self._view(step.inputs[name], is_dense=True) for name in variables}
        outputs = [self._view(each, is_dense=True) for each in step.outputs]
        return PlacedStep(
            step, layer, outputs, inputs, self._slot(step.guard[2] if step.guard else 0)
        )

    def determined_blocks(self, values: "array[int]") -> list[Any]:
        """Return a run's blocks, with None for each that depends on the data."""
        blocks: list[Any] = [None, *[buffer.known for buffer in self._blocks]]

        def given(argument: Any) -> Any:
            if isinstance(argument, View):
                return argument.at(values)(blocks)
            return values[argument.slot] if isinstance(argument, Size) else argument

        for block, slots, dtype in self._numbers:
            blocks[block] = np.array([values[slot] for slot in slots]).astype(dtype)
        for function, arguments, made in self._derivations:
            for block, result in zip(made, function(*map(given, arguments)), strict=True):
                blocks[block] = np.ascontiguousarray(result)
        return blocks

    def exports(
        self, values: "array[int]", blocks: Blocks
    ) -> tuple[list[tuple[ir.Value, Finder]], list[tuple[int, Maker]]]:
        """Pair each export with what finds it after a run, and each new block with what makes it.

        `blocks` are the determined ones.
        """
        found: list[tuple[ir.Value, Finder]] = []
        sizes = {block: values[slot] for block, slot in self._fresh.items()}
        makers: dict[int, Maker] = {
            block: partial(np.empty, n, np.uint8) if n < _SMALL_BYTES else partial(aligned_bytes, n)
            for block, n in sizes.items()
        }
        for value, view, is_steady, tensor in self._exports:
            find, block = view.at(values), view.place.block
            if tensor.buffer.is_determined:
                find = _keeper(find(blocks), is_steady, value.is_graph_output())
            elif sizes.get(block, _SMALL_BYTES) < _SMALL_BYTES and not view.strides:
                shape = [values[slot] for slot in view.shape]
                if math.prod(shape) * view.dtype.itemsize == sizes[block]:
                    makers[block], find = partial(np.empty, shape, view.dtype), itemgetter(block)
                    del sizes[block]  # which now has this export's shape
            found.append((value, find))
        return found, [*makers.items()]


def _keeper(content: Array, is_steady: bool, is_output: bool) -> Finder:
    if is_output:
        return lambda _: content.copy()
    if is_steady:  # which tells a later recording that it may count on the contents
        content.flags.writeable = False
    return lambda _: content
