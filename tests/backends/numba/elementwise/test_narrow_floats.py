"""The compiled conversions of float16 and bfloat16, beside NumPy's and ml_dtypes'."""

import ml_dtypes
import numpy as np
import pytest

import opreg

pytestmark = [
    pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16]),
    pytest.mark.usefixtures("cpu"),  # the narrow rows do without F16C
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def every_value(narrow):
    return np.arange(2**16, dtype=np.uint16).view(narrow)


def assert_cast_as_numpy_does(array, dtype):
    found = opreg.invoke("Cast", array, to=np.dtype(dtype).name, backend="row")
    expected, is_number = array.astype(dtype), array == array
    assert np.isnan(found.astype(np.float32)[~is_number]).all()
    assert found[is_number].tobytes() == expected[is_number].tobytes()


def test_every_value_is_widened_exactly(narrow):
    assert_cast_as_numpy_does(every_value(narrow)[3:], np.float32)


def test_rounding_is_right_on_both_sides_of_every_tie(narrow):
    exact = every_value(narrow).astype(np.float32)
    ties = np.append(exact[:-1] / 2 + exact[1:] / 2, np.float32([65520, 3.4e38, 1e-45]))
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    assert_cast_as_numpy_does(np.concatenate([exact, ties, *near]), narrow)


def test_an_activation_is_computed_in_float32_and_rounded_once(narrow):
    data, params = every_value(narrow)[5:], {"act_type": "leaky_relu", "slope": 0.3}
    found = opreg.nd.Activation(data, backend="row", **params)
    expected = opreg.nd.Activation(data.astype(np.float32), backend="numpy", **params)
    np.testing.assert_array_equal(found.astype(float), expected.astype(narrow).astype(float))
