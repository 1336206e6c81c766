"""Reads an elementwise program, such as "v0 = mul(x0, 0.5); v1 = add(v0, x1)".

The steps are named v0, v1 and so on, in order, and the last is the result. An argument is an input
(x0 to x7), an earlier step, or a number, which may be inf, -inf or nan.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from opreg import ParamError
from opreg._operators.elementwise.functions import FUNCTIONS
from opreg.extend import brief, suggestion

INPUTS = tuple(f"x{index}" for index in range(8))
MAX_STEPS = 128
EXACT_NUMBERS = 2**53  # a program's numbers are read as float64, which holds the integers below
_MAX_CHARACTERS = 128 * MAX_STEPS

_STEP = re.compile(r"(\w+) *= *(\w+)\(([^()]*)\)", re.ASCII)
_NUMBER = re.compile(r"-?(\d+(\.\d*)?(e[-+]?\d+)?|inf)|nan", re.ASCII)


class Step(NamedTuple):
    """One call. An argument is a name, or the position of a number among the constants."""

    function: str
    arguments: tuple[str | int, ...]


class Formula(NamedTuple):
    """A program without its numbers, so that programs that differ only in those can share code."""

    steps: tuple[Step, ...]

    def __call__(self, xp: Any, inputs: Sequence[Any], constants: Sequence[Any]) -> Any:
        """Compute the result from arrays or vectors of the namespace `xp`."""
        values: dict[str | int, Any] = dict(enumerate(constants))
        values.update(zip(INPUTS, inputs, strict=False))
        for index, (function, arguments) in enumerate(self.steps):
            result = FUNCTIONS[function].formula(xp, *(values[name] for name in arguments))
            values[f"v{index}"] = result
        return result


class Program(str):
    """A program's text, with what was read from it. Kernels find it in `problem.params.program`.

    Attributes:
        inputs: The names of the inputs that it reads.
    """

    formula: Formula
    constants: tuple[float, ...]
    inputs: frozenset[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (str(self),)


def spell(steps: Iterable[tuple[str, Sequence[str | float]]]) -> str:
    """Write the text of a program, given each step's function and its names and numbers."""
    return "; ".join(
        f"v{index} = {function}({', '.join(map(str, arguments))})"
        for index, (function, arguments) in enumerate(steps)
    )


def _read_call(statement: str, name: str) -> tuple[str, list[str]]:
    found = _STEP.fullmatch(statement)
    if not found or found[1] != name:
        raise ParamError(f"program needs '{name} = function(arguments)', got {brief(statement)}")
    function, arguments = found[2], [word.strip() for word in found[3].split(",")]
    if function not in FUNCTIONS:
        raise ParamError(f"program calls {brief(function)}; {suggestion(function, FUNCTIONS)}")
    if len(arguments) != (arity := FUNCTIONS[function].arity):
        raise ParamError(f"program gives {function} {len(arguments)} arguments, not {arity}")
    return function, arguments


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Program:
    """Read a program, or raise `ParamError`."""
    if len(text) > _MAX_CHARACTERS or text.count(";") >= MAX_STEPS:
        raise ParamError(f"program may have {MAX_STEPS} steps and {_MAX_CHARACTERS} characters")
    constants: list[float] = []
    steps, known = [], set(INPUTS)
    for index, statement in enumerate(text.split(";")):
        function, words = _read_call(statement.strip(), f"v{index}")
        arguments: list[str | int] = []
        for word in words:
            if word in known:
                arguments.append(word)
            elif _NUMBER.fullmatch(word):
                arguments.append(len(constants))
                constants.append(float(word))
            else:
                raise ParamError(
                    f"program reads {brief(word)} in v{index}, which is no input (x0 to x7), "
                    "earlier step or number"
                )
        steps.append(Step(function, tuple(arguments)))
        known.add(f"v{index}")
    program = Program(text)
    program.formula, program.constants = Formula(tuple(steps)), tuple(constants)
    program.inputs = frozenset(x for x in INPUTS if any(x in step.arguments for step in steps))
    return program
