"""For the author of a kernel for `Elementwise`, or of code that writes its programs."""

from opreg._operators.elementwise.program import INPUTS, MAX_STEPS, Formula, Program, spell

__all__ = ["INPUTS", "MAX_STEPS", "Formula", "Program", "spell"]
