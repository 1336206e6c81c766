"""The kit knows no operator: it draws and judges calls as the declaration's guide says."""

import math

import numpy as np
import pytest

import opreg
from opreg import Input, Operator, when
from opreg.cases import CaseGuide, Expectations, Knob, per_axis
from opreg.testing import check

# Blind draws never give this size, so only the guide can find a valid call.
LENGTH = 101


def infer(inputs, params):
    data = inputs["data"]
    if data.shape[-1] != LENGTH:
        raise opreg.ShapeError(f"needs a last axis of {LENGTH}")
    return opreg.TensorSpec(data.shape[:-1], data.dtype)


def total(data):
    return data.sum(-1)


def slightly_off(data):
    return total(data) * (1 + 1e-14)


def declare(is_exact):
    class Guide(CaseGuide):
        def __init__(self, operator):
            self.knobs = {"rank": Knob((1, 2)), "size": Knob((2, 3, 5), is_per_axis=True)}

        def rank(self, knobs):
            return knobs["rank"]

        def call(self, knobs, params):
            return {"data": (*per_axis(knobs["size"], knobs["rank"]), LENGTH)}, params

        def cost(self, problem):
            return math.prod(problem.output.shape) / 100

        def expectations(self, problem):
            return Expectations(terms=LENGTH, is_exact=is_exact)

    inputs = [Input("data", "The rows.")]
    return Operator("Total", "Sum.", inputs, [], infer, reference=total, case_guide=Guide)


def kernel(compute):
    return opreg.Kernel("mine.total", "Total", lambda _: compute, requires=[when.dtype("float64")])


def test_the_calls_come_from_the_guide(plug):
    shapes = set()
    plug(kernel(lambda data: shapes.add(data.shape) or total(data)), declare(True))
    check("mine")
    assert {len(shape) for shape in shapes} == {2, 3}


def test_rounding_error_passes_unless_the_guide_expects_exact_results(plug):
    plug(kernel(slightly_off), declare(is_exact=False))
    check("mine", cases=2)


def test_rounding_error_fails_if_the_guide_expects_exact_results(plug):
    plug(kernel(slightly_off), declare(is_exact=True))
    with pytest.raises(AssertionError, match="outputs are wrong"):
        check("mine", cases=2)


class TakeCases(CaseGuide):
    def __init__(self, operator):
        self.knobs = {"size": Knob((1, 2, 9)), "count": Knob((1, 2, 5))}

    def call(self, knobs, params):
        return {"data": (knobs["size"],), "index": (knobs["count"],)}, params

    def dtypes(self, knobs):
        return {"index": "int64"}

    def operands(self, problem, random, is_whole):
        data, index = problem.inputs.values()
        return {"index": random.integers(0, data.shape[0], index.shape)}


def take_gradient(context):
    total = np.zeros_like(context.inputs["data"])
    np.add.at(total, context.inputs["index"], context.grad)
    return {"data": total}


@pytest.mark.parametrize("seed", range(3))
def test_the_kit_keeps_the_indices_that_a_guide_draws_in_range(plug, seed):
    take = opreg.Operator(
        "Take",
        "Pick values.",
        [opreg.Input("data", "The values."), opreg.Input("index", "Which.", keeps_dtype=True)],
        [],
        lambda inputs, _: opreg.TensorSpec(inputs["index"].shape, inputs["data"].dtype),
        take_gradient,
        np.take,
        case_guide=TakeCases,
    )
    plug(take, opreg.Kernel("mine.take", "Take", lambda _: np.take))
    opreg.testing.check("mine", seed=seed)
