"""The nodes that run a subgraph.

Each function gets `call(subgraph, inputs)`, which returns the subgraph's outputs, and then the node
and its inputs.
"""

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg import OpregError, ShapeError
from opreg.extend import Array

Call = Callable[[ir.Graph, Sequence[Any]], list[Any]]

# Says whether another thread has called the run off. Only a Loop can go on without end.
is_called_off: ContextVar[Callable[[], bool]] = ContextVar("opreg_called_off", default=bool)


def _item(name: str, array: Array) -> Any:
    if array.size != 1:
        raise ShapeError(f"{name} takes one value, got shape {array.shape}")
    return array.item()


def _if(call: Call, node: ir.Node, condition: Array) -> tuple[Any, ...]:
    branch = "then_branch" if _item("the condition", condition) else "else_branch"
    return tuple(call(node.attributes[branch].as_graph(), []))


def _stacked(rounds: Sequence[Sequence[Array]], outputs: Sequence[ir.Value]) -> list[Array]:
    """Join what each round gave. After no round, the shapes are those known of the subgraph."""
    if rounds:
        return [np.stack(each) for each in zip(*rounds, strict=True)]
    return [
        np.empty(
            (0, *(size if isinstance(size, int) else 0 for size in value.shape or ())),
            (value.dtype or ir.DataType.FLOAT).numpy(),
        )
        for value in outputs
    ]


def _loop(
    call: Call, node: ir.Node, trips: Array | None = None, condition: Any = None, *initial: Any
) -> tuple[Any, ...]:
    body, carried, rounds = node.attributes["body"].as_graph(), list(initial), []
    condition = np.array(True) if condition is None else condition
    for trip in itertools.count() if trips is None else range(_item("the trip count", trips)):
        if not _item("the condition", condition):
            break
        if is_called_off.get()():
            raise OpregError("the run was called off")
        condition, *results = call(body, [np.array(trip, np.int64), condition, *carried])
        carried = results[: len(initial)]
        rounds.append(results[len(initial) :])
    return (*carried, *_stacked(rounds, body.outputs[1 + len(initial) :]))


def _scan_one(call: Call, node: ir.Node, inputs: Sequence[Array]) -> tuple[Array, ...]:
    def setting(name: str, index: int) -> int:
        given = node.attributes.get_ints(name)
        return given[index] if given else 0

    body = node.attributes["body"].as_graph()
    count = len(inputs) - node.attributes["num_scan_inputs"].as_int()
    states, scanned, rounds = list(inputs[:count]), [], []
    for index, array in enumerate(inputs[count:]):
        is_reverse = setting("scan_input_directions", index) or setting("directions", index)
        array = np.moveaxis(array, setting("scan_input_axes", index), 0)
        scanned.append(array[::-1] if is_reverse else array)
    if len(lengths := set(map(len, scanned))) != 1:
        raise ShapeError(f"the scanned inputs need one length, got {sorted(lengths)}")
    for position in range(*lengths):
        results = call(body, [*states, *(each[position, ...] for each in scanned)])
        states = results[:count]
        rounds.append(results[count:])
    for index, array in enumerate(_stacked(rounds, body.outputs[count:])):
        array = array[::-1] if setting("scan_output_directions", index) else array
        states.append(np.moveaxis(array, 0, setting("scan_output_axes", index)))
    return tuple(states)


def _scan(call: Call, node: ir.Node, *inputs: Any) -> tuple[Array, ...]:
    if len(inputs) == len(node.attributes["body"].as_graph().inputs):
        return _scan_one(call, node, inputs)
    # In opset 8, the first input is the length of each sequence, and all else has a batch axis.
    lengths, *arrays = inputs
    count, longest = len(arrays) - node.attributes["num_scan_inputs"].as_int(), arrays[-1].shape[1]
    rows = []
    for row in range(len(arrays[-1])):
        length = longest if lengths is None else lengths[row]
        own = [a[row, ...] for a in arrays[:count]] + [a[row, :length] for a in arrays[count:]]
        results = _scan_one(call, node, own)
        padded = (
            np.concatenate([each, np.zeros((longest - length, *each.shape[1:]), each.dtype)])
            for each in results[count:]
        )
        rows.append([*results[:count], *padded])
    return tuple(map(np.stack, zip(*rows, strict=True)))


def _sequence_map(call: Call, node: ir.Node, *inputs: Any) -> tuple[list[Array], ...]:
    columns = (each if isinstance(each, list) else [each] * len(inputs[0]) for each in inputs)
    rounds = [call(node.attributes["body"].as_graph(), row) for row in zip(*columns, strict=True)]
    return tuple([each[index] for each in rounds] for index in range(len(node.outputs)))


CONTROL: dict[str, Callable[..., tuple[Any, ...]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
