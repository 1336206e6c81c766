"""Memory stays bounded for a huge kernel, and over many sizes."""

import gc
import tracemalloc

import numpy as np
from conv_cases import (
    assert_close,
    eligible_kernels,
    temporary_bytes,
)

import opreg


def test_a_large_kernel_in_three_axes_stays_within_the_workspace():
    x, w = np.ones((1, 1, 48, 48, 48), np.float32), np.ones((1, 1, 17, 17, 17), np.float32)
    # SciPy's direct loop takes seconds here; test_workspace.py holds it to the cap.
    for kernel in sorted(set(eligible_kernels(x, w)) - {"scipy.direct"}):
        result, held = temporary_bytes(x, w, backend=kernel)
        assert_close(result, np.full((1, 1, 32, 32, 32), 17.0**3), kernel)
        assert held <= 64 * 2**20, kernel


def test_memory_levels_off_as_new_sizes_arrive(monkeypatch):
    # A smaller cache fills sooner, and hides less of a leak. The core tests its true size.
    monkeypatch.setattr("opreg._util.plan_cache.MAX_PLANS", 16)
    w = np.ones((4, 4, 3, 3), np.float32)

    def held_after(widths):
        for width in widths:
            opreg.invoke("Convolution", np.ones((1, 4, 8, width), np.float32), w)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after([*range(8, 70), *range(70, 2000, 22)])  # makes the plans that these sizes share
    tracemalloc.start()
    try:
        early, late = held_after(range(9, 2000, 66)), held_after(range(10, 2000, 22))
    finally:
        tracemalloc.stop()
    assert late < 1.25 * early
