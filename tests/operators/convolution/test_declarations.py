"""What the declarations give: the list of operators, their docs, and the kernels of each."""

import doctest
import pickle

import numpy as np
import pytest
from conv_cases import BACKWARD_DATA, REFERENCES

import opreg
from opreg import when

GROUP = "GroupConvolution"


def test_the_operators_are_listed_and_their_helpers_are_not():
    listed, served = set(opreg.operators()), {kernel.operator for kernel in opreg.kernels()}
    assert set(REFERENCES) <= listed
    assert not any(name.startswith("_") for name in listed)
    assert served == listed - {GROUP}


@pytest.mark.parametrize("operator", REFERENCES)
def test_the_example_in_each_doc_holds(operator):
    example = doctest.DocTestParser().get_doctest(
        opreg.describe(operator).partition("Facts")[0], {"opreg": opreg}, operator, None, 0
    )
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize(
    ("operator", "kernels_of", "params"),
    [(GROUP, "Convolution", {}), (BACKWARD_DATA, BACKWARD_DATA, {"pad": 1})],
)
def test_a_kernel_sees_a_grouped_weight_flat_and_uncopied(plug, operator, kernels_of, params):
    seen = []

    def create_op(problem):
        return lambda first, weight: seen.append(weight) or np.zeros(problem.output.shape)

    needs = [when.num_group(2), when.group_channels(3)]
    plug(opreg.Kernel("spy.flat", kernels_of, create_op, priority=100, requires=needs))
    first, weight = np.ones((1, 6, 5)), np.ones((2, 3, 3, 3))
    assert opreg.kernels(operator)[0].name == "spy.flat"
    explained = opreg.explain(operator, first, weight, **params)
    opreg.invoke(operator, first, weight, **params)
    assert (explained.chosen, explained.rewrites) == ("spy.flat", ("flatten the weight's groups",))
    assert seen[0].shape == (6, 3, 3)
    assert np.shares_memory(seen[0], weight)


def test_a_pickle_of_release_0_1_finds_the_class_of_a_layout():
    layout = pickle.loads(b"copreg.convolution._params\nLayout\n(Vchannels_last\ntR.")
    assert layout == "channels_last"
