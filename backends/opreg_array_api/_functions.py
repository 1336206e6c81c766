"""The functions that the formulas of activations and of elementwise programs call.

None passes a number to the library's `clip` or `maximum`, which would copy it from the host, and
so wait for the device. Each is written so that the library's autograd finds the right derivative.
"""

import functools
import importlib
import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from opreg import Device
from opreg.activation import ACT_TYPES

# The standard has no erf or sigmoid. These libraries have their own.
_SPECIAL = {
    "cupy": "cupyx.scipy.special",
    "jax": "jax.scipy.special",
    "numpy": "scipy.special",
    "torch": "torch.special",
}
_AS_THEY_ARE = (
    *("ceil", "cos", "exp", "expm1", "floor", "log", "log1p", "sin", "sqrt", "tanh"),
    *("maximum", "minimum", "ones_like", "where"),
)
_SERIES_TERMS = 12  # of erf below 0.5
_FINITE = 2.0**127  # in float32, so that 0 times it is 0


def sign(xp: Any, x: Any) -> Any:
    """Keep a NaN, as not every library's own does."""
    return xp.where(x > 0, 1, xp.where(x < 0, -1, x))


def clip(xp: Any, x: Any, low: float | None, high: float | None) -> Any:
    x = x if low is None else xp.where(x <= low, low, x)
    return x if high is None else xp.where(x >= high, high, x)


def divide(device: Device, a: Any, b: Any) -> Any:
    """Round only once, so that 41 / 41 is 1. A library may multiply by the reciprocal instead.

    PyTorch does so on a GPU if the divisor is a plain number, and JAX whenever it is broadcast.
    """
    if isinstance(b, int):
        b = device.new((), device.dtype_of(a), b)
    return a / (device.xp.where(device.xp.isnan(a), a, b) if device.library == "jax" else b)


def _floor_divide(xp: Any, a: Any, b: Any) -> Any:
    # The lowest integer over -1 would trap.
    is_odd = (b == 0) | (b == -1)
    return xp.where(is_odd, a * b, a // xp.where(is_odd, 1, b))


@functools.cache
def _tail_coefficients(degree: int) -> list[float]:
    """Fit erfc(x) * exp(x * x) / t, where t = 2 / (2 + x), as a polynomial in 2 * t - 1."""
    from numpy.polynomial import chebyshev
    from scipy.special import erfcx

    fit = chebyshev.chebinterpolate(lambda u: erfcx(4 / (u + 1) - 2) * 2 / (u + 1), degree)
    return [float(each) for each in chebyshev.cheb2poly(fit)]


def _polynomial(x: Any, coefficients: list[float]) -> Any:
    return functools.reduce(lambda total, each: total * x + each, reversed(coefficients))


def _erfc(xp: Any, x: Any) -> Any:
    t, degree = 2 / (2 + abs(x)), 12 if x.dtype == xp.float32 else 26
    tail = xp.exp(-x * x) * t * _polynomial(2 * t - 1, _tail_coefficients(degree))
    return xp.where(x < 0, 2 - tail, tail)


def _erf(xp: Any, x: Any) -> Any:
    scale = 2 / math.sqrt(math.pi)
    series = [scale * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(_SERIES_TERMS)]
    return xp.where(abs(x) < 0.5, x * _polynomial(x * x, series), 1 - _erfc(xp, x))


_STAND_INS: dict[str, Callable[[Any, Any], Any]] = {
    "erf": _erf,
    "erfc": _erfc,
    "expit": lambda xp, x: 1 / (1 + xp.exp(-x)),
}


def _special(device: Device, name: str, x: Any) -> Any:
    if device.library in _SPECIAL:
        return getattr(importlib.import_module(_SPECIAL[device.library]), name)(x)
    return _STAND_INS[name](device.xp, x)


@functools.cache
def functions_of(device: Device) -> Any:
    xp = device.xp
    return SimpleNamespace(
        **{name: getattr(xp, name) for name in _AS_THEY_ARE},
        clip=functools.partial(clip, xp),
        divide=functools.partial(divide, device),
        equal=lambda a, b: a == b,
        erf=functools.partial(_special, device, "erf"),
        erfc=functools.partial(_special, device, "erfc"),
        floor_divide=functools.partial(_floor_divide, xp),
        power=xp.pow,
        rint=xp.round,
        sigmoid=functools.partial(_special, device, "expit"),
        sign=functools.partial(sign, xp),
    )


def activated(device: Device, x: Any, params: Mapping[str, Any], key: str = "activation") -> Any:
    """Apply the activation that `params` name, if any. 16-bit floats must be widened first."""
    if (name := params[key]) is None:
        return x
    if (bounds := ACT_TYPES[name].bounds) is not None:
        return clip(device.xp, x, *bounds)  # whose bounds suit integers too
    if name == "softrelu":  # the formula's two terms each have a kink at 0
        return device.xp.logaddexp(x, device.new((), device.dtype_of(x), 0))
    if name == "leaky_relu" and abs(params["slope"]) < _FINITE:  # its derivative at 0 is the slope
        return device.xp.where(x > 0, x, x * params["slope"])
    return ACT_TYPES[name].formula(functions_of(device), x, params.get("slope"))
