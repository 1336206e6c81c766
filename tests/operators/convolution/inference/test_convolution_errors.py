"""Convolution refuses shapes, parameters and dtypes that make no sense, and says why."""

import numpy as np
import pytest

import opreg
from opreg import DTypeError, ParamError, ShapeError, TensorSpec

DATA, WEIGHT = (1, 4, 8, 8), (6, 4, 3, 3)


def infer(*inputs, **params):
    return opreg.infer("Convolution", *inputs, **params)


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
        ({"activation": "softsign"}, "activation cannot be 'softsign'"),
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
