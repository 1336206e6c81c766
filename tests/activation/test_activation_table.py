import ml_dtypes
import numpy as np
import pytest

import opreg
from opreg.activation import ACTIVATIONS, Activation, _apply, activate
from opreg.testing import reference

VALUES = np.array([-np.inf, -7, -0.5, 0, 0.25, 3, 6, 6.5, np.inf, np.nan])


def by_reference(name, values):
    identity = np.ones((1, 1, 1))
    return reference.convolution(values[None, None], identity, activation=name)[0, 0]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_formula_agrees_with_the_reference(name):
    got = ACTIVATIONS[name].formula(np, VALUES, None)
    np.testing.assert_array_equal(got, by_reference(name, VALUES))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activate_works_in_place(name, dtype):
    array = VALUES.astype(dtype)
    with np.errstate(invalid="ignore"):
        activate(array, {"activation": name})
    np.testing.assert_array_equal(array.astype(float), by_reference(name, VALUES))


def test_clipping_keeps_large_integers_exact():
    array = np.array([-3, 2**62 + 1])
    activate(array, {"activation": "relu"})
    assert array.tolist() == [0, 2**62 + 1]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_gradient_rule_agrees_with_finite_differences(name):
    x, step = np.linspace(-8.1, 8.1, 30), 1e-6
    derivative = (by_reference(name, x + step) - by_reference(name, x - step)) / (2 * step)
    got = ACTIVATIONS[name].gradient(np, x, np.full_like(x, 3), None)
    np.testing.assert_allclose(got, 3 * derivative, atol=1e-6)


def test_an_activation_need_not_clip(monkeypatch):
    leaky = Activation(
        name="leaky",
        definition="x, or slope * x below 0",
        formula=lambda xp, x, slope: xp.where(x < 0.0, slope * x, x),
        gradient=lambda xp, x, grad, slope: xp.where(x < 0.0, slope * grad, grad),
    )
    monkeypatch.setattr(_apply, "ACTIVATIONS", {"leaky": leaky})
    array = np.array([-2.0, 3.0])
    activate(array, {"activation": "leaky", "slope": 0.5})
    assert array.tolist() == [-1, 3]


def test_an_unknown_name_is_refused():
    with pytest.raises(opreg.ParamError, match="rleu"):
        activate(np.ones(2), {"activation": "rleu"})
    with pytest.raises(ValueError, match="rleu"):
        by_reference("rleu", VALUES)
