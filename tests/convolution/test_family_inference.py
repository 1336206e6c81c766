"""Shapes and normalised parameters of the five operators beside Convolution."""

import doctest
import re

import numpy as np
import pytest
from conv_cases import BACKWARD_DATA, BACKWARD_WEIGHT, REFERENCES, cases
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg
from opreg import ParamError, ShapeError, TensorSpec, when
from opreg.convolution import Geometry

GROUP, DECONV = "GroupConvolution", "Deconvolution"


def test_the_family_is_listed_and_its_helpers_are_not():
    assert opreg.operators() == sorted(REFERENCES)
    assert {kernel.operator for kernel in opreg.kernels()} == set(REFERENCES) - {GROUP}


@pytest.mark.parametrize("operator", REFERENCES)
def test_the_example_in_each_doc_holds(operator):
    example = doctest.DocTestParser().get_doctest(
        opreg.describe(operator).partition("Facts")[0], {"opreg": opreg}, operator, None, 0
    )
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed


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


def test_every_operator_has_the_geometry_of_its_forward_convolution():
    x, w, y, window = (2, 4, 10), (6, 2, 3), (2, 6, 5), {"stride": 2, "groups": 2}
    same = window | {"pad": "same"}
    expected = Geometry(2, 2, 2, 3, (10,), (3,), (5,), (2,), (1,), (1,), ((0, 1),), False)
    for problem in (
        opreg.infer("Adder", x, w, **same),
        opreg.infer(GROUP, x, (2, 3, 2, 3), **same),
        opreg.infer(DECONV, y, w, pad=[(0, 2)], adj=1, **window),
        opreg.infer(BACKWARD_DATA, y, w, data_shape=x, **same),
        opreg.infer(BACKWARD_WEIGHT, y, x, kernel=3, **same),
    ):
        assert Geometry.of(problem) == expected, problem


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
        (DECONV, [(1, 1, 2)], {"pad_mode": "reflect"}, ParamError, ["no parameter"]),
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


@pytest.mark.parametrize(
    ("operator", "kernels_of", "params"),
    [(GROUP, "Convolution", {}), (BACKWARD_DATA, BACKWARD_DATA, {"pad": 1})],
)
def test_a_kernel_sees_a_grouped_weight_flat_and_uncopied(operator, kernels_of, params):
    seen = []

    def create_op(problem):
        return lambda first, weight: seen.append(weight) or np.zeros(problem.output.shape)

    class Spy:
        @opreg.hookimpl
        def opreg_kernels(self):
            needs = [when.num_group(2), when.group_channels(3)]
            return [opreg.Kernel("spy.flat", kernels_of, create_op, priority=100, requires=needs)]

    first, weight = np.ones((1, 6, 5)), np.ones((2, 3, 3, 3))
    opreg.register(Spy)
    try:
        assert opreg.kernels(operator)[0].name == "spy.flat"
        explained = opreg.explain(operator, first, weight, **params)
        opreg.invoke(operator, first, weight, **params)
    finally:
        opreg.unregister(Spy)
    assert (explained.chosen, explained.rewrites) == ("spy.flat", ("flatten the weight's groups",))
    assert seen[0].shape == (6, 3, 3)
    assert np.shares_memory(seen[0], weight)
