"""The quantised convolutions as an exact integer Convolution, whose sums are scaled in float64."""

from typing import Any

import numpy as np

import opreg
from opreg.activation import finish
from opreg.extend import Array

_WINDOW = ("stride", "dilate", "data_dilate", "pad", "pad_mode", "num_group", "layout")


class _Layer(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._problem = problem
        self._window = {name: problem.params[name] for name in _WINDOW}
        self.workspace = 2 * 8 * int(np.prod(problem.output.shape))

    def _by_filter(self, values: Array) -> Array:
        """Shape one value per filter so that it broadcasts against the output."""
        params = self._problem.params
        return values.reshape(-1, *[1] * len(params.kernel) * (params.layout != "channels_last"))

    def _named(self, inputs: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(self._problem.inputs, (x for x in inputs if x is not None), strict=True))


class Dynamic(_Layer):
    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Any) -> None:
        given = self._named(inputs)
        low, high = given["data"].min(initial=0), given["data"].max(initial=0)
        scale = (high - low) / np.float32(255) or np.float32(1)
        if not np.isfinite(scale):
            out[...] = np.nan
            return
        zero = min(np.rint(-low / scale), 255)
        data = np.rint(given["data"] / scale).clip(-zero, 255 - zero).astype(np.int16)
        middle = np.reshape(given.get("weight_zero_point", 0), (-1, *[1] * (out.ndim - 1)))
        weight = np.subtract(given["weight"], middle, dtype=np.int16)
        sums = opreg.invoke("Convolution", data, weight, **self._window)
        np.multiply(sums, self._by_filter(scale * given["weight_scale"]), out=out)
        finish(out, self._problem.params, given.get("bias"), given.get("residual"))


class Requantize(_Layer):
    def compute(self, out: Array, *inputs: Any) -> None:
        given = self._named(inputs)

        def centered(name: str) -> Any:
            zero = given[f"{name}_zero_point"].reshape(-1, *[1] * (out.ndim - 1))
            return np.subtract(given[name], zero, dtype=np.int16)

        def scale(name: str) -> Array:
            return self._by_filter(given[f"{name}_scale"].astype(np.float64))

        def to_steps(real: Array, name: str) -> int:
            """Round in place to what a byte less its zero point can be, and return that point."""
            point = given[f"{name}_zero_point"]
            zero, limits = int(point.item()), np.iinfo(point.dtype)
            real /= scale(name)
            np.rint(real, out=real).clip(limits.min - zero, limits.max - zero, out=real)
            return zero

        data, weight = centered("data"), centered("weight")
        sums = opreg.invoke("Convolution", data, weight, given.get("bias"), **self._window)
        with np.errstate(all="ignore"):
            real = sums * (scale("data") * scale("weight"))
            if "layer_scale" in given:
                to_steps(real, "layer")
                real *= scale("layer")
            residual = centered("residual") * scale("residual") if "residual" in given else None
            finish(real, self._problem.params, residual)
            np.add(real, to_steps(real, "output"), out=out, casting="unsafe")
