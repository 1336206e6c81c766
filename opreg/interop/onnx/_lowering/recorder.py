"""What a lowering is given, to turn one node into calls of registered operators.

The functions at the end read a node's attributes, and the small inputs that later opsets put in
their place.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from opreg import DTypeError, ParamError, Problem
from opreg.extend import Array, Settings, brief, naming, recalled_problem, registry
from opreg.interop.onnx._lowering.tensor import Buffer, Tensor

MAX_SOURCES = 8  # as many inputs as `Assemble` has
MAX_PIECES = 1024  # for one call of it, as each takes time to plan


class Decline(Exception):
    """A lowering does not take this form of its node. The message says what the node has."""


class Step(NamedTuple):
    """One call of an operator. Its tensors are all C-contiguous.

    Attributes:
        params: As the lowering gave them. Unlike the problem's, a pad "same" is still that word.
        guard: Is given the call's inputs in each run, and raises if their contents are wrong.
    """

    node: ir.Node
    problem: Problem
    inputs: dict[str, Tensor]
    outputs: tuple[Tensor, ...]
    params: dict[str, Any]
    guard: Callable[..., None] | None = None

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


class Recorder:
    """Collects the steps of one node after another.

    Attributes:
        node: The node that is being lowered.
        copies: The contiguous copy of each view that has needed one, by its buffer and place.
    """

    node: ir.Node

    def __init__(
        self, settings: Settings, opset: int, reveal: Callable[[Buffer], None] | None = None
    ) -> None:
        self.settings, self._opset, self._reveal = settings, opset, reveal
        self.steps: list[Step] = []
        self.copies: dict[tuple[Buffer, Hashable], Tensor] = {}

    @property
    def opset(self) -> int:
        """The version of ONNX's operators that the node is written in."""
        return self.node.version or self._opset

    def need(self, tensor: Tensor) -> Array:
        """Return the contents of a small input that steers a node, such as the shape of a Reshape.

        If the model computes them from its data, the recording ends before this node, and the next
        one is made for those contents. To use contents only if they come free, read `tensor.value`.
        """
        if tensor.buffer.known is None and self._reveal:
            self._reveal(tensor.buffer)
        contents = tensor.value
        assert contents is not None
        return contents

    def problem(
        self, operator: str, inputs: Mapping[str, Tensor | None], /, **params: Any
    ) -> Problem:
        """Return the problem of a call, without recording it. Known inputs count as bound."""
        declared = registry().operator(operator)
        given = {name: tensor for name, tensor in inputs.items() if tensor is not None}
        constants = [name for name, tensor in given.items() if tensor.buffer.known is not None]
        with naming(declared.name):
            return recalled_problem(declared, given, params, self.settings, constants)

    def call(self, operator: str, inputs: Mapping[str, Tensor | None], /, **params: Any) -> Tensor:
        """Record a call, and return its first result. Inputs are made C-contiguous."""
        problem = self.problem(operator, inputs, **params)
        outputs = tuple([Tensor.new(each.shape, each.dtype) for each in problem.outputs])
        given = {name: tensor for name, tensor in inputs.items() if tensor is not None}
        # A constant is made contiguous when it is packed.
        dense = {n: t if n in problem.constants else self.dense(t) for n, t in given.items()}
        self.steps.append(Step(self.node, problem, dense, outputs, params))
        return outputs[0]

    def guard(self, check: Callable[..., None]) -> None:
        """Give the last call a `Step.guard`."""
        self.steps[-1] = self.steps[-1]._replace(guard=check)

    def assemble(self, pieces: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Record the copies that fill a tensor from `Tensor.new`.

        Each piece is a source and a view of the new tensor, of equal shapes. The views cover the
        new tensor once, and the sources lie in at most `MAX_SOURCES` buffers.
        """
        target = pieces[0][1].buffer
        pieces = [piece for piece in pieces if piece[0].size]
        if not pieces:
            return
        buffers = list(dict.fromkeys(source.buffer for source, _ in pieces))
        boxes = tuple(
            (buffers.index(a.buffer), a.shape, a.offset, a.strides, b.offset, b.strides)
            for a, b in pieces
        )
        inputs = {f"x{n}": Tensor(each, (each.size,), (1,)) for n, each in enumerate(buffers)}
        params = {"shape": (target.size,), "pieces": boxes}
        problem = self.problem("Assemble", inputs, **params)
        output = Tensor(target, (target.size,), (1,))
        self.steps.append(Step(self.node, problem, inputs, (output,), params))

    def copy(self, tensor: Tensor) -> Tensor:
        """Return a C-contiguous copy, in a buffer of its own."""
        result = Tensor.new(tensor.shape, tensor.dtype)
        self.assemble([(tensor, result)])
        return result

    def dense(self, tensor: Tensor) -> Tensor:
        """Return the tensor if it is C-contiguous, and otherwise a copy that all readers share."""
        if tensor.is_dense:
            return tensor
        if (known := tensor.value) is not None:
            return Tensor.of(known.copy())
        key = tensor.buffer, tensor.place
        if key not in self.copies:
            self.copies[key] = self.copy(tensor)
        return self.copies[key]

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """Return a view of another shape, or else a copy."""
        result = tensor.reshaped(shape) or self.dense(tensor).reshaped(shape)
        assert result is not None
        return result


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def integers(recorder: Recorder, name: str, tensor: Tensor | None) -> list[int] | None:
    """Return a list of integers that is an input, or else the attribute `name`, or else None."""
    if tensor is None:
        given = recorder.node.attributes.get_ints(name)
        return None if given is None else list(given)
    if tensor.dtype.kind not in "iu":
        raise DTypeError(f"{name} takes integers, got {tensor.dtype}")
    values: list[int] = recorder.need(tensor).ravel().tolist()
    return values


def axis_in(axis: int, rank: int) -> int:
    """Check an axis, which may count from the end, and return it counted from the start."""
    if not -rank <= axis < rank:
        raise ParamError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def axes_in(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ParamError(f"an axis is named twice in {brief(found)}")
    return found
