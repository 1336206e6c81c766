"""A small language for vector code. Kernels write IR only through it, `integers` and `matrices`.

Python runs at generation time, so a Python loop unrolls. Arithmetic on `Int`, `Pointer` and
`Vector`, `for i in loop(...)` and `with only_if(...)` are emitted, and run later. The IR uses plain
vector types and no instruction of any one CPU.
"""

from opreg_numba._jit.ir.control import (
    abreast,
    branches,
    call,
    function,
    keep_order,
    loop,
    only_if,
    overlapping,
    repeat,
    set_bits,
)
from opreg_numba._jit.ir.memory import Pointer, Stride, Variable, Words, prefetch
from opreg_numba._jit.ir.scalars import Flag, Index, Int, Word, maximum, minimum, select
from opreg_numba._jit.ir.vectors import Lanes, Mask, Vector, either, joined, mixed

__all__ = [
    "Flag",
    "Index",
    "Int",
    "Lanes",
    "Mask",
    "Pointer",
    "Stride",
    "Variable",
    "Vector",
    "Word",
    "Words",
    "abreast",
    "branches",
    "call",
    "either",
    "function",
    "joined",
    "keep_order",
    "loop",
    "maximum",
    "minimum",
    "mixed",
    "only_if",
    "overlapping",
    "prefetch",
    "repeat",
    "select",
    "set_bits",
]
