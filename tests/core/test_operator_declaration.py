"""A stranger's operator gets every public call."""

import inspect
import pickle
import pydoc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import assert_quiet_success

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


def test_a_problem_is_frozen_hashable_and_has_one_spelling(offer):
    specs = TensorSpec((None, 2), "float32"), TensorSpec((2,), "float64")
    problem = opreg.infer("Affine", *specs, exponent="3", sign="MINUS")
    assert problem.output == TensorSpec((None, 2), "float64")
    assert (problem.params.power, problem.params.sign) == (3, "Minus")
    again = opreg.infer("Affine", *specs, **problem.params)
    assert len({problem, again, pickle.loads(pickle.dumps(problem))}) == 1
    with pytest.raises(AttributeError, match="frozen"):
        problem.params.power = 1


def test_a_pickled_problem_hashes_like_its_equal_in_another_process(run_python):
    problem = opreg.infer("Convolution", (1, 2, 9), (4, 2, 3))
    hash(problem)
    process = run_python(f"""
        import pickle, opreg
        loaded = pickle.loads({pickle.dumps(problem)})
        assert hash(loaded) == hash(opreg.infer("Convolution", (1, 2, 9), (4, 2, 3)))
    """)
    assert_quiet_success(process)


def test_inputs_may_be_named_like_a_mappings_methods(plug):
    attend = declare(inputs=("keys", "values", "items"))
    plug(attend, Kernel("mine.sum", "Mine", lambda problem: lambda a, b, c: a + b + c))
    assert opreg.invoke("Mine", [1], [2], [4]) == [7]
    assert list(dict(opreg.infer("Mine", (1,), (1,), (1,)).inputs)) == ["keys", "values", "items"]


def test_a_kernel_is_given_plain_arrays_of_the_output_dtype(offer):
    seen = []
    offer("mine.spy", lambda problem: lambda data, gain: seen.extend([data, gain]) or data * gain)
    unaligned = np.zeros(49, np.uint8)[1:].view(np.float64).reshape(2, 3)
    unaligned[...] = np.arange(6).reshape(2, 3)
    odd_unit_axis = np.lib.stride_tricks.as_strided(np.arange(3.0), (1, 3), (-800, 8))
    gain = np.int8([1, 2, 3])
    for data in (unaligned, unaligned.copy()[:, ::-1], unaligned.astype(">f8"), odd_unit_axis):
        assert_array_equal(opreg.invoke("Affine", data, gain), data * gain)
    assert len(seen) == 8
    for array in seen:
        assert array.dtype == np.dtype("=f8")
        assert array.flags.aligned
        assert array.strides == np.empty(array.shape).strides


def test_the_result_is_fresh_even_if_the_kernel_returns_an_input(offer):
    offer("mine.lazy", lambda problem: lambda data, gain: data)
    data = np.ones(2)
    assert not np.shares_memory(opreg.invoke("Affine", data, data), data)


def test_help_reads_like_a_docstring():
    function = opreg.nd.Convolution
    page = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert "Convolution(data, weight, bias=None, *, kernel=None," in page
    for expected in ("stride : int or tuple of int, default 1", "`dilation`", "Returns", ">>> "):
        assert expected in page
    for name in inspect.signature(function).parameters:
        assert f"{name} : " in page


def test_describe_shows_the_declaration(offer):
    text = " ".join(opreg.describe("Affine").split())
    assert "shift : array_like, optional One offset per column." in text
    assert "power : int, default 1 Raises the data first. At least 1. At most 8." in text
    assert "when.width" in text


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
