"""Times one call within one process, and checks what it returns."""

import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

Results = Sequence[np.ndarray]
Call = Callable[[], Results]

# The largest error allowed, as a fraction of the largest output: opreg's documented bounds.
_TOLERANCE = {"float32": 5e-5, "float64": 1e-12}
# A peer makes no such promise: PyTorch's weight gradient over a large image is off by 6e-4. Its
# check only shows that it was asked for the same function.
SAME_FUNCTION = 1e-2

_NAP_SECONDS = 0.005
_MAX_NAPS = 100


class BenchmarkError(Exception):
    """The run cannot go on, for a reason that needs no traceback."""


def check(
    label: str, results: Results, expected: Results, is_peer: bool = False, tolerance: float = 0
) -> None:
    for result, right in zip(results, expected, strict=True):
        if result.shape != right.shape:
            raise BenchmarkError(f"{label} gave shape {result.shape}, not {right.shape}")
        error = np.abs(result - right).max() / np.abs(right).max()
        limit = SAME_FUNCTION if is_peer else tolerance or _TOLERANCE[result.dtype.name]
        if not error <= limit:  # written so that NaN fails
            raise BenchmarkError(f"{label} is wrong by {error:.1e} of the largest output")


def median_seconds(call: Call, duration: float) -> float:
    """Repeat a call for about the duration, and at least once."""
    stamps = [time.perf_counter()]
    while len(stamps) < 2 or stamps[-1] - stamps[0] < duration:
        call()
        stamps.append(time.perf_counter())
    return statistics.median(np.diff(stamps).tolist())


def wait_until_idle() -> None:
    """Let this process's thread pools stop spinning, so that they do not slow another process."""
    for _ in range(_MAX_NAPS):
        used = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - used < _NAP_SECONDS / 5:
            return
