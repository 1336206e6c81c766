"""The builder of the function that is being emitted, and the types that LLVM knows."""

import functools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llvmlite import ir

from opreg_numba._target.types import Element

WORD = ir.IntType(64)
LANE = ir.IntType(32)
BYTE = ir.IntType(8)
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}  # by their bytes
current_builder: ContextVar[Any] = ContextVar("builder")
# llvmlite works out the text of each object only once, so equal ones are shared.
word_constant = functools.lru_cache(maxsize=1024)(functools.partial(ir.Constant, WORD))
pointer_type = functools.cache(ir.PointerType)


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """Emits no integer or address again that it has at hand.

    LLVM would merge them too, but only after a third more text had been written and read.
    """

    def __init__(self, block: Any) -> None:
        super().__init__(block)
        self._at_hand: dict[Hashable, Any] = {}

    def once(self, instruction: str, left: Any, right: Any) -> Any:
        """Emit an instruction that depends only on its two operands, or on one and a type."""
        key = instruction, id(left), id(right)
        if key not in self._at_hand:
            emit = getattr(self, instruction)
            self._at_hand[key] = emit(left, right), left, right  # so that no id is used twice
        return self._at_hand[key][0]

    def element_at(self, pointer: Any, index: Any) -> Any:
        return self.gep(pointer, [index])

    def constant_load(self, pointer: Any, _: None) -> Any:
        """Load a word that never changes while the routine runs."""
        value = self.load(pointer, align=8)
        value.set_metadata("invariant.load", self.module.add_metadata([]))
        return value

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Forget what a branch or a loop's body has emitted, since it may not have run."""
        known = len(self._at_hand)
        yield
        for _ in range(len(self._at_hand) - known):
            self._at_hand.popitem()


def builder() -> Any:
    return current_builder.get()


@functools.cache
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
