import itertools

import numpy as np
import pytest
from conv_cases import assert_close, eligible_kernels, random_arrays
from tile_cases import around, check_convolution, check_operator

import opreg
from opreg.testing import reference


def winograd_kernels(*arrays, **params):
    names = [name for name in eligible_kernels(*arrays, **params) if "winograd" in name]
    assert names
    return names


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("data", "weight", "params"),
    [
        ((1, 1024, 12, 12), (16, 1024, 3, 3), {"pad": 1}),
        ((1, 256, 12, 12), (16, 256, 5, 5), {}),
        ((1, 512, 100), (16, 512, 3), {"dilate": 3}),
        ((1, 512, 100), (16, 512, 5), {}),
        ((1, 512, 100), (16, 512, 7), {"dilate": 2}),
        ((1, 512, 100), (16, 512, 11), {}),
        ((1, 128, 8, 8, 8), (16, 128, 3, 3, 3), {"pad": 1}),
        ((1, 256, 25, 25), (16, 256, 3, 3), {"stride": 2}),
        ((1, 1, 1500), (16, 1, 110), {"stride": 40, "pad": 7}),
    ],
)
def test_every_tile_is_accurate_on_long_sums(data, weight, params, dtype):
    arrays = random_arrays(data, weight, dtype=dtype)
    expected = reference.convolution(*arrays, **params)
    for kernel in winograd_kernels(*arrays, **params):
        assert_close(
            opreg.invoke("Convolution", *arrays, backend=kernel, **params), expected, kernel
        )


@pytest.mark.parametrize("operator", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize("params", [{"pad": (2, 1, 0), "dilate": (2, 1, 1)}, {"pad": 1}])
def test_a_volume_is_summed_tap_by_tap_along_its_depth_if_need_be(operator, params):
    arrays = random_arrays((2, 3, 7, 9, 13), (3, 3, 3, 3, 3))
    expected = getattr(reference, operator.lower())(*arrays, **params)
    assert_close(opreg.invoke(operator, *arrays, backend="numba.winograd6", **params), expected, "")


def test_a_tile_that_would_round_too_much_is_refused():
    explanation = opreg.explain("Convolution", (1, 8, 12, 12), (8, 8, 5, 5))
    [refused] = [row for row in explanation.candidates if row.kernel == "numba.winograd6"]
    assert not refused.eligible
    assert "rounding error" in refused.reason


@pytest.mark.parametrize("poison", [np.nan, np.inf, 3e38])
def test_a_bound_kernel_recomputes_what_a_transform_would_spoil(poison):
    data, weight = random_arrays((1, 8, 14, 14), (8, 8, 3, 3))
    data[0, 3, 6, 7], weight = poison, weight / 10
    conv = opreg.bind("Convolution", weight=weight, activation="relu", backend="numba.winograd6")
    assert_close(conv(data), reference.convolution(data, weight, activation="relu"))


def test_winograd_around_its_tile_and_a_vector_of_channels(cpu, dtype):
    lanes = cpu.vector_bytes // dtype.itemsize
    for size, channels in itertools.product(around(4, 8), around(lanes)):
        shapes = (2, channels, size, size + 1), (channels + lanes, channels, 3, 3)
        check_convolution("row.winograd4", dtype, *shapes, pad=1)


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_few_channels_share_a_vector_among_the_phases_of_a_stride(channels):
    for width, stride in itertools.product((7, 12, 41), [(2, 2), (2, 1), (1, 4)]):
        weight = (16, channels, *(2 * step + 1 for step in stride))
        shapes = (2, channels, 11, width), weight
        check_convolution("numba.winograd4", "float32", *shapes, stride=stride, pad=2)


@pytest.mark.parametrize(("taps", "dilate"), [(8, 1), (11, 3), (16, 1), (40, 2)])
def test_a_long_kernel_is_summed_in_runs_of_taps(taps, dilate):
    random, params = np.random.default_rng(0), {"dilate": dilate, "pad": 5}
    x, w = (random.standard_normal(shape) for shape in ((2, 5, 130), (9, 5, taps)))
    expected = reference.convolution(x, w, **params)
    grad = random.standard_normal(expected.shape)
    wanted = opreg.backward("Convolution", grad, x, w, backend="numpy", **params)
    with opreg.config(backend="numba.winograd6"):
        np.testing.assert_allclose(
            opreg.invoke("Convolution", x, w, **params), expected, atol=1e-10
        )
        for name, found in opreg.backward("Convolution", grad, x, w, **params).items():
            np.testing.assert_allclose(found, wanted[name], atol=1e-9)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_the_phases_of_a_few_channels_share_a_vector(cpu, channels):
    data, weight = (2, channels, 17, 18), (9, channels, 5, 5)
    check_convolution("row.winograd2", "float32", data, weight, stride=2, pad=2)
    grad, params = (2, 9, 9, 9), {"kernel": (5, 5), "stride": 2, "pad": 2}
    check_operator("ConvolutionBackwardWeight", "row.winograd2", "float32", grad, data, **params)


@pytest.mark.parametrize("row", [8, 9])
@pytest.mark.parametrize("column", [8, 9])
def test_a_fill_value_is_noticed_in_each_phase_of_a_shared_vector(row, column):
    data, weight = random_arrays((1, 3, 40, 40), (32, 3, 7, 7))
    data[0, 2, row, column] = 1e20
    result = opreg.invoke("Convolution", data, weight, stride=2, backend="numba.winograd4")
    expected = reference.convolution(data, weight, stride=2)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("operator", "data", "weight", "params"),
    [
        ("Convolution", (3, 7, 9, 16), (48, 3, 3, 16), {"pad": (2, 1)}),
        ("Convolution", (1, 13, 70, 32), (32, 3, 3, 16), {"num_group": 2, "dilate": (2, 3)}),
        ("Convolution", (2, 17, 18, 16), (16, 5, 5, 16), {"stride": 2, "pad": 2}),
        ("Convolution", (2, 2, 1, 16), (16, 3, 3, 16), {"pad": 1}),
        ("Deconvolution", (2, 5, 6, 16), (16, 6, 6, 32), {"stride": 2, "pad": 1}),
    ],
)
def test_tiles_that_reach_over_the_edges_of_arrays_in_place(operator, data, weight, params):
    params = params | {"layout": "channels_last", "activation": "leaky_relu"}
    x, w = random_arrays(data, weight)
    [residual] = random_arrays(opreg.infer(operator, x, w, **params).output.shape)
    expected = opreg.invoke(operator, x, w, residual=residual, backend="numpy", **params)
    found = opreg.invoke(operator, x, w, residual=residual, backend="numba.winograd4", **params)
    assert_close(found, expected)
