"""The kernel `via.softmax`, which hands Attention to the kernels of MatMul and Softmax.

It makes the scores a block of queries at a time, so they stay in cache and their memory is bounded.
The heads are seen as (key heads, group), so that the keys of a group are broadcast to it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opreg import Kernel, Op, Problem, when
from opreg._operators.common.script import Script, Slot
from opreg.extend import Array, Composite, boxes

_BLOCK_BYTES = 1 << 20  # of scores, for each thread
_FEWEST_ROWS = 256  # which pay for reading all the keys and values again

Shape = tuple[int, ...]


def _masking(problem: Problem) -> str:
    """Return the program that scales and masks x0. Its other inputs are those of `_Block`."""
    steps, mask = [f"mul(x0, {float(problem.params.scale)!r})"], problem.inputs.get("mask")
    if mask:
        steps.append("where(x1, v0, -inf)" if mask.dtype == bool else "add(v0, x1)")
    if problem.params.causal:
        n = len(steps)
        steps += [f"less(x{n}, x{n + 1})", f"where(v{n}, -inf, v{n - 1})"]
    return "; ".join(f"v{n} = {step}" for n, step in enumerate(steps))


class _Block(Script):
    """Takes query, key, value, a zero, and then any mask and any positions of queries and keys."""

    def __init__(self, problem: Problem, shapes: list[Shape], dtypes: list[Any]) -> None:
        super().__init__(problem)
        out, query, key, value, zero, *masks = map(Slot, range(len(shapes)), shapes, dtypes)
        has_mask = "mask" in problem.inputs
        if not masks and problem.params.scale != 1:
            query = self._apply(_masking(problem), query)
        products = self.call("MatMul", {"a": query, "b": key}, transpose_b=True)
        scores = self._apply(_masking(problem), products, *masks) if masks else products
        weights = self.call("Softmax", {"data": scores}, products if masks else None)
        result = self.call("MatMul", {"a": weights, "b": value}, None if has_mask else out)
        if has_mask:  # a query that sees no key has NaN so far, and gets zeros
            is_added = len(masks) == 1 and masks[0].dtype != bool
            added = masks[0] if is_added else self._apply(_masking(problem), zero, *masks)
            peaks = self.call("Reduce", {"data": added}, kind="max", axis=-1, keepdims=True)
            program = "v0 = equal(x1, -inf); v1 = where(v0, 0, x0)"
            self._apply(program, result, peaks, into=out)

    def _apply(self, program: str, *inputs: Slot, into: Slot | None = None) -> Slot:
        named = {f"x{n}": slot for n, slot in enumerate(inputs)}
        return self.call("Elementwise", named, into, program=program)


def _block_shape(sizes: Shape, most: int) -> list[int]:
    """Size contiguous blocks of at most so many queries, so that they are nearly equal."""
    steps: list[int] = []
    for size in reversed(sizes):
        pieces = -(-size // max(most, 1))
        steps.insert(0, -(-size // pieces))
        most //= size
    return steps


def _part(box: tuple[slice, ...], shape: Shape) -> tuple[slice, ...]:
    """Return a box's part of an array that may be broadcast."""
    return tuple(cut if size > 1 else slice(1) for cut, size in zip(box, shape, strict=False))


class _InBlocks(Composite):
    def __init__(self, problem: Problem) -> None:
        batch, heads, queries, width = problem.inputs["query"].shape
        _, shared, keys, value_width = problem.inputs["value"].shape
        rows, of_keys = (batch, shared, heads // shared, queries), (batch, shared, 1, keys)
        dtype, mask = problem.output.dtype, problem.inputs.get("mask")
        self._shapes = [(*rows, value_width), (*rows, width), (*of_keys, width)]
        self._shapes += [(*of_keys, value_width), (1,) * 5]
        dtypes = [dtype] * 5
        if mask:
            n, h, *matrix = (1,) * (4 - len(mask.shape)) + mask.shape
            self._shapes.append((n, *(rows[1:3] if h > 1 else (1, 1)), *matrix))
            dtypes.append(mask.dtype)
        self._zero, self._positions = np.zeros(1, dtype), []
        if problem.params.causal:
            self._positions = [np.arange(queries, dtype=dtype), np.arange(keys, dtype=dtype)]
            self._shapes += [(1, 1, 1, queries, 1), (1, 1, 1, 1, keys)]
            dtypes += [dtype, dtype]
        most = max(_BLOCK_BYTES * problem.num_threads // (keys * dtype.itemsize), _FEWEST_ROWS)
        kinds: dict[tuple[Shape, ...], _Block] = {}
        self._blocks = []
        hollow = [np.empty(shape, "V0") for shape in self._shapes]  # these take no memory
        for box in boxes(rows, _block_shape(rows, most)):
            parts = [_part(box, shape) for shape in self._shapes]
            parts[2] = parts[3] = box[:2]  # all the keys and values of these heads
            shapes = tuple(array[part].shape for array, part in zip(hollow, parts, strict=True))
            if shapes not in kinds:
                kinds[shapes] = _Block(problem, list(shapes), dtypes)
            self._blocks.append((kinds[shapes], parts))
        self.workspace = max(block.workspace for block in kinds.values())

    def steps(self, memory: Array, out: Array, *inputs: Any) -> Iterator[tuple[Op, list[Any]]]:
        given = out, *inputs[:3], self._zero, *inputs[3:], *self._positions
        arrays = [array.reshape(shape) for array, shape in zip(given, self._shapes, strict=True)]
        for block, parts in self._blocks:
            yield block, [array[part] for array, part in zip(arrays, parts, strict=True)]


VIA_SOFTMAX = Kernel(
    "via.softmax",
    "Attention",
    _InBlocks,
    priority=15,
    requires=[
        when.dtype("float32", "float64"),
        when.that("no empty axis", lambda problem: 0 not in problem.inputs["key"].shape),
    ],
)
