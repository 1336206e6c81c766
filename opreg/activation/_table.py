"""The one definition of each activation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any


@dataclass(frozen=True, kw_only=True, slots=True)
class Activation:
    """A function that is applied to each element of a result.

        relu6 = ACTIVATIONS["relu6"]
        relu6.formula(numpy, numpy.array([-1.0, 2.0, 7.0]), None)  # [0, 2, 6]

    Attributes:
        name: The value of the `activation` parameter that selects it.
        definition: Its value at x, in one line for the docs.
        formula: `formula(xp, x, slope)` computes it. So that a compiler can run it on vectors of
            its own, it uses only `+ - * /`, unary minus, comparisons with floats, and these
            functions of `xp`: `where`, and `clip(x, low, high)`, in which a bound may be None and
            NaN stays NaN. `slope` is the problem's parameter of that name, or None.
        gradient: `gradient(xp, x, grad, slope)` returns `grad` times the derivative at `x`, the
            activation's input. Here `xp` is the namespace of a `GradientContext`.
        bounds: `(low, high)` if all it does is clip to that range, and otherwise None. Such an
            activation is exact on integers too. `high` is None if there is no upper bound.
    """

    name: str
    definition: str
    formula: Callable[[Any, Any, Any], Any]
    gradient: Callable[[Any, Any, Any, Any], Any]
    bounds: tuple[int, int | None] | None = None


def _clipping(name: str, definition: str, low: int, high: int | None) -> Activation:
    """Define an activation that clips to a range. Its derivative is 0 at and beyond the bounds."""

    def formula(xp: Any, x: Any, slope: Any) -> Any:
        return xp.clip(x, float(low), None if high is None else float(high))

    def gradient(xp: Any, x: Any, grad: Any, slope: Any) -> Any:
        return xp.where(x <= low if high is None else (x <= low) | (x >= high), 0, grad)

    return Activation(
        name=name, definition=definition, formula=formula, gradient=gradient, bounds=(low, high)
    )


_ENTRIES = (
    _clipping("relu", "max(x, 0)", 0, None),
    _clipping("relu6", "min(max(x, 0), 6)", 0, 6),
)

ACTIVATIONS: Mapping[str, Activation] = MappingProxyType({entry.name: entry for entry in _ENTRIES})
