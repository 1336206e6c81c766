"""Shapes, dtypes and parameters worked out without data, and the errors on the way."""

import numpy as np
import pytest
from conv_cases import cases
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg
from opreg import DTypeError, ParamError, ShapeError, TensorSpec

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


@pytest.mark.parametrize(
    ("inputs", "params", "message"),
    [
        (((1, 5, 8, 8), WEIGHT), {}, "input channels is 5 by data.* 4 by weight"),
        (((None, 5, None, None), WEIGHT), {}, "input channels is 5"),
        ((DATA, WEIGHT), {"num_group": 3}, "num_group 3 does not divide the 4 channels"),
        ((DATA, (5, 2, 3, 3)), {"num_group": 2}, "num_group 2 does not divide the 5 filters"),
        ((DATA, WEIGHT), {"num_filter": 7}, "6 by weight.* 7 by num_filter"),
        ((DATA, WEIGHT, (5,)), {}, "5 by the length of bias"),
        ((DATA, WEIGHT, (6, 1)), {}, r"bias must have one axis.*\(6, 1\)"),
        ((DATA, WEIGHT), {"kernel": (3, 5)}, r"kernel is \(3, 5\).*\(3, 3\)"),
        ((DATA, (6, 4, 0, 3)), {}, "at least 1"),
        ((DATA, (6, 4, 9, 3)), {}, "axis 0 the kernel spans 9"),
        ((DATA, WEIGHT), {"pad": (0, -3)}, "axis 1 .* padded input's 2"),
        (((4, 8), (6, 4)), {}, "rank 2"),
        (((1,) * 9, (1,) * 9), {}, "1 to 6 spatial axes"),
        (((1, 4, 0, 8), WEIGHT), {"pad": 2, "pad_mode": "reflect"}, "axis 0 is empty"),
        (((1, 4, -8, 8), WEIGHT), {}, "negative"),
        ((DATA, WEIGHT), {"pad": 2**40}, r"more than 2\*\*63 elements"),
    ],
)
def test_shapes_that_disagree_are_a_shape_error(inputs, params, message):
    with pytest.raises(ShapeError, match=f"^Convolution: .*{message}"):
        infer(*inputs, **params)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"strides": 2}, "did you mean 'stride'"),
        ({"stride": -1}, "stride must be at least 1, got -1"),
        ({"stride": 1.5}, "stride must be an integer"),
        ({"stride": True}, "stride must be an integer"),
        ({"stride": (1, 1, 1)}, "3 spatial axes, but data .* has 2"),
        ({"stride": "1 + 1"}, "stride"),
        ({"kernel": 0}, "kernel must be at least 1"),
        ({"pad": (1, 1, 2, 2)}, "ONNX and PyTorch order it differently"),
        ({"pad": ((1, 2, 3), (1, 2, 3))}, r"\(before, after\) pair"),
        ({"pad": "smae"}, "did you mean 'same'"),
        ({"pad": 2**63}, "64 bits"),
        ({"pad": 1, "padding": 1}, "both pad and padding"),
        ({"pad_mode": "reflct"}, "did you mean 'reflect'"),
        ({"num_group": -1}, "num_group must be at least 0"),
        ({"layout": "NCDHW"}, "NCDHW is for 3 spatial axes"),
        ({"layout": "HWCN"}, "layout cannot be"),
        ({"activation": "tanh"}, "activation cannot be 'tanh'"),
        ({"no_bias": True}, "no_bias is True, but a bias was passed"),
        ({"workspace": -1}, "workspace must be at least 0"),
    ],
)
def test_a_bad_parameter_is_named_and_leaves_out_untouched(params, message):
    out = np.full((1, 6, 6, 6), 7.0)
    with pytest.raises(ParamError, match=f"^Convolution: .*{message}"):
        opreg.invoke("Convolution", np.ones(DATA), np.ones(WEIGHT), np.ones(6), out=out, **params)
    assert (out == 7).all()


def test_a_bias_that_is_promised_must_be_passed():
    with pytest.raises(ParamError, match="call for bias"):
        opreg.invoke("Convolution", np.ones(DATA), np.ones(WEIGHT), no_bias=False)


@pytest.mark.parametrize("dtype", ["object", "U3", "timedelta64[s]", "datetime64[D]"])
def test_a_dtype_that_is_not_a_number_is_refused(dtype):
    with pytest.raises(DTypeError, match=r"^Convolution: weight has dtype"):
        opreg.invoke("Convolution", np.ones(DATA), np.zeros(WEIGHT, dtype))


def test_an_activation_needs_real_numbers():
    with pytest.raises(DTypeError, match="relu needs real numbers, got complex64"):
        infer(TensorSpec(DATA, "complex64"), WEIGHT, activation="relu")


def test_an_integer_vector_is_a_shape_unless_it_can_be_the_bias():
    data, weight = np.int32([1, 32, 512, 512, 256]), np.int32([2, 32, 3, 3, 3])
    problem = infer(data, weight, np.int32([7, 7]))
    assert problem.output.shape == (1, 2, 510, 510, 254)
    assert problem.inputs["bias"].shape == (2,)
