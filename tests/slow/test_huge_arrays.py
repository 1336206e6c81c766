"""Offsets past 2**31. Each test touches about 9 GB."""

import numpy as np
import pytest

import opreg

SIDE = 2**15 + 8


def sparse_data(shape):
    """Zeros, which take no memory until they are written, but for a corner at the very end."""
    data = np.zeros(shape, np.float32)
    assert data.size > 2**31
    data[0, -2:, -2:, -2:] = np.arange(1, 9).reshape(2, 2, 2)
    return data


@pytest.mark.parametrize("kernel", ["numba.direct", "numba.rows", "numba.winograd4", "numpy"])
def test_the_last_element_of_a_huge_output(kernel):
    data, weight = sparse_data((1, 2, SIDE, SIDE)), np.full((2, 2, 2, 2), 0.1, np.float32)
    result = opreg.invoke("Convolution", data, weight, backend=kernel)
    assert result.size > 2**31
    np.testing.assert_allclose(result[0, 1, -1, -3:], [0, 1.6, 3.6], atol=1e-4)


def test_the_last_element_of_a_huge_pointwise_layer():
    data, weight = sparse_data((1, 2, SIDE, SIDE)), np.ones((2, 2, 1, 1), np.float32)
    assert opreg.invoke("Convolution", data, weight, backend="numba.pointwise")[0, 1, -1, -1] == 12


@pytest.mark.parametrize("kernel", ["numba.strips", "numba.depthwise"])
def test_the_last_element_of_a_huge_channels_last_layer(kernel):
    data, weight = sparse_data((1, 2**13 + 8, 2**14, 16)), np.ones((16, 2, 2, 1), np.float32)
    result = opreg.invoke("Convolution", data, weight, groups=16, layout="NHWC", backend=kernel)
    assert result.size > 2**31
    assert result[0, -1, -1, -1] == 2 + 4 + 6 + 8


def test_the_last_element_counts_in_a_weight_gradient():
    data = sparse_data((1, 2, SIDE, SIDE))
    result = opreg.invoke("ConvolutionBackwardWeight", data, data, kernel=1)
    assert result[1, 1, 0, 0] == 25 + 36 + 49 + 64
