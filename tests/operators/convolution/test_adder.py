"""What sets Adder apart from Convolution, on every kernel."""

import numpy as np
import pytest
from conv_cases import (
    assert_all_give,
    check_every_kernel,
    random_arrays,
)

import opreg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_padded_tap_of_adder_counts_as_zero():
    x, w = [[[1.0, 5.0]]], [[[2.0, -3.0]]]
    assert_all_give([[[4.0, 1.0, 4.0]]], x, w, [10.0], operator="Adder", pad=1)


def test_adder_takes_a_deep_sum_in_uneven_parts():
    check_every_kernel(*random_arrays((2, 37, 9, 9), (5, 37, 3, 3)), operator="Adder", pad=1)


def test_huge_weights_are_not_summed_in_the_datas_narrow_dtype():
    data, weight = np.int8([[[1, 2, 3]]]), np.array([[[2**60, 5]]])
    result = opreg.invoke("Adder", data, weight, backend="via")
    assert result.tolist() == [[[-(2**60) - 2, -(2**60)]]]


def test_the_shapes_of_a_derivative_follow_from_adders_own():
    problem = opreg.infer("AdderBackwardWeight", data=(None, 8, 9), weight=(4, 8, 3), stride=2)
    assert (problem.inputs["grad"].shape, problem.output.shape) == ((None, 4, 4), (4, 8, 3))
