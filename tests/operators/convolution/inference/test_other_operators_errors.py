"""The five operators beside Convolution refuse calls that make no sense, and say why."""

import re

import pytest
from conv_cases import BACKWARD_DATA, BACKWARD_WEIGHT

import opreg
from opreg import ParamError, ShapeError

GROUP, DECONV = "GroupConvolution", "Deconvolution"


@pytest.mark.parametrize(
    ("operator", "inputs", "params", "error", "words"),
    [
        (GROUP, [(1, 4, 5), (4, 2, 3)], {}, ShapeError, ["rank 3", "one axis more"]),
        (GROUP, [(1, 5, 5), (2, 1, 2, 3)], {}, ShapeError, ["2 does not divide", "(1, 5, 5)"]),
        (GROUP, [(1, 5, 5), (None, 1, 2, 3)], {}, ShapeError, ["2 channels", "5"]),
        (GROUP, [(1, 4, 5), (2, 1, 2, 3)], {"groups": 4}, ShapeError, ["2 by weight", "4 by"]),
        (GROUP, [(1, 0, 5), (0, 1, 2, 3)], {}, ShapeError, ["at least one group"]),
        (DECONV, [(1, 4, 5), (2, 4, 3)], {}, ShapeError, ["(1, 4, 5)", "(2, 4, 3)"]),
        (DECONV, [(1, 4, 5), (4, 3, 3), (3,)], {"groups": 2}, ShapeError, ["6 by", "bias"]),
        (DECONV, [(1, 1, 2), (1, 1, 3)], {"pad": 2}, ShapeError, ["from 4 to 0"]),
        (DECONV, [(1, 1, 0), (1, 1, 3)], {}, ShapeError, ["at least 1"]),
        (DECONV, [(1, 1, 2), (1, 1, 3)], {"adj": 1, "pad": "same"}, ParamError, ["adj (1,)"]),
        (DECONV, [(1, 1, 2, 2)], {"target_shape": (0, 4)}, ParamError, ["0 on all"]),
        (DECONV, [(1, 1, 2, 2)], {"target_shape": (4,)}, ParamError, ["for 1 spatial"]),
        (DECONV, [(1, 1, 2)], {"pad_mode": "reflect"}, ParamError, ["pad_mode", "zeros"]),
        (BACKWARD_DATA, [(1, 2, 4), (2, 1, 3)], {"pad": "same"}, ParamError, ["data_shape"]),
        (BACKWARD_DATA, [(1, 2, 4), (2, 1, 3)], {"groups": 0}, ParamError, ["data_shape"]),
        (BACKWARD_DATA, [(1, 2, 4), (2, 1, 3)], {"data_shape": (1, 6)}, ShapeError, ["(1, 6)"]),
        (BACKWARD_DATA, [(1, 2, 4), (3, 1, 3)], {}, ShapeError, ["(1, 2, 4)", "(1, 3, 4)"]),
        (BACKWARD_DATA, [(1, 2, 4), (2, 3)], {}, ShapeError, ["rank 3", "rank 2"]),
        (BACKWARD_DATA, [(1, 2, 4), (2, 1, 3)], {"data_dilate": 2}, ShapeError, ["(1, 2, 5)"]),
        (BACKWARD_WEIGHT, [(1, 2, 4), (1, 1, 6)], {}, ParamError, ["needs kernel"]),
        (BACKWARD_WEIGHT, [(1, 2, 4), (3, 1, 6)], {"kernel": 3}, ShapeError, ["(3, 2, 4)"]),
        (BACKWARD_WEIGHT, [(1, 2, 4), (1, 1, 6)], {"kernel": 2}, ShapeError, ["(1, 2, 5)"]),
    ],
)
def test_an_error_names_the_operator_and_the_values(operator, inputs, params, error, words):
    with pytest.raises(error, match=f"^{operator}: .*" + ".*".join(map(re.escape, words))):
        opreg.infer(operator, *inputs, **params)


@pytest.mark.parametrize("data_shape", [(1, 1, 9), (2, 1, 6), (1, 4, 6), (1, 1, 2)])
def test_a_data_shape_that_could_not_give_the_gradient_is_stated_beside_it(data_shape):
    with pytest.raises(ShapeError) as refusal:
        opreg.infer(BACKWARD_DATA, (1, 2, 4), (2, 1, 3), data_shape=data_shape)
    assert str(data_shape) in str(refusal.value)
    assert "(1, 2, 4)" in str(refusal.value)
