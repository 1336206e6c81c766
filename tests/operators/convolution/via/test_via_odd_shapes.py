"""Layers with very few outputs."""

import pytest
from conv_cases import Case, assert_case, channels_last, random_arrays

import opreg


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("pad", [(4, 2), (40, -34)], ids=["on the data", "on padding alone"])
def test_a_few_windows_are_gathered(layout, pad):
    arrays = random_arrays((2, 70, 5, 9), (64, 70, 3, 5), (64,))
    if layout == "channels_last":
        arrays = list(map(channels_last, arrays))
    params = {"pad": ((1, 0), pad), "stride": 2, "dilate": (1, 3), "layout": layout}
    expected = Case(arrays, params).expected()
    [residual] = random_arrays(expected.shape)
    result = opreg.nd.Convolution(*arrays, residual, backend="via.windows", **params)
    assert_case(Case(arrays, params), [("via.windows", result - residual)])


def test_bound_data_is_gathered_again_for_a_kernel_of_another_size():
    data, *weights = random_arrays((1, 64, 4, 4), (128, 64, 3, 3), (128, 64, 4, 3), (128, 64, 3, 4))
    bound = opreg.bind("Convolution", data=data, backend="via.windows")
    for weight in weights:
        assert_case(Case([data, weight], {}), [("via.windows", bound(weight=weight))])


def test_a_bound_weight_is_packed_instead():
    shapes = (1, 128, 3, 3), (128, 128, 3, 3)
    assert opreg.explain("Convolution", *shapes).chosen == "via.windows"
    assert opreg.explain("Convolution", *shapes, constants="weight").chosen.startswith("numba.")
