"""The chunking rule of MatMul: a product of block matrices."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, product

from opreg import Problem
from opreg._operators.common.layers.dtypes import sum_dtype
from opreg._operators.common.windows.boundaries import finest_split
from opreg._operators.matmul.as_convolution import turned
from opreg.chunking import ChunkPlan, ChunkSizes, OutputChunk, Selection, Term


def _split(size: int, *choices: Sequence[int]) -> list[range]:
    return finest_split([list(accumulate(sizes)) for sizes in choices], size)


def plan_chunks(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> ChunkPlan:
    """Split the rows like `a` and the columns like `b`, and any other axis like the finer one."""
    shape, turns = problem.output.shape, {n: problem.params[f"transpose_{n}"] for n in "ab"}
    a, b = ([(1,)] * (len(shape) - len(chunks[n])) + [*turned(chunks[n], turns[n])] for n in "ab")
    axes = [*map(_split, shape[:-2], a, b), _split(shape[-2], a[-2]), _split(shape[-1], b[-1])]
    parts = _split(sum(a[-1]), a[-1], b[-2])

    def read(name: str, batch: Sequence[range], *matrix: range) -> tuple[Selection, ...]:
        pairs = zip(batch[::-1], problem.inputs[name].shape[-3::-1], strict=False)
        own = [range(1) if size == 1 else part for part, size in pairs][::-1]
        return tuple(map(Selection.of, (*own, *turned(matrix, turns[name]))))

    planned = {}
    for numbered in product(*map(enumerate, axes)):
        index, box = zip(*numbered, strict=True)
        *batch, rows, columns = box
        reads = [{"a": read("a", batch, rows, k), "b": read("b", batch, k, columns)} for k in parts]
        planned[index] = OutputChunk(box, [Term(r, dict(problem.params), None) for r in reads])
    return ChunkPlan(axes, planned, {}, sum_dtype(problem))
