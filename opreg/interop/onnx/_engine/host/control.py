"""The nodes that run a subgraph.

Each function gets `body_of(subgraph)`, and then the node and its inputs.
"""

import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnx_ir as ir

from opreg import OpregError, ShapeError
from opreg.extend import Array

_ROUNDS = 2**12  # of a Loop, that are offered to its body at a time
_TRIES = 3  # A carried value often takes a round or two to reach its lasting shape.


class Stretch(NamedTuple):
    """Some rounds of a loop: how many, the carried values after them, and the stacked results."""

    rounds: int
    carried: list[Any]
    stacked: list[Array]


class Body(Protocol):
    """A subgraph, with the outer values that it reads."""

    def run(self, inputs: Sequence[Any]) -> list[Any]: ...

    def repeat(
        self, carried: Sequence[Any], scanned: Sequence[Array], is_loop: bool
    ) -> Stretch | None:
        """Run a round for each row of `scanned`, or for the first few, if it has a quick way."""


Bodies = Callable[[ir.Graph], Body]

# Says whether another thread has called the run off. Only a Loop can go on without end.
is_called_off: ContextVar[Callable[[], bool]] = ContextVar("opreg_called_off", default=bool)


def check_called_off() -> None:
    if is_called_off.get()():
        raise OpregError("the run was called off")


def _item(name: str, array: Array) -> Any:
    if array.size != 1:
        raise ShapeError(f"{name} takes one value, got shape {array.shape}")
    return array.item()


def _if(body_of: Bodies, node: ir.Node, condition: Array) -> tuple[Any, ...]:
    branch = "then_branch" if _item("the condition", condition) else "else_branch"
    return tuple(body_of(node.attributes[branch].as_graph()).run([]))


def _joined(stretches: Sequence[Sequence[Array]], outputs: Sequence[ir.Value]) -> list[Array]:
    """Join the stacked results. After no round, the shapes are those known of the subgraph."""
    if len(stretches) == 1:
        return [*stretches[0]]
    if stretches:
        return [np.concatenate(each) for each in zip(*stretches, strict=True)]
    return [
        np.empty(
            (0, *(size if isinstance(size, int) else 0 for size in value.shape or ())),
            (value.dtype or ir.DataType.FLOAT).numpy(),
        )
        for value in outputs
    ]


def _iterated(
    body_of: Bodies,
    node: ir.Node,
    carried: list[Any],
    rows: Callable[[int], list[Array]],
    count: float,
) -> tuple[list[Any], list[Array]]:
    """Return the last carried values, and the stacked results.

    `rows(first)` gives the scanned inputs from a round on. A Loop scans the rounds' numbers, and
    carries its condition first.
    """
    graph, is_loop = node.attributes["body"].as_graph(), node.op_type == "Loop"
    body, done, tries, stretches = body_of(graph), 0, _TRIES, []
    while done < count and (not is_loop or _item("the condition", carried[0])):
        check_called_off()
        scanned = rows(done)
        if not (stretch := tries > 0 and body.repeat(carried, scanned, is_loop)):
            first, tries = [each[0, ...] for each in scanned], tries - 1
            results = body.run([*first, *carried] if is_loop else [*carried, *first])
            stacked = [np.asarray(each)[None] for each in results[len(carried) :]]
            stretch = Stretch(1, results[: len(carried)], stacked)
        done, carried = done + stretch.rounds, stretch.carried
        stretches.append(stretch.stacked)
    return carried, _joined(stretches, graph.outputs[len(carried) :])


def counter_shapes(body: ir.Graph) -> list[tuple[int, ...]]:
    """Return the shapes of a round's number and its condition. Some exporters give them an axis."""
    shapes = [*(value.shape or () for value in body.inputs[:2]), (), ()]
    return [(1,) if len(shape) == 1 else () for shape in shapes[:2]]


def _loop(
    body_of: Bodies, node: ir.Node, trips: Array | None = None, condition: Any = None, *initial: Any
) -> tuple[Any, ...]:
    count = math.inf if trips is None else _item("the trip count", trips)
    of_number, of_condition = counter_shapes(node.attributes["body"].as_graph())
    given = [np.full(of_condition, True) if condition is None else condition, *initial]

    def numbers(first: int) -> list[Array]:
        return [
            np.arange(first, min(first + _ROUNDS, count), dtype=np.int64).reshape(-1, *of_number)
        ]

    (_, *carried), stacked = _iterated(body_of, node, given, numbers, count)
    return (*carried, *stacked)


def scan_setting(node: ir.Node, name: str, index: int) -> int:
    given = node.attributes.get_ints(name) or ()
    return given[index] if index < len(given) else 0


def _scan_one(body_of: Bodies, node: ir.Node, inputs: Sequence[Array]) -> tuple[Array, ...]:
    setting = functools.partial(scan_setting, node)
    count, scanned = len(inputs) - node.attributes["num_scan_inputs"].as_int(), []
    for index, array in enumerate(inputs[count:]):
        is_reverse = setting("scan_input_directions", index) or setting("directions", index)
        if axis := setting("scan_input_axes", index):
            array = np.moveaxis(array, axis, 0)
        scanned.append(array[::-1] if is_reverse else array)
    if len(lengths := set(map(len, scanned))) != 1:
        raise ShapeError(f"the scanned inputs need one length, got {sorted(lengths)}")
    states, stacked = _iterated(
        body_of, node, [*inputs[:count]], lambda first: [x[first:] for x in scanned], *lengths
    )
    for index, array in enumerate(stacked):
        array = array[::-1] if setting("scan_output_directions", index) else array
        axis = setting("scan_output_axes", index)
        states.append(np.moveaxis(array, 0, axis) if axis else array)
    return tuple(states)


def _scan(body_of: Bodies, node: ir.Node, *inputs: Any) -> tuple[Array, ...]:
    if len(inputs) == len(node.attributes["body"].as_graph().inputs):
        return _scan_one(body_of, node, inputs)
    # In opset 8, the first input is the length of each sequence, and all else has a batch axis.
    lengths, *arrays = inputs
    count, longest = len(arrays) - node.attributes["num_scan_inputs"].as_int(), arrays[-1].shape[1]
    rows = []
    for row in range(len(arrays[-1])):
        length = longest if lengths is None else lengths[row]
        own = [a[row, ...] for a in arrays[:count]] + [a[row, :length] for a in arrays[count:]]
        results = _scan_one(body_of, node, own)
        padded = (
            np.concatenate([each, np.zeros((longest - length, *each.shape[1:]), each.dtype)])
            for each in results[count:]
        )
        rows.append([*results[:count], *padded])
    return tuple(map(np.stack, zip(*rows, strict=True)))


def _sequence_map(body_of: Bodies, node: ir.Node, *inputs: Any) -> tuple[list[Array], ...]:
    columns = (each if isinstance(each, list) else [each] * len(inputs[0]) for each in inputs)
    body = body_of(node.attributes["body"].as_graph())
    rounds = [body.run(row) for row in zip(*columns, strict=True)]
    return tuple([each[index] for each in rounds] for index in range(len(node.outputs)))


CONTROL: dict[str, Callable[..., tuple[Any, ...]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
