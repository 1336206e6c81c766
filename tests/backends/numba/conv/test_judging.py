"""Winograd's error at a position follows that position's own terms, and not its neighbours'."""

import numpy as np
import pytest

import opreg
from opreg.testing import reference

LAYERS = {
    "3x3": ("Convolution", (1, 20, 31, 40), (18, 20, 3, 3), {"pad": 1}, "winograd6"),
    "strided": ("Convolution", (2, 3, 41, 50), (8, 3, 5, 5), {"stride": 2}, "winograd4"),
    "dilated": ("Convolution", (2, 9, 700), (6, 3, 7), {"dilate": 3, "num_group": 3}, "winograd5"),
    "transposed": ("Deconvolution", (1, 9, 19, 22), (9, 5, 4, 4), {"stride": 2}, "winograd4"),
    "rgb": ("Deconvolution", (1, 9, 19, 22), (9, 3, 3, 3), {"stride": 2}, "subpixel_winograd"),
}


def fill_value(x, w, random):
    x[0, 0].flat[x[0, 0].size // 2] = 1e20


def masked_future(x, w, random):
    x[:, :, x.shape[2] // 2 :] *= 1e9
    w[:, :, -1] *= 1e-12  # zeros would keep the whole call from the transform


def one_point(x, w, random):
    x[...] = 0
    x[(0, slice(None), *[7] * (x.ndim - 2))] = 0.3


def decades(x, w, random):
    x *= 10 ** random.uniform(-4, 4, x.shape[2:])


def plateaus(x, w, random):
    """Terms of one sign, whose errors do not average out, beside a level of any size."""
    w[...] = 1 + w / 10
    levels = np.geomspace(1e-8, 1, x.shape[-1])
    x[...] = (1 + x / 100) * np.where(np.arange(x.shape[-1]) % 11 < 2, 1, levels)


def one_loud_filter(x, w, random):
    x[:, 0, 5] *= 1e6
    w[:, 0] *= 1e-6
    w[0, 0] *= 1e9


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize(
    "spoil", [fill_value, masked_future, one_point, decades, plateaus, one_loud_filter]
)
@pytest.mark.parametrize("layer", LAYERS)
def test_each_position_is_accurate_beside_its_own_terms(layer, spoil, is_bound, dtype):
    operator, data, weight, params, kernel = LAYERS[layer]
    random, exact = np.random.default_rng(0), getattr(reference, operator.lower())
    x, w = (random.standard_normal(shape).astype(dtype) for shape in (data, weight))
    spoil(x, w, random)
    wide = x.astype("float64"), w.astype("float64")
    expected, terms = exact(*wide, **params), exact(*map(abs, wide), **params)
    with opreg.config(backend=f"numba.{kernel}"):
        if is_bound:
            result = opreg.bind(operator, weight=w, **params)(x)
        else:
            result = opreg.invoke(operator, x, w, **params)
    by_group = (len(x), params.get("num_group", 1), -1, *result.shape[2:])
    error, scale = (each.reshape(by_group).max(2) for each in (abs(result - expected), terms))
    assert np.all(error <= scale * (1e-3 if dtype == "float32" else 1e-10))


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_a_window_of_zeros_gives_exactly_the_bias_on_every_cpu(cpu, layout):
    random = np.random.default_rng(0)
    x, w = np.zeros((1, 8, 60, 60), "float32"), random.random((8, 8, 3, 3), "float32")
    bias, residual = random.random(8, "float32"), random.random(x.shape, "float32")
    x[0, :, 30, 30] = 0.3
    far = np.ones(x.shape, bool)
    far[..., 29:32, 29:32] = False
    expected = bias[:, None, None] + residual
    arrays = [x, w, residual, expected, far]
    if layout == "channels_last":
        arrays = [np.moveaxis(each, 1, -1) for each in arrays]
    x, w, residual, expected, far = arrays
    result = opreg.invoke(
        "Convolution", x, w, bias, residual, pad=1, layout=layout, backend="row.winograd6"
    )
    np.testing.assert_array_equal(result[far], expected[far])


@pytest.mark.parametrize("filters", [4, 8, 16, 24])
def test_doubts_are_found_where_the_results_are_copied_as_whole_rows(filters):
    x, w = np.zeros((1, 400, 2)), np.random.default_rng(0).random((filters, 3, 2))
    x[0, 333] = 0.3
    result = opreg.invoke("Convolution", x, w, layout="channels_last", backend="numba.winograd6")
    assert np.flatnonzero(result.any(2)).tolist() == [331, 332, 333]


def test_only_the_neighbours_of_a_fill_value_are_computed_again():
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(s, "float32") for s in ((1, 16, 96, 96), (16, 16, 3, 3)))
    layer = opreg.bind("Convolution", weight=w, backend="numba.winograd6")
    before = layer(x)
    assert not np.array_equal(before, opreg.invoke("Convolution", x, w, backend="numba.direct"))
    x[0, 0, 80, 80] = 1e20
    np.testing.assert_array_equal(layer(x)[:, :, :70], before[:, :, :70])
