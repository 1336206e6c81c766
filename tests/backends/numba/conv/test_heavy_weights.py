"""Large bound weights: read in streams by a few rows, and kept in 16 bits if their values allow."""

import ml_dtypes
import numpy as np
import pytest

import opreg
from opreg_numba._conv.direct import narrowing

# Neither fills its last panel, its last run of panels or its last block of terms.
FILTERS, CHANNELS = 211, 317
KINDS = [ml_dtypes.bfloat16, np.float16]
random = np.random.default_rng(0)


def normal(*shape, kind=np.float32):
    return random.standard_normal(shape).astype(kind).astype(np.float32)


def layer(weight, **more):
    return opreg.bind("FullyConnected", weight=weight, backend="row.direct", **more)


@pytest.fixture
def kept(monkeypatch):
    """List the bytes of an item in each weight that is packed."""
    found, tried = [], narrowing.Narrowing.tried

    def noted(*arguments):
        panels = tried(*arguments)
        found.append(4 if panels is None else panels.element.itemsize)
        return panels

    monkeypatch.setattr(narrowing.Narrowing, "tried", noted)
    return found


def test_each_number_of_rows_from_one_packed_form(cpu, kept):
    weight, bias = (np.round(4 * normal(FILTERS, *rest)) for rest in ([CHANNELS], []))
    bound = layer(weight, bias=bias, activation="relu")
    for rows in (1, 2, 3, 5, 7, 8, 13, 40):
        data, residual = (np.round(4 * normal(rows, size)) for size in (CHANNELS, FILTERS))
        expected = np.maximum(data @ weight.T + bias + residual, 0)
        np.testing.assert_array_equal(bound(data, residual=residual), expected)
    assert kept == [2]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", KINDS)
def test_16_bits_give_the_same_bits_as_32(cpu, kept, kind, order):
    exact = np.asarray(normal(FILTERS, CHANNELS, kind=kind), order=order)
    exact[0, :4] = np.inf, -0.0, 2.0**-24, 60000 if kind == np.float16 else 2.0**100
    ordinary = exact.copy(order)
    ordinary[-1, -2] = 1 + 2.0**-11  # a late one, which a first look does not find
    layers = layer(exact), layer(ordinary)
    for rows in (1, 30):
        data = normal(rows, CHANNELS)
        narrow, wide = (each(data) for each in layers)
        np.testing.assert_array_equal(narrow[:, :-1], wide[:, :-1])
        np.testing.assert_allclose(wide[:, 1:], data @ ordinary[1:].T, atol=5e-5, rtol=1e-5)
    assert kept[1] == 4
    assert kept[0] == 2 or kind == np.float16  # which is kept only if one instruction widens it


def test_groups_windows_and_holes(cpu, kept):
    weight, params = np.round(4 * normal(90, 43, 5, 5)), {"num_group": 2, "pad": 2}
    for operator, shapes, more in (
        ("Convolution", [(1, 86, 2, 3), (1, 86, 5, 4)], {}),
        ("Deconvolution", [(1, 90, 3, 2)], {"stride": 2}),
    ):
        bound = opreg.bind(operator, weight=weight, backend="row.direct", **params, **more)
        for data in (np.round(4 * normal(*shape)) for shape in shapes):
            expected = opreg.invoke(operator, data, weight, backend="numpy", **params, **more)
            np.testing.assert_array_equal(bound(data), expected)
    assert kept == [2, 2]


def test_float64_is_streamed_as_it_is(cpu, kept):
    weight, data = (np.round(4 * random.standard_normal((n, CHANNELS))) for n in (FILTERS, 2))
    np.testing.assert_array_equal(layer(weight)(data), data @ weight.T)
    assert not kept
