"""The hook through which a plugin takes calls on another library's arrays."""

import numpy as np
import pytest

import opreg

X, W = np.ones((1, 1, 4)), np.ones((1, 1, 2))


class Foreign:
    shape, dtype = X.shape, X.dtype

    def __array__(self, dtype=None, copy=None):
        pytest.fail("a foreign array was converted")


class Derived(Foreign):
    pass


class Plugin:
    @opreg.hookimpl
    def opreg_array_handlers(self):
        names = ("no_such_package.Array", f"{__name__}.Foreign")
        return [opreg.ArrayHandler(name, lambda call: call) for name in names]


@pytest.fixture(autouse=True)
def _handled():
    opreg.register(Plugin)
    yield
    opreg.unregister(Plugin)


def test_a_handler_gets_the_problem_the_inputs_and_the_settings():
    data = Derived()
    with opreg.config(accuracy="strict"):
        call = opreg.invoke("Convolution", weight=W.tolist(), data=data, stride="2")
    assert call.problem.output.shape == (1, 1, 2)
    assert call.inputs["data"] is data
    assert type(call.inputs["weight"]) is np.ndarray
    assert call.config == {"backend": "", "accuracy": "strict", "num_threads": None}


def test_a_bound_operator_hands_over_the_settings_that_it_captured():
    with opreg.config(num_threads=3):
        conv = opreg.bind("Convolution", weight=W, backend="numpy")
    assert conv(Foreign()).config == {"backend": "numpy", "accuracy": "standard", "num_threads": 3}


def test_backward_needs_a_namespace():
    with pytest.raises(opreg.DTypeError, match=r"backward does not take a .*Foreign"):
        opreg.backward("Convolution", X[..., 1:], Foreign(), W)


def test_a_type_has_one_handler():
    with pytest.raises(opreg.PluginError, match="repeats the handler"):
        opreg.register(Plugin())


def test_a_type_is_named_by_string():
    with pytest.raises(opreg.PluginError, match="must be a string"):
        opreg.ArrayHandler(Foreign, print)
