"""The operators, one line or one group of lines at a time."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

REDUCTIONS: dict[str, Any] = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
    "sum_abs": lambda line: np.abs(line).sum(),
    "sum_square": lambda line: line @ line,
    "norm": lambda line: np.hypot.reduce(np.abs(line)),
}


def _of_integers(kind: str, line: NDArray[Any]) -> int:
    """Compute in Python's integers, which hold anything."""
    numbers, limits = line.astype(object), np.iinfo(line.dtype)
    if kind == "mean":
        return int(Fraction(numbers.sum(), len(line)))
    total = math.isqrt(numbers @ numbers) if kind == "norm" else REDUCTIONS[kind](numbers)
    return int(min(max(total, limits.min), limits.max))


def reduce(data: NDArray[Any], *, kind: str = "sum") -> NDArray[Any]:
    result, is_whole = np.empty_like(data[:, :1]), data.dtype.kind in "iu"
    for o, i in np.ndindex(len(data), data.shape[2]):
        line = data[o, :, i]
        result[o, 0, i] = _of_integers(kind, line) if is_whole else REDUCTIONS[kind](line)
    return result


def softmax(data: NDArray[Any], *, log: bool = False) -> NDArray[Any]:
    result = np.empty_like(data)
    for o, i in np.ndindex(len(data), data.shape[2]):
        lowered = data[o, :, i] - data[o, :, i].max()
        result[o, :, i] = lowered - np.logaddexp.reduce(lowered)
    return result if log else np.exp(result)


def normalize(
    data: NDArray[Any],
    scale: NDArray[Any] | None = None,
    shift: NDArray[Any] | None = None,
    *,
    center: bool = True,
    eps: float = 1e-5,
    group: int = 1,
) -> NDArray[Any]:
    result, lines = np.empty_like(data), list(np.ndindex(len(data), data.shape[2]))
    for first in range(0, len(lines), group):
        members = lines[first : first + group]
        values = np.concatenate([data[o, :, i] for o, i in members])
        mean = values.mean() if center else 0
        deviation = np.sqrt(np.mean((values - mean) ** 2) + eps)
        for o, i in members:
            gain, offset = (
                absent if each is None else each[o % len(each), :, i % each.shape[2]]
                for each, absent in ((scale, 1), (shift, 0))
            )
            result[o, :, i] = (data[o, :, i] - mean) / deviation * gain + offset
    return result
