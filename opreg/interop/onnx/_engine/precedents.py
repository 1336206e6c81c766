"""Lowers equal nodes on equal inputs only once.

A model repeats its blocks, and its exporter works out the same few sizes again and again. So what
one node left in a recording is kept as a precedent, and is copied for the next node like it, with
that node's buffers in place of its own.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import onnx_ir as ir

from opreg.extend import PlanCache, registry
from opreg.interop.onnx._lowering.recorder import Recorder, Step
from opreg.interop.onnx._lowering.tensor import Buffer, Sizes, Tensor
from opreg.interop.onnx._reading.graphs import is_used

Inputs = Sequence[Tensor | None]

_MAX_COMPARED = 64  # known elements; more are left out of a key
_NAMES = ("origins", "label")  # what only names a node in messages


def _frozen(value: Any) -> Hashable:
    """Return a key that equals another only if the values are interchangeable."""
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return tuple((name, _frozen(each)) for name, each in value.items() if name not in _NAMES)
    if isinstance(value, tuple | list | range):
        return tuple(map(_frozen, value))
    if isinstance(value, ir.TensorProtocol) and value.size <= _MAX_COMPARED:
        is_text = value.dtype == ir.DataType.STRING
        return object() if is_text else (value.dtype, tuple(value.shape), value.tobytes())
    return object()


def _described(node: ir.Node) -> Hashable:
    """Describe all that a lowering may read of a node."""
    attributes = [(name, attribute.value) for name, attribute in node.attributes.items()]
    used = list(map(is_used, node.outputs))
    named = [bool(each.name) for each in node.outputs]
    return _frozen([node.domain, node.op_type, node.version, attributes, node.meta, used, named])


class _Precedent(NamedTuple):
    """What a node left, given inputs in the buffers `given`.

    Attributes:
        made: The buffers that its steps write.
        views: The tensors in its steps, copies and outputs, by their buffer and place.
        copies: What it added to `Recorder.copies`.
        is_detached: Whether it left only known outputs that serve as they are, as a Shape does.
    """

    given: list[Buffer]
    made: list[Buffer]
    views: dict[tuple[Buffer, Sizes, Sizes, int], list[Tensor]]
    steps: list[Step]
    copies: list[tuple[tuple[Buffer, Hashable], Tensor]]
    outputs: Sequence[Tensor]
    is_detached: bool

    def follow(
        self, recorder: Recorder, node: ir.Node, given: list[Buffer]
    ) -> Sequence[Tensor] | None:
        """Record the same for other buffers, unless a copy that it makes is there already."""
        if self.is_detached:
            return self.outputs
        buffers = dict(zip(self.given, given, strict=True))
        for buffer in self.made:
            buffers[buffer] = Buffer(buffer.size, buffer.dtype)
        moved = {}
        for (buffer, shape, strides, offset), equals in self.views.items():
            new = Tensor(buffers.get(buffer, buffer), shape, strides, offset)
            for old in equals:
                moved[old] = new
        if self.copies:
            copies = {(buffers[source], place): moved[t] for (source, place), t in self.copies}
            if not recorder.copies.keys().isdisjoint(copies):
                return None
            recorder.copies.update(copies)
        for _, problem, inputs, outputs, params, guard in self.steps:
            inputs = {name: moved[tensor] for name, tensor in inputs.items()}
            made = tuple(map(moved.__getitem__, outputs))
            recorder.steps.append(Step(node, problem, inputs, made, params, guard))
        return [*map(moved.__getitem__, self.outputs)]

    @property
    def stands_alone(self) -> bool:
        """Whether it reads nothing that an earlier node made, other than its inputs."""
        own = {*self.given, *self.made}
        others = {buffer for buffer, *_ in self.views} - own
        return all(source in own for (source, _), _ in self.copies) and all(
            each.known is not None and each.size <= _MAX_COMPARED for each in others
        )


class Precedents:
    """The latest precedents of one graph."""

    def __init__(self, most: int) -> None:
        self._kinds: dict[Hashable, object] = {}
        self._kind_of: dict[ir.Node, object] = {}  # stand-ins, which are quick to hash
        self._kept: PlanCache[_Precedent] = PlanCache(most)

    def _key(self, node: ir.Node, inputs: Inputs, given: list[Buffer]) -> Hashable:
        """Return the key of a node's precedent, and add the inputs' buffers to `given`."""
        kind = self._kind_of.get(node)
        if kind is None:
            kind = self._kind_of[node] = self._kinds.setdefault(_described(node), object())
        key: list[Any] = [kind, registry()]
        for tensor in inputs:
            if tensor is None:
                key.append(None)
                continue
            buffer = tensor.buffer
            contents = buffer.known
            given.append(buffer)
            key += (
                contents is not None and (buffer.size > _MAX_COMPARED or contents.tobytes()),
                buffer.size,
                buffer.dtype,
                tensor.shape,
                tensor.strides,
                tensor.offset,
                given.index(buffer),
            )
        return tuple(key)

    def apply(
        self,
        recorder: Recorder,
        node: ir.Node,
        inputs: Inputs,
        lower: Callable[[ir.Node, Inputs], Sequence[Tensor]],
    ) -> Sequence[Tensor]:
        """Return `lower(node, inputs)`, and leave its steps in the recorder."""
        given: list[Buffer] = []
        key = self._key(node, inputs, given)
        if precedent := self._kept.get(key):
            recorder.node = node
            if (followed := precedent.follow(recorder, node, given)) is not None:
                return followed
        first_step, first_copy = len(recorder.steps), len(recorder.copies)
        uncompared = [(b, b.last_read) for b in given if b.known is None or b.size > _MAX_COMPARED]
        outputs = lower(node, inputs)
        # If it has read contents that are not in the key, another node could come out otherwise.
        if all(buffer.last_read is before for buffer, before in uncompared):
            steps = recorder.steps[first_step:]
            made = [*dict.fromkeys(each.buffer for step in steps for each in step.outputs)]
            copies = [*islice(reversed(recorder.copies.items()), len(recorder.copies) - first_copy)]
            moves = bool(steps) or not {t.buffer for t in outputs}.isdisjoint(dict(uncompared))
            tensors = {t for step in steps for t in (*step.inputs.values(), *step.outputs)}
            views = defaultdict(list)
            for t in tensors.union(outputs, dict(copies).values()):
                views[t.buffer, t.shape, t.strides, t.offset].append(t)
            precedent = _Precedent(given, made, views, steps, copies, outputs, not moves)
            if precedent.stands_alone:
                held = (b.nbytes for b in given if b.known is not None and not b.is_constant)
                self._kept.put(key, precedent, sum(held))
        return outputs
