"""A stranger's operator gets every public call."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opreg
from opreg import Input, Kernel, Operator, Param, TensorSpec


def same_as_first(inputs, params):
    return next(iter(inputs.values()))


def declare(name="Mine", inputs=("data",), params=(), infer=same_as_first):
    return Operator(name, "Does it.", [Input(each, "An input.") for each in inputs], params, infer)


def test_every_way_of_calling_agrees(offer):
    offer("mine.plain")
    data, gain, shift = [[1.0, 2.0]], [10.0, 100.0], [0.5, 0.25]
    results = [
        opreg.invoke("Affine", data, gain, shift, power=2),
        opreg.invoke("Affine", data, shift=shift, gain=gain, exponent="2"),
        opreg.nd.Affine(data, gain, shift, power=np.int8(2)),
        opreg.bind("Affine", gain=gain, shift=shift, power=2)(data),
    ]
    assert_array_equal(results, [[[10.5, 400.25]]] * 4)
    assert "Affine" in opreg.operators()
    assert [kernel.name for kernel in opreg.kernels("Affine")] == ["mine.plain"]


def test_inputs_may_be_named_like_a_mappings_methods(plug):
    attend = declare(inputs=("keys", "values", "items"))
    plug(attend, Kernel("mine.sum", "Mine", lambda problem: lambda a, b, c: a + b + c))
    assert opreg.invoke("Mine", [1], [2], [4]) == [7]
    assert list(dict(opreg.infer("Mine", (1,), (1,), (1,)).inputs)) == ["keys", "values", "items"]


def test_nd_follows_the_registry():
    class Plugin:
        @opreg.hookimpl
        def opreg_operators(self):
            return [declare()]

    opreg.register(Plugin)
    try:
        assert opreg.nd.Mine.__name__ in dir(opreg.nd)
    finally:
        opreg.unregister(Plugin)
    assert not hasattr(opreg.nd, "Mine")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: declare(inputs=["out"]), "'out' is reserved"),
        (lambda: declare(params=[Param("n", int, "N.", aliases=["wrt"])]), "'wrt' is reserved"),
        (lambda: declare(params=[Param("data", int, "N.")]), "declared twice"),
        (lambda: declare(params=[Param("n", int, "")]), "n needs a doc"),
        (lambda: declare(name="two words"), "not a valid name"),
        (lambda: Kernel("direct", "Mine", print), "backend.algorithm"),
        (lambda: Kernel("a.b", "Mine", print, priority=float("nan")), "priority nan"),
        (lambda: Kernel("a.b", "Mine", print, requires=[lambda p: True]), "opreg.when"),
    ],
)
def test_a_faulty_declaration_is_refused(make, message):
    with pytest.raises(opreg.PluginError, match=message):
        make()


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (declare(infer=lambda inputs, params: 1 / 0), "infer function raised ZeroDivisionError"),
        (declare(infer=lambda inputs, params: (2,)), "not a TensorSpec"),
        (declare(infer=lambda inputs, params: TensorSpec((2,))), "no dtype"),
        (declare(params=[Param("axes", tuple, "Axes.", default=[0])]), "axes .* unhashable"),
    ],
)
def test_a_declaration_that_fails_in_use_is_named(plug, declared, message):
    plug(declared)
    with pytest.raises(opreg.PluginError, match=f"Mine: .*{message}"):
        opreg.invoke("Mine", np.ones(2))
