"""A plugin that was written for release 0.1 still runs, and never gets what it does not know."""

import numpy as np
import plugin_0_1
import pytest
from numpy.testing import assert_allclose

import opreg
from opreg.extend import registry
from opreg.testing import reference

DATA = np.random.default_rng(0).normal(size=(2, 3, 9)) * 3
WEIGHT = np.random.default_rng(1).normal(size=(4, 3, 3))
RELEASED = {
    "activation": ("relu", "relu6"),
    "pad_mode": ("zeros", "reflect", "replicate", "circular"),
}
CONVOLUTION = registry().operator("Convolution")
CHOICES = [(param.name, value) for param in CONVOLUTION.params for value in param.choices]


@pytest.fixture(autouse=True)
def _registered():
    opreg.register(plugin_0_1)
    yield
    opreg.unregister(plugin_0_1)


def check_forced_call(**arguments):
    """Check the plugin's result, and return the rewrites that it took."""
    with opreg.trace() as calls:
        result = opreg.invoke("Convolution", DATA, WEIGHT, pad=2, backend="early", **arguments)
    assert_allclose(result, reference.convolution(DATA, WEIGHT, pad=2, **arguments), atol=1e-9)
    return calls[0].rewrites


@pytest.mark.parametrize(("name", "value"), CHOICES)
def test_its_kernel_gets_the_released_values_and_a_rewrite_does_the_rest(name, value):
    rewrites = check_forced_call(**{name: value})
    assert (not rewrites) == (value in RELEASED.get(name, ()))


@pytest.mark.parametrize("name", [each.name for each in CONVOLUTION.inputs[2:]])
def test_its_kernel_gets_a_bias_and_a_rewrite_does_any_later_input(name):
    shape = (4,) if name == "bias" else (2, 4, 11)
    rewrites = check_forced_call(**{name: np.random.default_rng(2).normal(size=shape)})
    assert (not rewrites) == (name == "bias")


def test_its_kernel_still_wins_by_priority():
    found = opreg.explain("Convolution", DATA, WEIGHT, pad=1, pad_mode="reflect", activation="relu")
    assert (found.chosen, found.rewrites) == ("early.windows", ())
