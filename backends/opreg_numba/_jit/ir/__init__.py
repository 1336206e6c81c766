"""A small language for vector code. Only it and `integers` emit LLVM IR.

Python runs at generation time, so a Python loop unrolls. Arithmetic on `Int`, `Pointer` and
`Vector`, `for i in loop(...)` and `with only_if(...)` are emitted, and run later. The IR uses plain
vector types and no instruction of any one CPU.
"""

from opreg_numba._jit.ir.control import branches, call, function, keep_order, loop, only_if, repeat
from opreg_numba._jit.ir.conversions import as_stored, load_as_floats, store_from_floats
from opreg_numba._jit.ir.memory import Pointer, Stride, Variable, Words, prefetch
from opreg_numba._jit.ir.scalars import Flag, Index, Int, Word, maximum, minimum, select
from opreg_numba._jit.ir.vectors import Bits, Lanes, Mask, Vector, either

__all__ = [
    "Bits",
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
    "as_stored",
    "branches",
    "call",
    "either",
    "function",
    "keep_order",
    "load_as_floats",
    "loop",
    "maximum",
    "minimum",
    "only_if",
    "prefetch",
    "repeat",
    "select",
    "store_from_floats",
]
