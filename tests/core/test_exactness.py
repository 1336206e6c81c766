"""The looks at a weight that tell a transform, or a pass, what it must not round."""

import ml_dtypes
import numpy as np
import pytest

from opreg.exactness import is_coarse, is_masked, needs_exact_sums


def _trained(dtype="float32", shape=(2, 3, 8, 3, 3)):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imaginary if "complex" in str(dtype) else real).astype(dtype)


@pytest.mark.parametrize(
    "dtype", ["float16", ml_dtypes.bfloat16, "float32", "float64", "complex64"]
)
def test_one_filter_of_quarters_makes_a_weight_coarse(dtype):
    weight = _trained(dtype)
    assert not is_coarse(weight)
    weight[1, 2] = np.arange(72).reshape(8, 3, 3) % 7 / 4
    assert is_coarse(weight)
    weight[1, 2, -1, -1, -1] = 1 / 3
    assert not is_coarse(weight)


def test_a_filter_that_has_underflowed_is_not_coarse_but_a_whole_tiny_weight_is():
    weight = _trained()
    weight[0, 0] = 2.0**-20
    assert not is_coarse(weight)
    assert is_coarse(np.full_like(weight, 2.0**-20))


def test_a_mask_is_a_tap_that_is_zero_in_every_filter_of_a_group():
    weight = _trained()
    weight[0, :2, 4, 1, 1] = 0
    assert not is_masked(weight)
    weight[0, 2, 4, 1, 1] = 0
    assert is_masked(weight)


def test_an_impulse_needs_exact_sums_under_any_weight():
    weight, image = _trained(), _trained(shape=(1, 2, 8, 20, 20))
    assert not needs_exact_sums(weight, image)
    image[...] = 0
    image[0, 1, 5, 7, 11] = 1
    assert needs_exact_sums(weight, image)
