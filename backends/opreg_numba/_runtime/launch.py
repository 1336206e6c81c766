"""The compiled half of the thread pool: how a caller and its helpers share a range of tasks.

Each helper has a mailbox of one word. A caller posts the address of its frame into the mailboxes
that are free, works through the tasks itself, takes back the posts that nobody picked up, and
waits for the rest. So a helper that is late, asleep or busy with another caller delays nobody, and
no helper touches a call's memory after that call has returned.
"""

from enum import IntEnum
from typing import NamedTuple

from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Words,
    call,
    loop,
    minimum,
    only_if,
    repeat,
    select,
)
from opreg_numba._jit.records import Code, Size, read
from opreg_numba._jit.routine import Routine
from opreg_numba._target.types import Vectors

MAILBOX_WORDS = 16  # a mailbox has its cache lines to itself
SCRATCH_HEADER_WORDS = 16  # zeroed for each call, so that a task can leave notes for the next
_FREE, _BUSY = 0, 1
_IDLE_POLLS = 1000  # about half a millisecond, which spans the gap between a network's layers
_DATA_POINTER = object.__basicsize__ // 8  # the first word of an ndarray after the object header


class Launch(NamedTuple):
    """What a call runs: `task(job, operands, index)` for each index.

    Attributes:
        claim: The tasks that a thread takes at a time.
        scratch_bytes: For each thread.
        pause: The C function that yields the processor.
    """

    task: Code
    job: Size
    claim: Size
    threads: Size
    scratch_bytes: Size
    mailboxes: Size
    pause: Code


class Operands(NamedTuple):
    """A call's four arrays, and this thread's scratch."""

    source: Pointer
    weight: Pointer
    bias: Pointer
    target: Pointer
    memory: Pointer


def operands_at(addresses: Words, vectors: Vectors) -> Operands:
    return Operands(
        *(Pointer.at(addresses[i], vectors.element) for i in range(len(Operands._fields)))
    )


class _Frame(IntEnum):
    """The words of a call that its threads share."""

    LAUNCH = 0
    SCRATCH = 1
    STOP = 2
    ARRAYS = 3
    NEXT = 7
    HELPERS = 8
    FLAGS = 9


def _work(frame: Words, thread: Int) -> None:
    launch = read(Launch, frame[_Frame.LAUNCH])
    scratch = Words(frame[_Frame.SCRATCH] + thread * launch.scratch_bytes)
    for word in range(SCRATCH_HEADER_WORDS):
        scratch[word] = 0
    operands = Words.on_stack(
        [*(frame[_Frame.ARRAYS + index] for index in range(4)), scratch.address]
    )
    stop = frame[_Frame.STOP]
    flags = Variable(Int.of(0))
    for again in repeat():
        first = frame.atomic_update("add", _Frame.NEXT, launch.claim)
        for index in loop(first, minimum(first + launch.claim, stop)):
            flags.value |= call(launch.task, launch.job, operands, index)
        again.value = select(first + launch.claim < stop, 1, 0)
    frame.atomic_update("or", _Frame.FLAGS, flags.value)


@Routine
def lead(
    _: None,
    address: Int,
    first: Int,
    stop: Int,
    scratch: Int,
    source: Words,
    weight: Words,
    bias: Words,
    target: Words,
) -> Int:
    """Run a range of tasks on four ndarray objects, and return the tasks' results, or-ed."""
    launch = read(Launch, address)
    arrays = [array[_DATA_POINTER] for array in (source, weight, bias, target)]
    frame = Words.on_stack([address, scratch, stop, *arrays, first, launch.threads - 1, 0])
    mailboxes = Words(launch.mailboxes)
    for thread in loop(1, launch.threads):
        with only_if(~mailboxes.swap_if(thread * MAILBOX_WORDS, _FREE, frame.address)):
            frame.atomic_update("add", _Frame.HELPERS, -1)
    _work(frame, Int.of(0))
    for thread in loop(1, launch.threads):
        with only_if(mailboxes.swap_if(thread * MAILBOX_WORDS, frame.address, _FREE)):
            frame.atomic_update("add", _Frame.HELPERS, -1)
    for again in repeat():
        again.value = frame.atomic_load(_Frame.HELPERS)
        with only_if(again.value > 0):
            call(launch.pause)
    return frame.atomic_load(_Frame.FLAGS)


@Routine
def assist(_: None, mailboxes: Words, thread: Int, pause: Int) -> None:
    """Serve a mailbox until it has stayed empty for a while."""
    mailbox, polls = mailboxes + thread * MAILBOX_WORDS, Variable(Int.of(_IDLE_POLLS))
    for again in repeat():
        posted = mailbox.atomic_load(0)
        with only_if(posted > _BUSY), only_if(mailbox.swap_if(0, posted, _BUSY)):
            _work(Words(posted), thread)
            mailbox.atomic_update("xchg", 0, _FREE)
            Words(posted).atomic_update("add", _Frame.HELPERS, -1)
            polls.value = Int.of(_IDLE_POLLS)
        call(pause)
        polls.value = again.value = polls.value - 1
