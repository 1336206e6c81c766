"""MatMul on AMX. Its tasks are those of the plain kernel."""

from opreg import Problem
from opreg.sizes import smallest
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    loop,
    maximum,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import address_of, read
from opreg_numba._jit.routine import Routine
from opreg_numba._products import matmul
from opreg_numba._products.matmul import Arrays, Sizes
from opreg_numba._products.split import (
    MOST_COARSE,
    MOST_ROWS,
    Range,
    SplitFactor,
    SplitProductOp,
    Splitter,
    is_out_of_range,
    split_rows,
    splitter_of,
)
from opreg_numba._runtime import marks
from opreg_numba._runtime.job import JobOp, ScratchLayout
from opreg_numba._target.amx import SIDE, TERMS, WIDTH, pitch_of
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import round_up
from opreg_numba._target.types import FLOAT32, Vectors

_TERMS = 512  # in a block
_SPEED_UP = 3


@Routine.plain
def _split_matmul(_: Vectors, job: Sizes, arrays: Arrays, memory: Pointer, index: Int) -> Int:
    """Return 1 if the results are in doubt, or could be exact."""
    box, code = matmul.box_of(job, arrays, index, WIDTH), read(Splitter, address_of(job.multiplier))
    depth, found, doubt = maximum(job.depth, 1), Range(), Variable(Int.of(0))
    terms = matmul.part(depth, matmul.part(depth, _TERMS), TERMS)
    most = minimum(job.room // terms, MOST_COARSE) // WIDTH * WIDTH
    columns = select(box.rows > 0, maximum(box.columns, 0), 0)
    # A block of b and a few rows of a, both split, stay in the second cache.
    for column in loop(0, columns, most):
        width = minimum(most, columns - column)
        for term in loop(0, depth, terms):
            with only_if(doubt.value.equals(0)):
                count, room = minimum(terms, job.depth - term), memory + job.b_panels
                b = SplitFactor(code, box.b.part(term, column), count, width, room, found)
                doubt.value = b.is_coarse
                for row in loop(0, box.rows, MOST_ROWS):
                    with only_if(doubt.value.equals(0)):
                        rows, room = minimum(MOST_ROWS, box.rows - row), memory + job.a_panel
                        a, doubt.value = split_rows(
                            code, box.a.part(row, term), rows, count, room, found
                        )
                        b.multiply(box.c.part(row, column), a, rows, count, width, term)
    with only_if(doubt.value.equals(0)):
        doubt.value = is_out_of_range(found, box.c, box.rows, columns)
    return marks.mark_if(doubt.value, arrays.marks, index // job.pieces)


def split_matmul_op(problem: Problem, cpu: Cpu) -> JobOp:
    vectors, layout = Vectors.carrying(cpu, FLOAT32), ScratchLayout(FLOAT32.itemsize)
    sizes = matmul.sizes_of(problem)
    terms = smallest(round_up(sizes.depth + 1, TERMS), _TERMS)
    room = smallest(
        max(cpu.l2 // 2 // vectors.itemsize, _TERMS * WIDTH), terms * round_up(sizes.columns, WIDTH)
    )
    record = sizes._replace(
        multiplier=splitter_of(vectors, cpu, _TERMS),  # type: ignore[arg-type]
        a_panel=layout.reserve(smallest(round_up(sizes.rows, SIDE), MOST_ROWS) * pitch_of(terms)),
        b_panels=layout.reserve(room),
        room=room,
    )
    job = matmul.job_of(_split_matmul.compile(vectors), record, layout, problem, cpu, _SPEED_UP)
    return SplitProductOp(job, Arrays, matmul.matmul_op, problem, cpu)
