"""A refusal names the operator, the rule and the values, and comes before any kernel runs."""

import numpy as np
import pytest

import opreg
from opreg import DTypeError, NoKernelError, ParamError, ShapeError, UnknownOperatorError

ONES = np.ones(2)


@pytest.mark.parametrize(
    ("inputs", "params", "error", "message"),
    [
        ((ONES, ONES), {"powr": 2}, ParamError, "'powr'; did you mean 'power'"),
        ((ONES, ONES), {"sign": "minsu"}, ParamError, "did you mean 'Minus'"),
        ((ONES, ONES), {"power": 9}, ParamError, "power must be at most 8, got 9"),
        ((ONES, ONES), {"power": 2, "exponent": 2}, ParamError, "both power and exponent"),
        ((ONES, ONES), {"backend": "loged"}, NoKernelError, "did you mean 'logged'"),
        ((ONES, ONES), {"data": ONES}, ParamError, "data twice"),
        ((ONES,), {}, ParamError, "gain is missing"),
        ((ONES, None), {}, ParamError, "gain is missing"),
        ((ONES,) * 4, {}, ParamError, "at most 3 inputs"),
        ((ONES, np.ones(3)), {}, ShapeError, r"gain \(3,\) must match"),
        (([[1], [1, 2]], ONES), {}, ShapeError, "data is not a rectangular"),
        ((np.ma.ones(2), ONES), {}, DTypeError, "data is a masked array"),
        (([np.ma.ones(2)], ONES), {}, DTypeError, "data is a masked array"),
    ],
)
def test_a_bad_call(log, inputs, params, error, message):
    with pytest.raises(error, match=f"^Affine: (?!Affine).*{message}"):
        opreg.invoke("Affine", *inputs, **params)
    assert log.created == []


@pytest.mark.parametrize(
    "call",
    [
        *(opreg.invoke, opreg.bind, opreg.infer, opreg.explain, opreg.describe, opreg.kernels),
        lambda name: getattr(opreg.nd, name),
    ],
)
def test_a_misspelt_operator_gets_the_nearest(call):
    with pytest.raises(UnknownOperatorError, match="did you mean 'Convolution'"):
        call("convolutoin")


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (((2,),), {}, "gain is missing"),
        (((None, 2), (2,)), {}, "takes every size"),
        (((-1, 2), (2,)), {}, "negative"),
        (((2,), (2,)), {"constants": ["gian"]}, "'gian'.* did you mean 'gain'"),
    ],
)
def test_a_bad_question(log, inputs, options, message):
    with pytest.raises(opreg.OpregError, match=f"^Affine: .*{message}"):
        opreg.explain("Affine", *inputs, **options)


def test_an_output_too_large_for_any_array():
    with pytest.raises(ShapeError, match="more than an array can hold"):
        opreg.invoke("Convolution", np.ones((1, 1, 1)), np.ones((1, 1, 1)), pad=2**60)


def test_errors_are_also_pythons_own():
    assert issubclass(ParamError, ValueError)
    assert issubclass(ShapeError, ValueError)
    assert issubclass(DTypeError, TypeError)
