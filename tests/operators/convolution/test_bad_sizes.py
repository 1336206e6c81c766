"""Sizes that other libraries let through, or let overflow."""

import numpy as np
import pytest
from conv_cases import (
    random_arrays,
)

import opreg


def test_a_kernel_larger_than_the_input_is_not_hidden_by_the_stride():
    with pytest.raises(opreg.ShapeError, match=r"spans 5.*input's 4"):
        opreg.invoke("Convolution", *random_arrays((1, 1, 4, 4), (1, 1, 3, 3)), dilate=2, stride=2)


@pytest.mark.parametrize("name", ["stride", "dilate", "data_dilate"])
def test_a_zero_step_is_refused(name):
    with pytest.raises(opreg.ParamError, match=f"{name} must be at least 1, got 0"):
        opreg.invoke("Convolution", *random_arrays((1, 1, 4), (1, 1, 3)), **{name: 0})


def test_sizes_given_as_int32_do_not_overflow():
    shape = tuple(np.array([1, 32, 512, 512, 256], np.int32))
    output = opreg.infer("Convolution", shape, kernel=3, num_filter=np.int32(64), pad=1).output
    assert output.shape == (1, 64, 512, 512, 256)
    assert all(type(size) is int for size in output.shape)


def test_a_missing_batch_axis_is_named():
    with pytest.raises(opreg.ShapeError, match=r"rank 3.*rank 4.*x\[None\]"):
        opreg.invoke("Convolution", *random_arrays((3, 24, 24), (6, 3, 3, 3)))
