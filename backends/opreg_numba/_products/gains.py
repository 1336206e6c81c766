"""Says which products are worth splitting for AMX, from the costs of a CPU's row."""

from opreg import Problem
from opreg.sizes import typical
from opreg_numba._target.amx import SIDE, TERMS, WIDTH
from opreg_numba._target.costs import Costs
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div

# The least gain. It is wide, since a typical size stands for much smaller ones too.
MARGIN = 1.4
_LINE_COSTS = 1.5  # a line is measured too, and some are transposed
_SOFTMAX = 1.6  # on one vector, as a share of a typical formula's time


def product_cycles(rows: int, depth: int, columns: int, costs: Costs) -> tuple[float, float]:
    """Estimate one product on the plain tile, and on AMX."""
    steps, blocks = ceil_div(depth, TERMS), ceil_div(rows, WIDTH) * ceil_div(columns, WIDTH)
    split = blocks * steps * costs.matrix_step + (blocks / 2 + 2) * costs.matrix_block
    return rows * depth * ceil_div(columns, SIDE) * costs.fma, split


def splitting_cycles(count: int, depth: int, costs: Costs) -> float:
    return count * ceil_div(depth, TERMS) * costs.split_line * _LINE_COSTS


def matmul_gains(problem: Problem, cpu: Cpu) -> bool:
    usual = typical(problem)
    *_, rows, columns = usual.output.shape
    depth = usual.inputs["a"].shape[-2 if problem.params.transpose_a else -1]
    plain, split = product_cycles(rows, depth, columns, cpu.costs)
    return bool(plain > MARGIN * (split + splitting_cycles(rows + columns, depth, cpu.costs)))


def attention_gains(problem: Problem, cpu: Cpu) -> bool:
    usual, costs = typical(problem), cpu.costs
    _, heads, queries, width = usual.inputs["query"].shape
    _, key_heads, keys, value_width = usual.inputs["value"].shape
    rows = heads // max(key_heads, 1) * queries
    products = (
        product_cycles(rows, width, keys, costs),
        product_cycles(rows, keys, value_width, costs),
    )
    softmax = rows * ceil_div(keys, SIDE) * costs.elementwise_vector * _SOFTMAX
    plain, split = (sum(pair) + softmax for pair in zip(*products, strict=True))
    split += splitting_cycles(rows + keys, width, costs)
    split += splitting_cycles(value_width + rows // 2, keys, costs)
    return bool(queries >= SIDE and plain > MARGIN * split)
