"""Every kernel tiles its work to fit `workspace`, and still gives the right result."""

import math

import pytest
from conv_cases import (
    Case,
    assert_case,
    channels_last,
    eligible_kernels,
    random_arrays,
    temporary_bytes,
)

import opreg

WORKSPACE_MB = 0.5

PROBLEMS = {
    "a large image": ((1, 2, 300, 300), (2, 2, 3, 3), {"pad": 1}),
    "a large batch": ((150, 2, 12, 12), (3, 2, 3, 3), {"pad": 1}),
    "a deep sum": ((1, 1500, 5, 5), (2, 1500, 3, 3), {"pad": 1}),
    "many filters": ((1, 1, 16, 16), (600, 1, 3, 3), {}),
    "many groups": ((1, 300, 20, 20), (300, 1, 3, 3), {"pad": 1, "num_group": 300}),
    "pointwise": ((3, 16, 70, 70), (4, 16, 1, 1), {}),
    "a long signal": ((1, 1, 200_000), (1, 1, 24), {"pad": 12}),
    "a wide dilation": ((1, 2, 30_000), (2, 2, 5), {"dilate": 7000, "pad": 100}),
    "a volume": ((1, 1, 36, 36, 36), (1, 1, 4, 4, 4), {"stride": (1, 2, 1)}),
    "a reflected signal": ((1, 1, 200_000), (1, 1, 3), {"pad": 50_000, "pad_mode": "reflect"}),
    "a wrapped image": ((1, 1, 400, 400), (1, 1, 2, 2), {"pad": 2, "pad_mode": "circular"}),
}


def _allowed_copies(x, w, params):
    """The bytes outside the cap: a padded copy of the data, and the packed weights."""
    pad = params.get("pad", 0)
    padded = math.prod(x.shape[:2]) * math.prod(size + 2 * pad for size in x.shape[2:])
    return (padded + w[0].size * (len(w) + 16 * params.get("num_group", 1))) * x.itemsize


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_temporary_memory_stays_within_the_workspace(name, layout):
    *shapes, params = PROBLEMS[name]
    arrays = random_arrays(*shapes, shapes[1][:1], dtype="float64")
    copies = _allowed_copies(*arrays[:2], params)
    if layout == "channels_last":
        arrays = list(map(channels_last, arrays))
    params = params | {"layout": layout, "activation": "relu", "workspace": WORKSPACE_MB}
    results = []
    for kernel in eligible_kernels(*arrays, **params):
        with opreg.config(num_threads=2):
            result, held = temporary_bytes(*arrays, backend=kernel, **params)
        # These two backends pack nothing, and pad with zeros one tile at a time.
        is_copy_free = kernel.startswith(("numpy.", "scipy.")) and "pad_mode" not in params
        assert held <= WORKSPACE_MB * 2**20 + (0 if is_copy_free else copies), kernel
        results.append((kernel, result))
    assert_case(Case(arrays, params), results)
