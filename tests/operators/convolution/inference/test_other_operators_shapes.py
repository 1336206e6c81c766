"""The shapes and parameters that are worked out for the five operators beside Convolution."""

import pytest
from conv_cases import BACKWARD_DATA, BACKWARD_WEIGHT, REFERENCES, cases
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg
from opreg import TensorSpec

GROUP, DECONV = "GroupConvolution", "Deconvolution"


@pytest.mark.parametrize("operator", REFERENCES)
@settings(max_examples=30)
@given(st.data())
def test_a_problem_restates_itself_and_survives_unknown_sizes(operator, drawn):
    case = drawn.draw(cases(operator=operator))
    problem = opreg.infer(operator, *case.arrays, **case.params)
    assert problem.output.shape == case.expected().shape
    assert opreg.infer(operator, *case.arrays, **problem.params) == problem

    vague = [tuple(drawn.draw(st.sampled_from([n, None])) for n in a.shape) for a in case.arrays]
    partly = opreg.infer(operator, *vague, **case.params)
    for name, spec in (*partly.inputs.items(), (None, partly.output)):
        true = problem.inputs.get(name, problem.output).shape
        assert all(size in (None, n) for size, n in zip(spec.shape, true, strict=True)), name
    assert opreg.infer(operator, *case.arrays, **partly.params).output == problem.output


@pytest.mark.parametrize(
    ("operator", "inputs", "params", "output", "weight"),
    [
        (GROUP, [(None, 6, 9), (None, 4, 2, 3)], {}, (None, 12, 7), (3, 4, 2, 3)),
        (GROUP, [TensorSpec(None), (2, 4, 3, 3, 3)], {}, (None, 8, None, None), (2, 4, 3, 3, 3)),
        (GROUP, [(1, 6, 9), TensorSpec(None)], {}, (1, None, None), (None,) * 4),
        (GROUP, [TensorSpec(None), TensorSpec(None)], {}, None, None),
        (GROUP, [(1, 6, 9)], {"kernel": 3, "num_filter": 4, "groups": 2}, (1, 4, 7), (2, 2, 3, 3)),
        (GROUP, [(1, 9, 6), (3, 4, 5, 2)], {"layout": "NWC"}, (1, 5, 12), (3, 4, 5, 2)),
        (DECONV, [(1, 4, 5)], {"kernel": 3, "num_filter": 6, "groups": 2}, (1, 6, 7), (4, 3, 3)),
        (DECONV, [(1, 4, 5), (4, 2, 1)], {"groups": 0}, (1, 8, 5), (4, 2, 1)),
        (DECONV, [(1, 4, None), (None, 2, 3)], {"target_shape": 9}, (1, 2, 9), (4, 2, 3)),
        (DECONV, [(1, 4, 5), (4, 2, None)], {"pad": "same", "stride": 3}, (1, 2, 15), (4, 2, None)),
        (DECONV, [TensorSpec(None), TensorSpec(None)], {}, None, None),
        (BACKWARD_DATA, [(2, 6, 4), (6, 5, 3)], {"stride": 2}, (2, 5, 9), (6, 5, 3)),
        (BACKWARD_DATA, [(2, 6, 3), (6, 5, 3)], {"data_dilate": 2}, (2, 5, 3), (6, 5, 3)),
        (BACKWARD_DATA, [(2, 6, 4), (2, 3, 5, 3)], {"data_shape": [6]}, (2, 10, 6), (2, 3, 5, 3)),
        (BACKWARD_DATA, [(2, 6, 4)], {"data_shape": (2, 5, 6), "kernel": 3}, (2, 5, 6), (6, 5, 3)),
        (BACKWARD_DATA, [TensorSpec(None), (2, 3, 5, 3)], {}, None, (2, 3, 5, 3)),
        (BACKWARD_DATA, [None, (2, 3, 5, 3)], {"stride": [2]}, (None, 10, None), (2, 3, 5, 3)),
        (
            BACKWARD_WEIGHT,
            [(2, 6, None), (None, 4, 9)],
            {"kernel": 3, "groups": 2},
            (6, 2, 3),
            None,
        ),
        (BACKWARD_WEIGHT, [TensorSpec(None), (2, 4, 9)], {"kernel": 3}, (None, 4, 3), None),
        ("Adder", [(None, 3, 8)], {"kernel": 3, "num_filter": 2}, (None, 2, 6), (2, 3, 3)),
    ],
)
def test_what_is_unknown_is_filled_in_where_it_follows(operator, inputs, params, output, weight):
    problem = opreg.infer(operator, *inputs, **params)
    assert problem.output.shape == output
    assert problem.inputs.get("weight", TensorSpec(None)).shape == weight


@pytest.mark.parametrize(
    ("params", "size", "pad"),
    [
        ({"target_shape": 6}, 6, (1, 0)),
        ({"target_shape": 6, "pad": "same_upper", "adj": 1}, 6, (0, 1)),
        ({"target_shape": 4, "pad": 5}, 4, (2, 1)),
        ({"target_shape": 9}, 9, (0, -2)),
        ({"target_shape": "(0,)"}, 7, (0, 0)),
        ({"pad": "same"}, 6, (0, 1)),
        ({"pad": "same_lower", "adj": 1}, 6, (1, 0)),
        ({"pad": "same", "stride": 5}, 15, (0, -2)),
    ],
)
def test_a_deconvolution_is_fitted_by_explicit_pads(params, size, pad):
    problem = opreg.infer(DECONV, (1, 1, 3), (1, 1, 3), **{"stride": 2} | params)
    assert problem.output.shape == (1, 1, size)
    found = problem.params
    assert (found.pad, found.adj, found.target_shape) == ((pad,), (0,), None)
