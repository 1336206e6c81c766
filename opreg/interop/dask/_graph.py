"""Builds the task graph of one call."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from opreg import ForeignCall
from opreg.chunking import ChunkingRule, ChunkPlan, OutputChunk, Selection
from opreg.extend import registry
from opreg.interop.dask import _tasks
from opreg.interop.dask._blocks import Grid, Piece, as_blocks

_Key = tuple[Any, ...]
_Reads = Mapping[str, Sequence[Selection]]

# The partial sums that one task adds. Each may be as large as a chunk.
_FAN_IN = 4


def invoke_lazily(call: ForeignCall) -> Any:
    """Return the call's result as a Dask array, of which nothing is computed yet."""
    declared = registry().operator(call.problem.operator)
    graph = _Graph(call, [each.name for each in declared.inputs if each.keeps_dtype])
    if declared.chunking and not isinstance(call.problem.output, tuple):
        return as_blocks(graph.chunked(declared.chunking))
    return graph.whole()


class _Graph:
    def __init__(self, call: ForeignCall, keeping_dtype: list[str]) -> None:
        self._problem = problem = call.problem
        self._own_dtypes = {n: s.dtype for n, s in problem.inputs.items() if n in keeping_dtype}
        self._arrays = {name: as_blocks(array) for name, array in call.inputs.items()}
        self._grids = {name: Grid(array) for name, array in self._arrays.items()}
        self._config = {**call.config, "num_threads": call.config["num_threads"] or 1}
        names = {name: array.name for name, array in self._arrays.items()}
        self._token = tokenize(problem.operator, names, dict(problem.params), self._config)
        self._name = f"{problem.operator.lstrip('_')}-{self._token}"
        self._tasks: dict[_Key, Any] = {}
        self._piece_keys: dict[tuple[_Key, tuple[range, ...]], _Key] = {}

    def whole(self) -> Any:
        """Run an operator that has no chunking rule, or several outputs, as a single task."""
        reads = {
            name: [Selection.of(range(size)) for size in array.shape]
            for name, array in self._arrays.items()
        }
        dtypes = {name: array.dtype for name, array in self._arrays.items()}
        call = self._call(self._new_key("call"), reads, dict(self._problem.params), dtypes)
        split, arrays = self._add(self._new_key("outputs"), self._problem.split, call), []
        for at, output in enumerate(self._problem.outputs):
            name = f"{self._name}-{at}"
            self._add((name, *[0] * len(output.shape)), itemgetter(at), split)
            arrays.append(self._array(name, output.dtype, [[size] for size in output.shape]))
        return self._problem.join(arrays)

    def chunked(self, rule: ChunkingRule) -> Any:
        plan = rule(self._problem, {name: each.chunks for name, each in self._arrays.items()})
        for index, chunk in plan.chunks.items():
            self._add_chunk((self._name, *index), chunk, plan)
        return self._array(
            self._name, self._problem.output.dtype, [list(map(len, ranges)) for ranges in plan.axes]
        )

    def _array(self, name: str, dtype: np.dtype[Any], chunks: list[list[int]]) -> Any:
        graph = HighLevelGraph.from_collections(name, self._tasks.copy(), [*self._arrays.values()])
        return da.Array(
            graph, name, tuple(map(tuple, chunks)), meta=np.empty((0,) * len(chunks), dtype)
        )

    def _add_chunk(self, key: _Key, chunk: OutputChunk, plan: ChunkPlan) -> None:
        dtype, params = self._problem.output.dtype, dict(self._problem.params)
        addends = {
            name: [Selection.of(chunk.box[axis]) for axis in axes]
            for name, axes in plan.addends.items()
        }
        if len(chunk.terms) == 1 and chunk.terms[0].folds is None:
            # A single call gives the whole chunk, so its kernel can take the addends and activate.
            reads, of_term, _ = chunk.terms[0]
            if activation := params.get("activation"):
                of_term = of_term | {"activation": activation}
            self._call(key, {**reads, **addends}, of_term, self._dtypes(dtype))
            return
        total = self._sum(chunk, plan.sum_dtype)
        assemblies, keys = self._assemble(addends)
        self._add(key, _tasks.Finish(assemblies, plan.addends, params, dtype), total, *keys)

    def _sum(self, chunk: OutputChunk, dtype: np.dtype[Any]) -> _Key:
        """Add up a chunk's terms in a tree."""
        shape, keys = tuple(map(len, chunk.box)), []
        for reads, params, folds in chunk.terms:
            key = self._call(self._new_key("term"), reads, params, self._dtypes(dtype))
            if folds is not None:
                key = self._add(self._new_key("fold"), partial(_tasks.fold, folds, shape), key)
            keys.append(key)
        while len(keys) > 1:
            keys = [
                self._add(self._new_key("sum"), _tasks.add, *keys[at : at + _FAN_IN])
                for at in range(0, len(keys), _FAN_IN)
            ]
        return keys[0] if keys else self._add(self._new_key("sum"), partial(np.zeros, shape, dtype))

    def _dtypes(self, dtype: np.dtype[Any]) -> dict[str, np.dtype[Any]]:
        """Return each input's dtype in a call that computes in `dtype`."""
        return dict.fromkeys(self._arrays, dtype) | self._own_dtypes

    def _call(
        self, key: _Key, reads: _Reads, params: dict[str, Any], dtypes: dict[str, np.dtype[Any]]
    ) -> _Key:
        assemblies, keys = self._assemble(reads)
        call = _tasks.Call(self._problem.operator, assemblies, params, self._config, dtypes)
        return self._add(key, call, *keys)

    def _assemble(self, reads: _Reads) -> tuple[dict[str, _tasks.Assembly], list[_Key]]:
        """Return how to put each selected input together, and the keys of all their pieces."""
        assemblies, keys = {}, []
        for name, selections in reads.items():
            pieces = list(self._grids[name].pieces(selections))
            shape = tuple(selection.length for selection in selections)
            assemblies[name] = _tasks.Assembly(shape, tuple(piece.places for piece in pieces))
            keys += [self._key_of(piece) for piece in pieces]
        return assemblies, keys

    def _key_of(self, piece: Piece) -> _Key:
        """Return the key of a piece.

        Part of a block gets a task of its own, so that another worker is sent only that part.
        """
        if piece.is_whole:
            return piece.block
        if (piece.block, piece.box) not in self._piece_keys:
            key = self._add(
                self._new_key("piece"), partial(_tasks.copy_box, piece.box), piece.block
            )
            self._piece_keys[piece.block, piece.box] = key
        return self._piece_keys[piece.block, piece.box]

    def _new_key(self, kind: str) -> _Key:
        return f"{kind}-{self._token}", len(self._tasks)

    def _add(self, key: _Key, function: Callable[..., Any], *needs: _Key) -> _Key:
        self._tasks[key] = Task(key, function, *map(TaskRef, needs))
        return key
