"""Pooling's loop nests, on every row of the CPU table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pool_cases import (
    LAYOUTS,
    POOL_TYPES,
    assert_pooled,
    drawn_calls,
    laid_out,
    noise,
    with_non_finite,
)

import opreg

# Around each width of a block, on every row.
CHANNELS = (1, 2, 3, 5, 8, 13, 16, 17, 33, 64, 67)
GLOBAL = {"global_pool": True}
# These are cut into several tasks along each axis in turn.
LARGE = [
    ((1, 3, 9001), {"kernel": 3, "stride": 2, "pad": 1, "count_include_pad": False}),
    ((2, 40, 3000), {"kernel": 50, "stride": 37, "pad": 9, "pooling_convention": "full"}),
    ((1, 2, 4, 700), {"kernel": 3, "stride": (1, 11), "dilate": (1, 2), "pad": 1}),
    ((1, 600, 9, 40), {"kernel": 5, "stride": (1, 2), "pad": 2}),
    ((3, 5, 3, 70, 30), {"kernel": 2, "stride": 2}),
    ((1, 4200, 5, 7), GLOBAL),
    ((3, 131, 37, 41), GLOBAL),
    *(((2, 3, pixels), GLOBAL) for pixels in (1, 2, 7, 16, 63, 64, 1024, 1025)),
]


def check(shape, params, dtype, backend):
    for data in (noise(shape, dtype), with_non_finite(noise(shape, dtype))):
        with opreg.config(backend=backend, num_threads=2):
            found = opreg.nd.Pooling(data, **params)
        if params["pool_type"] == "sum":  # its error grows with the square root of its terms
            terms = np.sqrt(np.prod(opreg.infer("Pooling", data, **params).params.kernel))
            data, found = data.astype(float) / terms, found / found.dtype.type(terms)
        assert_pooled(found, data, params)


def test_each_row_matches_the_reference(cpu):
    # Each pool_type and stride is compiled apart, so the rows share them out.
    pool_type, stride, dtype = {
        "avx512": ("max", 2, "float32"),
        "avx2": ("avg", 2, "float32"),
        "neon": ("max", 3, "float64"),
        "default": ("sum", 1, "float32"),
    }[cpu.name]
    for shape, params in drawn_calls(40, 1, CHANNELS, 70, pool_type=pool_type, stride=stride):
        check(shape, params, dtype, "row")


@pytest.mark.parametrize("pool_type", POOL_TYPES)
def test_drawn_calls_match_the_reference(pool_type):
    for shape, params in drawn_calls(60, 2, CHANNELS, 70, pool_type=pool_type):
        check(shape, params, "float32", "numba")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pool_type", ["max", "avg"])
def test_calls_of_many_tasks_match_numpy(pool_type, layout):
    for shape, window in LARGE:
        data = with_non_finite(noise(laid_out(shape, layout), "float32"))
        params = window | {"pool_type": pool_type, "layout": layout}
        with opreg.config(num_threads=2):
            found = opreg.nd.Pooling(data, backend="numba", **params)
        expected = opreg.nd.Pooling(data, backend="numpy", **params)
        assert_allclose(found, expected, rtol=0, atol=1e-6, err_msg=f"{shape} {params}")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_long_average_is_accurate(layout):
    data = np.full(laid_out((1, 3, 1000, 1000), layout), 1.1, np.float32)
    found = opreg.nd.Pooling(data, pool_type="avg", layout=layout, backend="numba", **GLOBAL)
    assert_allclose(found, np.float32(1.1), rtol=3e-7)


@pytest.mark.parametrize("byte", ["int8", "uint8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_maximum_of_bytes_matches_numpy(layout, byte):
    random = np.random.default_rng(0)
    for shape, window in LARGE:
        data = random.integers(0, 256, laid_out(shape, layout)).astype(byte)
        found, expected = (
            opreg.nd.Pooling(data, backend=backend, layout=layout, **window)
            for backend in ("numba", "numpy")
        )
        np.testing.assert_array_equal(found, expected, strict=True)


def test_an_empty_batch_gives_an_empty_result():
    assert opreg.nd.Pooling(np.ones((0, 3, 8)), kernel=2, backend="numba").shape == (0, 3, 7)


@pytest.mark.parametrize(
    "window", [{"kernel": 1025, "pool_type": "avg"}, {"kernel": 2, "stride": 2**16 + 1}]
)
def test_a_window_past_the_limits_is_left_to_numpy(window):
    assert opreg.explain("Pooling", (1, 2, 2000), **window).chosen == "numpy.pool"


def test_a_dilated_window_may_span_a_long_signal():
    check((1, 2, 70_040), {"kernel": 3, "dilate": 35_000, "pool_type": "max"}, "float32", "numba")


@pytest.mark.parametrize(("shape", "kernel"), [((2, 3, 1600), 1500), ((1, 2, 1200, 3), (1100, 2))])
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_a_maximum_may_have_more_taps_than_a_sum(shape, kernel, layout):
    shape = shape if layout == "channels_first" else (shape[0], *shape[2:], shape[1])
    check(shape, {"kernel": kernel, "pool_type": "max", "layout": layout}, "float32", "numba")
