"""FullyConnected, MatMul and Attention."""

import math
from typing import Any

from opreg import Device, Problem
from opreg.extend import boxes
from opreg_array_api._functions import activated
from opreg_array_api._op import USUAL_BYTES, Sizes, in_tiles, lengths, tile_within

_SCORE_ARRAYS = 4  # those of a tile that exist at once


def fully_connected(device: Device, problem: Problem, data: Any, weight: Any, *addends: Any) -> Any:
    shape = problem.output.shape
    rows = device.reshape(data, (math.prod(shape[:-1]), weight.shape[1]))
    sums = device.reshape(rows @ device.xp.matrix_transpose(weight), shape)
    for addend in addends:
        if addend is not None:
            sums += addend
    return activated(device, sums, problem.params)


def matmul(device: Device, problem: Problem, a: Any, b: Any) -> Any:
    params, turned = problem.params, device.xp.matrix_transpose
    return (turned(a) if params.transpose_a else a) @ (turned(b) if params.transpose_b else b)


def _hidden(device: Device, problem: Problem, mask: Any, queries: slice) -> tuple[Any, Any]:
    """Return which keys a tile's queries may not see, and what is added to the scores, or None."""
    params, keys = problem.params, problem.inputs["key"].shape[2]
    is_hidden = added = None
    if mask is not None:
        is_boolean = problem.inputs["mask"].dtype == bool
        is_hidden, added = (~mask, None) if is_boolean else (None, mask)
    if params.causal:
        first = queries.start + (keys - problem.output.shape[2]) * params.cached
        is_later = (
            device.arange(keys) > (device.arange(queries.stop - queries.start) + first)[:, None]
        )
        is_hidden = is_later if is_hidden is None else is_hidden | is_later
    return is_hidden, added


def _shares(xp: Any, scores: Any, is_hidden: Any, added: Any) -> tuple[Any, Any]:
    """Return the softmax of the scores, and which queries see no key at all, or None."""
    if added is not None:
        scores = scores + added
    if is_hidden is not None:
        scores = xp.where(is_hidden, -math.inf, scores)
    if added is not None:
        is_hidden = added == -math.inf if is_hidden is None else is_hidden | (added == -math.inf)
    is_blind = None if is_hidden is None else xp.all(is_hidden, axis=-1, keepdims=True)
    if is_blind is not None:
        scores = xp.where(is_blind, 0, scores)  # a NaN here would reach the library's gradients
    scores = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return scores / xp.sum(scores, axis=-1, keepdims=True), is_blind


def _rows_of(problem: Problem) -> Sizes:
    """Return the batch, the key's heads, the query's heads for each of those, and the queries."""
    (batch, heads, queries, _), shared = problem.output.shape, problem.inputs["key"].shape[1]
    return batch, shared, heads // shared, queries


def _tile_of(problem: Problem) -> Sizes:
    row_bytes = _SCORE_ARRAYS * problem.inputs["key"].shape[2] * problem.output.dtype.itemsize
    return tile_within(USUAL_BYTES, [_rows_of(problem)], lambda t: row_bytes * math.prod(t))[0]


@in_tiles(lambda problem: _tile_of(problem) == _rows_of(problem))
def attention(
    device: Device, problem: Problem, out: Any, query: Any, key: Any, value: Any, mask: Any = None
) -> Any:
    """The heads that share their keys are the rows of one matrix."""
    keys, width = key.shape[2:]
    if not keys:
        return device.put(out, (...,), 0)
    xp, sizes = device.xp, _rows_of(problem)
    query, total = device.reshape(query, (*sizes, width)), device.reshape(out, (*sizes, -1))
    if mask is not None:
        shape = (1,) * (4 - mask.ndim) + tuple(mask.shape)
        mask = device.reshape(
            mask, (shape[0], *(sizes[1:3] if shape[1] > 1 else (1, 1)), *shape[2:])
        )
    for box in boxes(sizes, _tile_of(problem)):
        own, visible = lengths(box), mask
        if mask is not None:
            index = (
                at if size > 1 else slice(None) for at, size in zip(box, mask.shape, strict=False)
            )
            visible = device.part(mask, *index)
        rows = device.reshape(device.part(query, *box), (*own[:2], own[2] * own[3], width))
        scores = rows @ xp.matrix_transpose(device.part(key, *box[:2])) * problem.params.scale
        scores = device.reshape(scores, (*own, keys))
        scores, is_blind = _shares(xp, scores, *_hidden(device, problem, visible, box[3]))
        means = device.reshape(scores, (*own[:2], -1, keys)) @ device.part(value, *box[:2])
        means = device.reshape(means, (*own, -1))
        total = device.put(total, box, means if is_blind is None else xp.where(is_blind, 0, means))
    return device.reshape(total, problem.output.shape)
