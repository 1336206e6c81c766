"""What sets Adder apart from Convolution, on every kernel."""

import pytest
from conv_cases import (
    assert_all_give,
    check_every_kernel,
    random_arrays,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_padded_tap_of_adder_counts_as_zero():
    x, w = [[[1.0, 5.0]]], [[[2.0, -3.0]]]
    assert_all_give([[[4.0, 1.0, 4.0]]], x, w, [10.0], operator="Adder", pad=1)


def test_adder_takes_a_deep_sum_in_uneven_parts():
    check_every_kernel(*random_arrays((2, 37, 9, 9), (5, 37, 3, 3)), operator="Adder", pad=1)
