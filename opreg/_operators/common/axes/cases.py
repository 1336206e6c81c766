"""The conformance kit's calls along axes, which are short and long, contiguous and strided."""

from collections.abc import Mapping, Sequence
from typing import Any

from opreg._operators.activation.cases import ShapeGuide
from opreg.cases import SIZES, Knob

DTYPES = ("float32", "float64", "float16")
ONE_AXIS = Knob((-1, -1, -1, 0, 1, -2))
AXES = Knob((-1, -1, 0, 1, -2, (1, 2), (-2, -1), (0, 2), (1, 3), (0, 2, 3)))


class AxisGuide(ShapeGuide):
    edges: Sequence[tuple[str, Any]] = (("size", 0), ("size", (3, 0)), ("size", (0, 3)))
    typical = {"ndim": 3, "size": 3}  # noqa: RUF012

    def __init__(self, knobs: Mapping[str, Knob]) -> None:
        shape = {"ndim": Knob((1, 2, 2, 3, 3, 4, 4, 5)), "size": Knob((*SIZES, 130, 1100), True)}
        super().__init__({**shape, "dtype": Knob(DTYPES), **knobs})
