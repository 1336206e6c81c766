"""The declaration of a built-in operator."""

from collections.abc import Callable
from dataclasses import dataclass

from opreg._builtin.cases import CaseGuide
from opreg._builtin.chunking import ChunkingRule
from opreg._declare.operator import Operator


@dataclass(frozen=True, eq=False, kw_only=True)
class BuiltinOperator(Operator):
    """An `Operator` with two more rules, which are not public.

    They belong to the declaration and not to its name, so a plugin's operator never gets them by
    sharing a name with a built-in one.

    Attributes:
        case_guide: Makes the conformance kit's guide to this operator. Without one, the kit draws
            calls from the declaration alone.
        chunking: Splits a call on chunked arrays into small calls. Without it, a call on Dask
            arrays is one task.
    """

    case_guide: Callable[[Operator], CaseGuide] | None = None
    chunking: ChunkingRule | None = None
