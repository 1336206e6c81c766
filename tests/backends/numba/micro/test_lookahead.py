"""The kernels that fetch large arrays ahead, on a CPU whose cache any array outgrows."""

import pytest
from registering import registered
from tile_cases import check_convolution, check_operator

from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import host


@pytest.fixture(scope="module", autouse=True)
def small_cache():
    with registered(*kernels_for(host()._replace(l3=64), "small")):
        yield


@pytest.mark.parametrize("kernel", ["direct", "winograd4"])
@pytest.mark.parametrize("sizes", [(300,), (20, 21), (2, 3, 17)])
def test_dense_layers_and_their_weights_gradient(kernel, sizes):
    data, taps = (2, 20, *sizes), (3,) * len(sizes)
    # The pad is so wide that some boxes lie wholly outside the data.
    check_convolution(f"small.{kernel}", "float32", data, (70, 20, *taps), pad=5)
    shapes = (2, 70, *sizes), data
    check_operator(
        "ConvolutionBackwardWeight", f"small.{kernel}", "float32", *shapes, kernel=taps, pad=1
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_layers(stride):
    shapes = (2, 32, 30, 31), (32, 1, 3, 3)
    check_convolution("small", "float32", *shapes, num_group=32, pad=1, stride=stride)
