"""Taps that meet only padding are left out, and no result shows it."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    Case,
    as_operator,
    assert_case,
    channels_last,
    random_arrays,
)

import opreg

KERNEL = "via.live_taps"


def test_it_is_chosen_only_where_most_taps_are_idle():
    data, weight = (1, 64, 16, 16), (64, 64, 3, 3)
    assert opreg.explain("Convolution", data, weight, dilate=24, pad=24).chosen == KERNEL
    assert opreg.explain("Convolution", data, weight, dilate=12, pad=12).chosen != KERNEL


@pytest.mark.parametrize(
    "operator", ["Convolution", "Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT]
)
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("odd_value", [1.0, np.inf])
@pytest.mark.parametrize("sides", [(12, 11), (35, -15)], ids=["one live column", "none"])
def test_it_agrees_with_the_reference(operator, layout, odd_value, sides):
    arrays = random_arrays((2, 4, 2, 9), (6, 2, 7, 3), (6,))
    if layout == "channels_last":
        arrays = list(map(channels_last, arrays))
    params = {"pad": ((4, 3), sides), "dilate": (1, 10), "stride": (2, 1), "num_group": 2}
    case = as_operator(Case(arrays, params | {"layout": layout}), operator)
    if operator != BACKWARD_WEIGHT:
        case.arrays[1].flat[-1] = odd_value  # an idle tap
    name = "data" if operator == BACKWARD_WEIGHT else "weight"
    bound = opreg.bind(operator, backend=KERNEL, **{name: case.arrays[1]}, **case.params)
    invoked = opreg.invoke(operator, *case.arrays, backend=KERNEL, **case.params)
    assert_case(case, [("invoke", invoked), ("bind", bound(case.arrays[0], *case.arrays[2:]))])


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("odd_value", [1.0, np.inf])
@pytest.mark.parametrize("sides", [(8, 8), (13, -1)], ids=["full", "rows of padding"])
def test_each_row_on_its_own_live_taps(layout, odd_value, sides):
    arrays = random_arrays((2, 4, 20, 3), (6, 2, 2, 5), (6,))
    if layout == "channels_last":
        arrays = list(map(channels_last, arrays))
    arrays[1].flat[-1] = odd_value
    params = {"pad": ((1, 0), sides), "dilate": (1, 2), "stride": (1, 3), "num_group": 2}
    case = Case(arrays, params | {"layout": layout})
    result = opreg.invoke("Convolution", *arrays, backend="via.live_rows", **case.params)
    assert_case(case, [("invoke", result)])
