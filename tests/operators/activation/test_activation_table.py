import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import opreg
from opreg.activation import ACT_TYPES, activate
from opreg.testing import reference

pytestmark = pytest.mark.filterwarnings("error")

LIMITS = {
    "relu": (0, np.inf),
    "relu6": (0, 6),
    "leaky_relu": (-np.inf, np.inf),
    "sigmoid": (0, 1),
    "tanh": (-1, 1),
    "silu": (0, np.inf),
    "gelu": (0, np.inf),
    "gelu_tanh": (0, np.inf),
    "hardswish": (0, np.inf),
    "hardsigmoid": (0, 1),
    "softrelu": (0, np.inf),
    "softsign": (-1, 1),
}
ERRORS = {np.float16: 2**-10, ml_dtypes.bfloat16: 2**-7, np.float32: 2e-6, np.float64: 1e-14}


def values_of_every_size(dtype):
    sizes = np.geomspace(1e-30, float(ml_dtypes.finfo(dtype).max) / 1.01, 3000)
    return np.concatenate([np.linspace(-20, 20, 8001), sizes, -sizes]).astype(dtype)


@pytest.mark.parametrize("dtype", ERRORS)
@pytest.mark.parametrize("name", ACT_TYPES)
def test_activate_is_accurate_for_values_of_every_size(name, dtype):
    array = values_of_every_size(dtype)
    want = reference.activation(array, act_type=name, slope=0.3)
    activate(array, {"activation": name, "slope": 0.3})
    error = np.abs(array.astype(float) - want) / np.maximum(1, np.abs(want))
    assert error.max() <= ERRORS[dtype]


@pytest.mark.parametrize("dtype", ERRORS)
@pytest.mark.parametrize("name", ACT_TYPES)
def test_infinities_give_the_limits_and_nan_stays(name, dtype):
    array, want = np.array([-np.inf, np.inf, np.nan], dtype), [*LIMITS[name], np.nan]
    np.testing.assert_array_equal(reference.activation(array, act_type=name), want)
    activate(array, {"activation": name})
    np.testing.assert_array_equal(array.astype(float), want)


@pytest.mark.parametrize("name", ["gelu_tanh", "leaky_relu", "relu6"])
def test_a_strided_array_is_activated_in_place_with_little_memory(name):
    whole = np.random.default_rng(0).standard_normal((600, 1200), np.float32)
    want = whole.copy()
    want[:, ::2] = reference.activation(whole[:, ::2], act_type=name)
    tracemalloc.start()
    activate(whole[:, ::2].T, {"activation": name})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 150_000
    np.testing.assert_allclose(whole, want, atol=2e-6)


def test_clipping_keeps_large_integers_exact():
    array = np.array([-3, 2**62 + 1])
    activate(array, {"activation": "relu"})
    assert array.tolist() == [0, 2**62 + 1]


def test_integers_take_no_activation_that_would_be_rounded():
    with pytest.raises(opreg.DTypeError, match="sigmoid needs floating-point numbers, got int64"):
        activate(np.array([1]), {"activation": "sigmoid"})


def test_an_unknown_name_is_refused():
    with pytest.raises(opreg.ParamError, match="rleu"):
        activate(np.ones(2), {"activation": "rleu"})
    with pytest.raises(ValueError, match="rleu"):
        reference.activation(np.ones(2), act_type="rleu")
