import numpy as np
import pytest

import opreg

# (outer, length, inner, rows): direct and transposed, each in one task and in several.
SIZES = [
    (1, 9, 1, 20),
    (5, 9, 1, 20),
    (70, 200, 1, 401),
    (37, 50, 3, 170),
    (3, 40, 17, 300),
    (2, 3, 9001, 5),
    (700, 30, 1, 1),
    (0, 3, 2, 2),
]


@pytest.mark.parametrize("taps", [None, 2, 4, 7])
def test_rows_are_picked_and_blended(cpu, taps):
    random = np.random.default_rng(0)
    for outer, length, inner, rows in SIZES:
        data = random.integers(-9, 9, (outer, length, inner)).astype(np.float32)
        indices = random.integers(-length, length, (rows, taps or 1))
        weights = random.integers(-3, 4, indices.shape).astype(np.float32)
        want = np.einsum("orti,rt->ori", data[:, indices], weights if taps else 1 + 0 * weights)
        with opreg.config(backend="row", num_threads=2):
            got = opreg.invoke(
                "Resample", data, *([indices, weights] if taps else [indices[:, 0]]), axis=1
            )
        np.testing.assert_array_equal(got, want)
