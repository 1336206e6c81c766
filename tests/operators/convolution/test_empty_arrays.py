"""Any axis of any operator's inputs may be empty, on every kernel."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_WEIGHT,
    GRADIENTS,
    assert_all_give,
    channels_last,
    check_as,
    check_every_kernel,
    random_arrays,
)

import opreg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_an_empty_batch_gives_an_empty_result():
    assert_all_give(np.empty((0, 4, 3, 3)), *random_arrays((0, 3, 5, 5), (4, 3, 3, 3)))


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize(
    ("data", "weight"), [((2, 0, 5, 5), (3, 0, 3, 3)), ((2, 2, 0, 5), (3, 2, 1, 3))]
)
def test_with_no_data_to_sum_the_result_is_the_bias(data, weight, layout):
    arrays = random_arrays(data, weight, (3,))
    if layout == "channels_last":
        arrays = map(channels_last, arrays)
    check_every_kernel(*arrays, pad=1, layout=layout)


def test_no_filters_give_an_empty_result():
    check_every_kernel(*random_arrays((2, 3, 5), (0, 3, 2)))


def test_an_empty_batch_gives_zero_gradients():
    x, w, b, dy = random_arrays((0, 3, 5, 5), (4, 3, 3, 3), (4,), (0, 4, 3, 3))
    assert_all_give(np.zeros(w.shape), dy, x, operator=BACKWARD_WEIGHT, kernel=3)
    gradients = opreg.backward("Convolution", dy, x, w, b)
    for name, array in {"data": x, "weight": w, "bias": b}.items():
        np.testing.assert_array_equal(gradients[name], np.zeros_like(array), strict=True)


@pytest.mark.parametrize("operator", ["Deconvolution", *GRADIENTS, "Adder"])
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize(
    ("data", "weight"),
    [
        ((0, 2, 5, 5), (3, 2, 3, 3)),
        ((2, 0, 5, 5), (3, 0, 3, 3)),
        ((2, 2, 5, 5), (0, 2, 3, 3)),
    ],
)
def test_the_batch_the_channels_or_the_filters_may_be_empty(data, weight, layout, operator):
    arrays = random_arrays(data, weight, weight[:1])
    if layout == "channels_last":
        arrays = map(channels_last, arrays)
    check_as(operator, *arrays, pad=1, layout=layout)


@pytest.mark.parametrize("operator", [*GRADIENTS, "Adder"])
def test_an_image_may_be_all_padding(operator):
    check_as(operator, *random_arrays((2, 2, 0, 5), (3, 2, 1, 3)), pad=1)
