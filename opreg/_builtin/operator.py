"""The declaration of a built-in operator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from opreg._builtin.cases import CaseGuide
from opreg._builtin.chunking import ChunkingRule
from opreg._declare.operator import Operator
from opreg._problem import Array, Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class BuiltinOperator(Operator):
    """An `Operator` with more rules, which are not public.

    They belong to the declaration and not to its name, so a plugin's operator never gets them by
    sharing a name with a built-in one.

    Attributes:
        case_guide: Makes the conformance kit's guide to this operator. Without one, the kit draws
            calls from the declaration alone.
        chunking: Splits a call on chunked arrays into small calls. Without it, a call on Dask
            arrays is one task.
        value_checks: For an input such as a scale, `check(name, array)` raises if its values are
            not allowed. It runs before any kernel sees them, and only once for a constant.
        draw_operands: `draw(problem, generator, is_whole)` returns random inputs, for an operator
            that cannot take just any numbers. If `is_whole`, rounding must not affect the result.
        steps_allowed: How far an integer result may be from the reference's, if it was rounded.
    """

    case_guide: Callable[[Operator], CaseGuide] | None = None
    chunking: ChunkingRule | None = None
    value_checks: Mapping[str, Callable[[str, Array], None]] = field(default_factory=dict)
    draw_operands: Callable[[Problem, Any, bool], dict[str, Array]] | None = None
    steps_allowed: int = 0

    @property
    def _value_checks(self) -> Mapping[str, Callable[[str, Array], None]]:
        return self.value_checks
