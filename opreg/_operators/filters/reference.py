"""`Filter` and `Polyphase`, on a padded copy and one window at a time."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_NUMPY_MODES = {"replicate": "edge", "circular": "wrap"}


def _extended(data: Any, axis: int, first: int, count: int, mode: str, fill: float) -> Any:
    widths = [(0, 0)] * data.ndim
    widths[axis] = (abs(first) + count,) * 2
    options = {"constant_values": fill} if mode == "constant" else {}
    padded = np.pad(data, widths, _NUMPY_MODES.get(mode, mode), **options)  # type: ignore[call-overload]
    return padded.take(widths[axis][0] + first + np.arange(count), axis)


def _as_dtype(sums: Any, to: str) -> Any:
    return sums if "int" not in to else np.trunc(sums).astype(np.int64).astype(to)


def filtered(data: Any, weights: Any = None, fill: Any = None, **params: Any) -> NDArray[Any]:
    kernel, shape, to = params["kernel"], params["shape"], params["to"]
    if 0 in shape:
        return np.zeros(shape, to)
    wide = np.result_type(to, np.float64)
    values, border = data.astype(wide), 0.0 if fill is None else fill.item()
    for axis, (first, mode) in enumerate(zip(params["start"], params["modes"], strict=True)):
        values = _extended(values, axis, first, shape[axis] + kernel[axis] - 1, mode, border)
    passes = [(axis,) for axis in params["passes"] or ()] or [tuple(range(data.ndim))]
    is_complex = np.iscomplexobj(weights)
    skips_zeros = params["skip_zeros"] and not params["passes"]
    folds = iter(params["folds"] or [0, 0])
    for axes in passes:
        windows = sliding_window_view(values, [kernel[axis] for axis in axes], axes)
        windows = windows.reshape(*windows.shape[: data.ndim], -1).astype(wide)
        if weights is None:
            sums = windows.sum(-1) / windows.shape[-1]
        else:
            own, weights = np.split(weights.astype(wide).ravel(), [windows.shape[-1]])
            for part in (own.real, own.imag) if is_complex else (own,):
                if fold := next(folds):
                    part[len(part) // 2 + 1 :] = fold * part[: len(part) // 2][::-1]
            sums = (windows * own).sum(-1, where=(own != 0) | (not skips_zeros))
        values = _as_dtype(sums, to)
    return np.asarray(values)


def polyphase(data: Any, phases: Any, *, count: int | None, down: int, first: int) -> NDArray[Any]:
    if phases.ndim == 2:
        data, phases = data[..., None], phases[..., None]
    places = range(first, (data.shape[-2] - phases.shape[1] + 1) * len(phases), down)[:count]
    result = np.zeros((*data.shape[:-2], len(places)), np.result_type(data, phases))
    for output, place in enumerate(places):
        sample, phase = divmod(place, len(phases))
        products = data[..., sample : sample + phases.shape[1], :] * phases[phase]
        result[..., output] = products.sum((-2, -1))
    return result
