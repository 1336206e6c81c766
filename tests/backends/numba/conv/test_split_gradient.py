"""The weight's gradient on AMX. Where the CPU has none, forcing it runs the twin."""

import numpy as np
import pytest
from conv_cases import channels_last, random_arrays
from tile_cases import LAYOUTS, around

import opreg
from opreg.testing import reference

OPERATOR = "ConvolutionBackwardWeight"


def gradient(grad, x, **params):
    return opreg.invoke(OPERATOR, grad, x, backend="numba.split", **params)


def expected(grad, x, **params):
    normal = opreg.infer(OPERATOR, grad, x, **params).params
    with np.errstate(all="ignore"):
        return reference.convolution_backward_weight(grad.astype(float), x.astype(float), **normal)


def operands(data, weight, **params):
    return random_arrays(opreg.infer("Convolution", data, weight, **params).output.shape, data)


def check(data, weight, **params):
    for layout in LAYOUTS:
        arrays = operands(data, weight, **params)
        arrays = [*map(channels_last, arrays)] if layout == "channels_last" else arrays
        call = params | {"kernel": weight[2:], "layout": layout}
        wanted = expected(*arrays, **call)
        error = abs(gradient(*arrays, **call) - wanted).max() / abs(wanted).max()
        # Plain sums would be nearer, and a missing part much further off.
        assert 1e-6 < error < 2e-5, (data, weight, call)


def test_sizes_around_a_register():
    for size in around(16, 32, 128):
        check((1, 33, size), (35, 33, 1))
        check((1, size, 35), (33, size, 1))
        check((1, 33, 35), (size, 33, 1))


@pytest.mark.parametrize(
    ("data", "weight", "params"),
    [
        ((3, 20, 7, 7), (20, 20, 1, 1), {}),
        ((2, 20, 30, 31), (40, 20, 1, 1), {"stride": 2}),
        ((2, 20, 19, 21), (20, 20, 3, 3), {"pad": 1}),
        ((2, 3, 11, 13), (9, 3, 3, 2), {"stride": (2, 3), "dilate": (2, 1)}),
        ((2, 1, 9, 9), (9, 1, 3, 3), {}),
        ((1, 34, 700), (34, 17, 3), {"dilate": 20, "pad": 9, "num_group": 2}),
        ((1, 8, 5, 6, 7), (9, 8, 2, 3, 2), {"stride": (1, 2, 1)}),
    ],
)
def test_windows(data, weight, params):
    check(data, weight, **params)


@pytest.mark.parametrize("workspace", [64, 0])
def test_a_sum_in_parts(workspace):
    with opreg.config(num_threads=3):
        check((3, 16, 30, 31), (40, 16, 1, 1), workspace=workspace)


@pytest.mark.parametrize("side", [0, 1])
def test_values_that_bfloat16_cannot_take(side):
    def assert_local(*arrays):
        result, wanted = gradient(*arrays, kernel=1), expected(*arrays, kernel=1)
        with np.errstate(all="ignore"):
            rounded, scale = wanted.astype(np.float32), expected(*map(abs, arrays), kernel=1)
            is_finite = np.isfinite(rounded)
            np.testing.assert_array_equal(result[~is_finite], rounded[~is_finite])
            assert np.all((abs(result - wanted) <= 2e-5 * scale + 1e-42)[is_finite])

    all_ones = np.uint32(2**32 - 1).view(np.float32)
    for value in (np.nan, all_ones, np.inf, -np.inf, 3.4028235e38, -3.39e38, 1e30, 1e-41):
        arrays = operands((1, 20, 600), (35, 20, 1))
        arrays[side][0, 19, 3] = value
        assert_local(*arrays)
    for factor in (1e-20, 1e-36, 1e-41):
        arrays = operands((1, 20, 600), (35, 20, 1))
        arrays[side] *= factor
        assert_local(*arrays)


@pytest.mark.parametrize("bits", [(10, 10), (19, 1), (1, 19)])
def test_whole_numbers_that_need_more_than_three_products_are_exact(bits):
    random = np.random.default_rng(0)
    grad, x = (random.integers(0, 2**n, (1, 20, 16)).astype(np.float32) for n in bits)
    np.testing.assert_array_equal(gradient(grad, x, kernel=1), expected(grad, x, kernel=1))


def test_a_one_hot_gradient_picks_its_window():
    grad, x = operands((1, 20, 9, 9), (8, 20, 3, 3))
    grad[...] = 0
    grad[0, 5, 2, 3] = 1
    np.testing.assert_array_equal(gradient(grad, x, kernel=3)[5], x[0, :, 2:5, 3:6])


@pytest.mark.parametrize("pixel", [0, 2500, 4999])
def test_any_thread_finds_a_blank_pixel(pixel):
    grad, x = operands((1, 5, 5000), (5, 5, 1))
    grad[..., pixel] = 0
    with opreg.config(num_threads=3):
        direct = opreg.invoke(OPERATOR, grad, x, kernel=1, backend="numba.direct")
        np.testing.assert_array_equal(gradient(grad, x, kernel=1), direct)


@pytest.mark.parametrize("factor", [3, 1e20, 1e-30])
def test_data_that_meets_only_zeros_or_nothing_changes_no_bit(factor):
    grad, x = operands((2, 20, 12, 12), (8, 20, 3, 3))
    grad[..., :3, :3] = 0
    before = gradient(grad, x, kernel=3)
    x[..., :3, :3] *= factor
    np.testing.assert_array_equal(gradient(grad, x, kernel=3), before)
    params = {"kernel": 1, "stride": 2, "pad": 1}
    grad, x = operands((2, 20, 12, 12), (8, 20, 1, 1), **params)
    before = gradient(grad, x, **params)
    x[..., ::2] *= factor
    grad[..., 0] *= factor
    np.testing.assert_array_equal(gradient(grad, x, **params), before)
