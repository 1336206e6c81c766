"""Branches, loops, calls and functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from opreg_numba._jit.ir.emitting import (
    LANE,
    WORD,
    Builder,
    builder,
    call_intrinsic,
    current_builder,
)
from opreg_numba._jit.ir.memory import Variable
from opreg_numba._jit.ir.scalars import Flag, Index, Int, as_word, minimum


def call(routine: Int, *arguments: Any) -> Int:
    """Call the routine at an address. Records and tables are passed by their address."""
    words = [as_word(getattr(argument, "address", argument)) for argument in arguments]
    signature = ir.FunctionType(WORD, [WORD] * len(words))
    return Int(builder().call(builder().inttoptr(routine.ir, signature.as_pointer()), words))


def keep_order() -> None:
    """Stop LLVM from moving an instruction across this point. It emits a label, and no code.

    Left alone, the scheduler hoists the loads of an unrolled loop until the sums no longer fit the
    registers. That halves a tile's speed.
    """
    call_intrinsic("llvm.codeview.annotation", ir.VoidType(), [builder().module.add_metadata([])])


@contextmanager
def abreast() -> Iterator[None]:
    """Keep code without branches in its order, so that the parts of a wide vector take turns.

    Left alone, the scheduler finishes one part before it starts the next, and each step then waits
    for the one before.
    """
    emit = builder()
    first = len(emit.block.instructions)
    yield
    for instruction in emit.block.instructions[first:]:
        if instruction.opname == "call":
            emit.position_after(instruction)
            keep_order()
    emit.position_at_end(emit.block)


@contextmanager
def only_if(flag: Flag) -> Iterator[None]:
    with builder().if_then(flag.ir), builder().apart():
        yield


def branches(flag: Flag) -> Iterator[bool]:
    """Yield True while emitting the code for a set flag, then False for a clear one."""
    with builder().if_else(flag.ir) as (yes, no):
        with yes, builder().apart():
            yield True
        with no, builder().apart():
            yield False


def loop(
    first: Index, stop: Index | None = None, step: Index = 1, *, may_be_empty: bool = True
) -> Iterator[Int]:
    """Emit a loop like `range`, with a positive step. The Python body runs once."""
    if stop is None:
        first, stop = 0, first
    emit = builder()
    before, body, after = emit.block, emit.append_basic_block(), emit.append_basic_block()
    if may_be_empty:
        emit.cbranch((Int.of(first) < stop).ir, body, after)
    else:
        emit.branch(body)
    emit.position_at_end(body)
    index = emit.phi(WORD)
    index.add_incoming(as_word(first), before)
    with emit.apart():
        yield Int(index)
        following = Int(index) + step
        is_left = following < stop
    index.add_incoming(following.ir, emit.block)
    _keep_rolled(emit.cbranch(is_left.ir, body, after))
    emit.position_at_end(after)


def overlapping(count: Int, width: int, *, may_be_empty: bool = True) -> Iterator[Int]:
    """Emit a loop over whole steps, of which the last overlaps: 10 by 4 gives 0, 4 and 6."""
    for first in loop(0, count, width, may_be_empty=may_be_empty):
        yield minimum(first, count - width) if width > 1 else first


def repeat() -> Iterator[Variable[Int]]:
    """Emit a loop that runs again for as long as its body sets the variable to a nonzero value."""
    emit = builder()
    body, after = emit.append_basic_block(), emit.append_basic_block()
    emit.branch(body)
    emit.position_at_end(body)
    again = Variable(Int.of(0))
    yield again
    _keep_rolled(emit.cbranch(again.value.equals(0).ir, after, body))
    emit.position_at_end(after)


def set_bits(word: Int) -> Iterator[Int]:
    """Emit a loop over the places of the bits that are set, from the lowest."""
    emit, left = builder(), Variable(word)
    with only_if(~word.equals(0)):
        for again in repeat():
            bits = left.value
            yield Int(emit.cttz(bits.ir, ir.IntType(1)(1)))
            again.value = left.value = Int(emit.and_(bits.ir, (bits - 1).ir))


def _keep_rolled(back_edge: Any) -> None:
    """Stop LLVM from unrolling or vectorising a loop: the generators have done both."""
    module = builder().module
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", LANE(1)]),
    ]
    identity = ir.values.MDValue(module, (), name=str(len(module.metadata)))
    identity.operands = (identity, *hints)
    back_edge.set_metadata("llvm.loop", identity)


@contextmanager
def function(symbol: str, arity: int) -> Iterator[tuple[Any, list[Int], Variable[Int]]]:
    """Start a module of one function of words. Yield it, the arguments and the result."""
    module = ir.Module(symbol)
    defined = ir.Function(module, ir.FunctionType(WORD, [WORD] * arity), symbol)
    defined.attributes.add("nounwind")
    # Our rows are too short for a call to memset or memcpy to pay.
    set.add(defined.attributes, '"no-builtins"')
    entry, body = defined.append_basic_block(), defined.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    token = current_builder.set(Builder(body))
    try:
        result = Variable(Int.of(0))
        yield module, [Int(argument) for argument in defined.args], result
        builder().ret(result.value.ir)
    finally:
        current_builder.reset(token)
