"""The conformance kit's calls of the normalisations."""

from typing import Any

from opreg._operators.common.axes.cases import AXES, ONE_AXIS, AxisGuide
from opreg.cases import Knob, Knobs, Shapes, per_axis

_FACTORS = dict.fromkeys(("gamma", "beta"), Knob((False, True, True)))
_EPS = Knob((1e-5, 0.5))


class _FactorGuide(AxisGuide):
    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        shape = per_axis(knobs["size"], knobs["ndim"])
        if "varies" in knobs:
            varies = per_axis(knobs["varies"], len(shape))
            factor = tuple(size if on else 1 for size, on in zip(shape, varies, strict=True))
        else:
            factor = (shape[knobs["axis"] % len(shape)],)
        return {"data": shape} | {name: factor for name in _FACTORS if knobs[name]}, params


SOFTMAX = AxisGuide({"axis": ONE_AXIS, "log": Knob((False, True))})
LAYER_NORM = _FactorGuide({"axis": ONE_AXIS, "eps": _EPS, **_FACTORS})
NORMALIZE = _FactorGuide(
    {
        "axis": AXES,
        "eps": _EPS,
        "center": Knob((True, False)),
        "varies": Knob((0, 1), is_per_axis=True),  # whether gamma and beta do
        **_FACTORS,
    }
)
