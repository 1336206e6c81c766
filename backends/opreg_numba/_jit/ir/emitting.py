"""The builder of the function that is being emitted, and the types that LLVM knows."""

from contextvars import ContextVar
from typing import Any

from llvmlite import ir

from opreg_numba._target.types import Element

WORD = ir.IntType(64)
LANE = ir.IntType(32)
BYTE = ir.IntType(8)
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}  # by their bytes
current_builder: ContextVar[Any] = ContextVar("builder")


def builder() -> Any:
    return current_builder.get()


def kind_of(element: Element) -> Any:
    """Return LLVM's type for a number. Its integers are neither signed nor unsigned."""
    return _FLOATS[element.itemsize] if element.is_float else ir.IntType(8 * element.itemsize)


def opaque(value: Any) -> Any:
    """Hide how a value was computed, so that LLVM does not spill a table of values like it."""
    signature = ir.FunctionType(value.type, [value.type])
    return builder().asm(signature, "", "=r,0", [value], False)


def allocate(kind: Any, count: int) -> Any:
    emit = builder()
    entry = ir.IRBuilder()
    entry.position_at_start(emit.function.entry_basic_block)
    slot = entry.alloca(kind, None if count == 1 else count)
    slot.align = 64 if count > 16 else None
    return slot


def call_intrinsic(symbol: str, result: Any, arguments: list[Any]) -> Any:
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(
        module.globals.get(symbol) or ir.Function(module, signature, symbol), arguments
    )
