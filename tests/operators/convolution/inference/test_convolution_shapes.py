"""Convolution's shapes, dtypes and parameters are worked out without data."""

import numpy as np
import pytest
from conv_cases import cases
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg
from opreg import TensorSpec

DATA, WEIGHT = (1, 4, 8, 8), (6, 4, 3, 3)


def infer(*inputs, **params):
    return opreg.infer("Convolution", *inputs, **params)


def test_the_weight_and_the_bias_are_filled_in():
    data = TensorSpec((None, 3, 224, 224), "float16")
    problem = infer(data, kernel=(7, 7), num_filter=64, stride=2, pad=3)
    assert problem.output == TensorSpec((None, 64, 112, 112), "float16")
    assert problem.inputs["weight"] == TensorSpec((64, 3, 7, 7), "float16")
    assert problem.inputs["bias"].shape == (64,)
    assert problem.params.pad == ((3, 3), (3, 3))
    assert "bias" not in infer(data, kernel=7, num_filter=64, no_bias=True).inputs


def test_channels_last_moves_the_axis_in_all_three_shapes():
    problem = infer((2, 9, 8, 6), kernel=(3, 2), num_filter=4, groups=2, layout="NHWC")
    assert (problem.inputs["weight"].shape, problem.output.shape) == ((4, 3, 2, 3), (2, 7, 7, 4))


@pytest.mark.parametrize(
    ("data", "weight", "params", "output"),
    [
        ((1, None, None, 8), WEIGHT, {}, (1, 6, None, 6)),
        (DATA, (None, 4, None, 3), {}, (1, None, None, 6)),
        (DATA, (6, 4, None, None), {"pad": "same", "stride": 3}, (1, 6, 3, 3)),
        (DATA, (6, 4, None, 3), {"kernel": (5, -1)}, (1, 6, 4, 6)),
        (None, WEIGHT, {}, (None, 6, None, None)),
        (DATA, None, {"num_filter": 2}, (1, 2, None, None)),
        (None, None, {"layout": "NWC", "num_filter": 2}, (None, None, 2)),
        (None, None, {"stride": (1, 2, 3)}, (None,) * 5),
        (None, None, {"stride": 2}, None),
    ],
)
def test_unknown_sizes_and_rank_leave_unknown_only_what_they_must(data, weight, params, output):
    assert infer(TensorSpec(data), TensorSpec(weight), **params).output == TensorSpec(output)


def test_the_channels_of_the_data_follow_from_the_weight():
    assert infer((1, None, 8, 8), WEIGHT, groups=3).inputs["data"].shape == (1, 12, 8, 8)


def test_same_becomes_explicit_once_the_sizes_settle_it():
    data = (1, 4, None, None)
    assert infer(data, (6, 4, 4, 3), pad="same_lower").params.pad == ((2, 1), (1, 1))
    assert infer(data, WEIGHT, pad="same", stride=2).params.pad == "same_upper"
    assert infer(DATA, WEIGHT, pad="same", stride=2).params.pad == ((0, 1), (0, 1))


@settings(max_examples=60)
@given(cases(), st.data())
def test_hiding_sizes_never_changes_a_size_that_is_still_given(case, data):
    hidden = [
        tuple(data.draw(st.sampled_from([size, size, None])) for size in array.shape)
        for array in case.arrays
    ]
    inferred = infer(*hidden, **case.params).output.shape
    sizes = zip(inferred, case.expected().shape, strict=True)
    assert all(size in (None, true) for size, true in sizes)


def test_an_integer_vector_is_a_shape_unless_it_can_be_the_bias():
    data, weight = np.int32([1, 32, 512, 512, 256]), np.int32([2, 32, 3, 3, 3])
    problem = infer(data, weight, np.int32([7, 7]))
    assert problem.output.shape == (1, 2, 510, 510, 254)
    assert problem.inputs["bias"].shape == (2,)
