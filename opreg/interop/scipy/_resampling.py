"""States a change of sampling rate as calls of `Polyphase`, on pieces of the extended signal."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opreg.extend import Array
from opreg.interop.scipy._calls import check_numbers, invoke
from opreg.interop.scipy._pieces import PIECE_ELEMENTS, extended, whole_lines

_MODES = ("constant", "symmetric", "reflect", "smooth", "line", "antisymmetric", "antireflect")
_RENAMED_MODES = {"wrap": "circular", "edge": "replicate"}


class Resampling(NamedTuple):
    """The outputs `kept` of `scipy.signal.upfirdn`, for the data that it was checked against."""

    taps: Array
    up: int
    down: int
    axis: int
    kept: range
    mode: str
    fill: Any

    def checked(self, data: Array) -> "Resampling":
        check_numbers(data, self.taps)
        if self.taps.ndim != 1 or not np.isfinite(self.taps).all():
            raise ValueError("the filter is not one line of finite numbers")
        if not isinstance(self.mode, str) or self.mode.lower() not in (*_MODES, *_RENAMED_MODES):
            raise ValueError(f"the mode {self.mode!r} is unknown")
        if data.shape[self.axis] == 1 and self.mode != "constant":
            raise ValueError("a single sample is to be extended")
        dtype = np.result_type(self.taps, data, np.float32)
        if np.ndim(self.fill) or not np.can_cast(np.asarray(self.fill).dtype, dtype, "same_kind"):
            raise TypeError("cval is not one number of the result's kind")
        mode = _RENAMED_MODES.get(self.mode.lower(), self.mode.lower())
        return self._replace(taps=self.taps.astype(dtype), mode=mode, fill=dtype.type(self.fill))

    def apply(self, data: Array) -> Array:
        shape, taps = list(data.shape), self.taps
        shape[self.axis] = len(self.kept)
        out = np.empty(shape, taps.dtype)
        source, target = (np.moveaxis(array, self.axis, -1) for array in (data, out))
        is_complex = data.dtype.kind == "c" or self.fill.imag != 0
        if is_complex and not taps.imag.any():
            taps = taps.real
        _resample(self, source, taps, target, self.fill if is_complex else self.fill.real)
        return out


def _resample(how: Resampling, data: Array, taps: Array, out: Array, fill: Any) -> None:
    """Resample lines along the last axis, in the dtype of `fill`."""
    up, down, last = how.up, how.down, data.ndim - 1
    padded = np.zeros(-(-len(taps) // up) * up, taps.dtype)
    padded[: len(taps)] = taps
    phases = np.ascontiguousarray(padded.reshape(-1, up)[::-1].T)
    reach, longest = phases.shape[1] - 1, max(data.shape[-1], out.shape[-1])
    # A stretch is a whole number of cycles, so that all but the last share a plan.
    stretch = up * max(1, PIECE_ELEMENTS // max(up, down))
    for piece in whole_lines((*data.shape[:-1], longest), last):
        for done in range(0, len(how.kept), stretch):
            outputs = how.kept[done : done + stretch]
            target = out[piece][..., done : done + stretch]
            sample, first = divmod(outputs[0] * down, up)
            positions = range(sample - reach, outputs[-1] * down // up + 1)
            lines = extended(data[piece], last, positions, how.mode, fill, fill.dtype)
            inputs = lines.reshape(-1, len(positions)), phases
            run = partial(invoke, "Polyphase", *inputs, count=len(outputs), down=down, first=first)
            if target.flags.c_contiguous:
                run(out=target.reshape(-1, len(outputs)))
            else:
                target[...] = run().reshape(target.shape)
