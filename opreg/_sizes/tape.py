"""The integer program that planning leaves behind, and a plain way to run it."""

import operator
from array import array
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import ClassVar

LIMIT = 2**62


class Code(IntEnum):
    """What a step does. INPUT copies the input whose number is its first operand.

    Division rounds down, as in Python. The last four are checks, and have no result.
    """

    INPUT = 0
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    DIVIDE = 4
    REMAINDER = 5
    SMALLER = 6
    LARGER = 7
    IS_LESS = 8
    IS_AT_MOST = 9
    IS_EQUAL = 10
    IS_UNEQUAL = 11


FUNCTIONS: Sequence[Callable[[int, int], int]] = (
    lambda given, _: given,
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max),
    *(operator.lt, operator.le, operator.eq, operator.ne),
)


def _run(tape: "Tape", inputs: Sequence[int], values: "array[int]") -> bool:
    words, first_check = iter(tape.steps), int(Code.IS_LESS)
    for code, result, left, right in zip(words, words, words, words, strict=True):
        if not code:
            values[result] = inputs[left]
        elif code >= first_check:
            if not FUNCTIONS[code](values[left], values[right]):
                return False
        elif -LIMIT < (value := FUNCTIONS[code](values[left], values[right])) < LIMIT:
            values[result] = value
        else:
            return False
    return True


class Tape:
    """Steps that turn a few sizes into all the numbers of a plan, and check that it suits them.

    Attributes:
        steps: Four words for each: its `Code`, and the slots of its result and its two operands.
        start: Each slot before a run. That of a constant holds it.
        runner: Runs the steps of every tape. A backend may put a compiled function in its place.
        LIMIT: A run fails where a result is not below this in magnitude.
    """

    LIMIT = LIMIT
    runner: ClassVar[Callable[["Tape", Sequence[int], "array[int]"], bool]] = _run

    def __init__(self) -> None:
        self.steps, self.start = array("q"), array("q")

    def run(self, inputs: Sequence[int]) -> "array[int] | None":
        """Return the value of each slot for these inputs, or None if a check fails."""
        values = self.start[:]
        return values if self.runner(inputs, values) else None

    def guess(self, inputs: Sequence[int]) -> list[int]:
        """Do as `run` without the checks, for inputs that the plan need not suit."""
        values, words = self.start.tolist(), iter(self.steps)
        for code, result, left, right in zip(words, words, words, words, strict=True):
            if not code:
                values[result] = inputs[left]
            elif code in (Code.DIVIDE, Code.REMAINDER) and not values[right]:
                values[result] = 0
            elif code < Code.IS_LESS:
                values[result] = FUNCTIONS[code](values[left], values[right])
        return values
