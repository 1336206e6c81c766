"""For the author of a kernel for `Elementwise`, or of code that writes its programs."""

from opreg._operators.elementwise.program import (
    EXACT_NUMBERS,
    INPUTS,
    MAX_STEPS,
    Formula,
    Program,
    spell,
)

__all__ = ["EXACT_NUMBERS", "INPUTS", "MAX_STEPS", "Formula", "Program", "spell"]
