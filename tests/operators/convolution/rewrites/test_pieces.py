"""A problem that is run in its smallest pieces gives the result of the whole."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    REFERENCES,
    assert_case,
    assert_close,
    cases,
    random_arrays,
    without,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg

pytestmark = pytest.mark.usefixtures("tiny_pieces")


def draw_case(drawn, operator):
    """float16 is widened in pieces, and with no workspace they are the smallest."""
    case = drawn.draw(cases(ranks=(1, 2), dtypes=("float16",), operator=operator))
    return case._replace(params=without(case.params, "activation") | {"workspace": 0})


@pytest.mark.parametrize(
    "operator", ["Convolution", "Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT]
)
@settings(max_examples=25)
@given(drawn=st.data())
def test_a_nan_reaches_only_its_taps(operator, drawn):
    case = draw_case(drawn, operator)
    data = case.arrays[operator == BACKWARD_WEIGHT]
    data.flat[drawn.draw(st.integers(0, data.size - 1))] = np.nan
    result = opreg.invoke(operator, *case.arrays, backend="numpy", **case.params)
    assert_case(case, [("pieces", result)])


@pytest.mark.parametrize("operator", ["Convolution", "Deconvolution"])
@settings(max_examples=25)
@given(drawn=st.data(), is_bound=st.booleans())
def test_each_piece_gets_its_own_part_of_the_residual(operator, drawn, is_bound):
    case = draw_case(drawn, operator)
    sums = REFERENCES[operator](*case.arrays, **case.params)
    (residual,) = random_arrays(sums.shape, dtype="float16", seed=7)
    others = dict(zip(("weight", "bias"), case.arrays[1:], strict=False), residual=residual)
    params = case.params | {"activation": "sigmoid", "backend": "numpy"}
    if is_bound:
        result = opreg.bind(operator, **others, **params)(case.arrays[0])
    else:
        result = opreg.invoke(operator, case.arrays[0], **others, **params)
    assert_close(result, 1 / (1 + np.exp(-(sums + residual))))
