"""The contract of `backward`, on a stranger's operator."""

import doctest
from dataclasses import replace

import numpy as np
import pytest

import opreg
from opreg import Input, Param

DATA, GAIN, GRAD = np.arange(6.0).reshape(2, 3), np.array([1.0, 2, 3]), np.full((2, 3), 2.0)


def scale_gradient(context):
    grad, data, gain = context.grad, context.inputs["data"], context.inputs["gain"]
    times = context.problem.params.times
    rules = {
        "data": lambda: context.call("Scale", grad, gain, times=times),
        "gain": lambda: context.xp.sum(grad * data, axis=0) * times,
        "offset": lambda: grad,
    }
    return {name: rules[name]() for name in context.wrt}


@pytest.fixture
def scale(plug):
    """Declare Scale with a rule, and return the names of the steps that then ran."""
    ran = []

    def infer(inputs, params):
        ran.append("infer")
        dtype = np.result_type(*(spec.dtype for spec in inputs.values()))
        return opreg.TensorSpec(inputs["data"].shape, dtype)

    def kernel(name, operator="Scale", priority=0):
        def create_op(problem):
            times = problem.params.times
            return lambda data, gain, offset=0: ran.append(name) or data * gain * times + offset

        return opreg.Kernel(name, operator, create_op, priority=priority)

    def declare(rule=scale_gradient):
        inputs = [Input("data", "Rows."), Input("gain", "A row.")]
        inputs.append(Input("offset", "Rows.", optional=True))
        params = [Param("times", int, "A factor.", default=1)]
        operator = opreg.Operator("Scale", "Scale and offset.", inputs, params, infer, rule)
        kernels = kernel("best.k", priority=1), kernel("other.k"), kernel("best.k", "_Helper")
        plug(operator, replace(operator, name="_Helper"), *kernels)
        return ran

    return declare


def test_the_example_in_the_docstring_holds():
    (example,) = doctest.DocTestFinder().find(opreg.backward, globs={"backward": opreg.backward})
    assert doctest.DocTestRunner().run(example) == (0, 1)


def test_there_is_a_gradient_for_each_input_passed(scale):
    scale()
    found = opreg.backward("Scale", GRAD.tolist(), DATA, gain=GAIN, offset=None, times="2")
    assert {name: gradient.tolist() for name, gradient in found.items()} == {
        "data": [[4, 8, 12]] * 2,
        "gain": [12, 20, 28],
    }
    assert list(opreg.backward("Scale", GRAD, DATA, GAIN, DATA)) == ["data", "gain", "offset"]


@pytest.mark.parametrize(
    ("wrt", "keys"),
    [
        ("gain", ["gain"]),
        (["gain", "data", "gain"], ["gain", "data"]),
        ({"data"}, ["data"]),
        ((), []),
    ],
)
def test_wrt_chooses_the_keys_and_skips_the_other_work(scale, wrt, keys):
    ran = scale()
    assert list(opreg.backward("Scale", GRAD, DATA, GAIN, wrt=wrt)) == keys
    assert ("best.k" in ran) == ("data" in keys)


def test_a_second_call_infers_nothing_and_reads_its_arrays_afresh(scale):
    ran = scale()
    first = opreg.backward("Scale", GRAD, DATA, GAIN, times=3)
    ran.clear()
    second = opreg.backward("Scale", GRAD, DATA, -GAIN, times=3)
    assert ran == ["best.k"]
    np.testing.assert_array_equal(second["data"], -first["data"])


def test_gradients_are_fresh_contiguous_arrays_of_the_inputs_dtypes(scale):
    scale()
    grad = np.asfortranarray(GRAD)
    found = opreg.backward("Scale", grad, DATA.astype(">f4"), GAIN.astype("f2"), DATA.astype("f4"))
    assert [gradient.dtype for gradient in found.values()] == ["=f4", "=f2", "=f4"]
    assert all(gradient.flags.c_contiguous for gradient in found.values())
    assert not np.shares_memory(opreg.backward("Scale", GRAD, DATA, GAIN, DATA)["offset"], GRAD)


def test_one_array_for_two_inputs_is_copied_and_none_means_zeros(scale):
    scale(lambda context: dict.fromkeys(("data", "offset"), -context.grad) | {"gain": None})
    found = opreg.backward("Scale", GRAD, DATA, GAIN, DATA)
    assert not np.shares_memory(found["data"], found["offset"])
    assert found["gain"].tolist() == [0, 0, 0]


def test_a_plain_transpose_is_conjugated_around(scale):
    scale()
    found = opreg.backward("Scale", [[1j]], [[1 + 2j]], [3 + 4j])
    assert (found["data"].item(), found["gain"].item()) == (1j * (3 - 4j), 1j * (1 - 2j))


def test_a_forced_backend_runs_the_rules_calls(scale):
    ran = scale()
    opreg.backward("Scale", GRAD, DATA, GAIN, backend="other")
    assert ran[-1] == "other.k"
    with pytest.raises(opreg.NoKernelError, match="numpy cannot run Scale"):
        opreg.backward("Scale", GRAD, DATA, GAIN, backend="numpy")


def test_a_helper_runs_elsewhere_if_the_forced_backend_lacks_it(scale):
    ran = scale(lambda context: {"data": context.call("_Helper", context.grad, GAIN)})
    with opreg.config(backend="other"):
        found = opreg.backward("Scale", GRAD, DATA, GAIN, wrt="data")
    assert (ran[-1], found["data"].tolist()) == ("best.k", [[2, 4, 6]] * 2)


@pytest.mark.parametrize(
    ("grad", "options", "error", "message"),
    [
        (GRAD.T, {}, opreg.ShapeError, r"grad has shape \(3, 2\), but the output .* \(2, 3\)"),
        (GRAD.astype(str), {}, opreg.DTypeError, "grad has dtype"),
        (np.ma.array(GRAD), {}, opreg.DTypeError, "grad is a masked array"),
        (None, {}, opreg.ParamError, "grad.* is missing"),
        (GRAD, {"wrt": "offset"}, opreg.ParamError, "wrt names 'offset'.* data, gain"),
        (GRAD, {"wrt": "gian"}, opreg.ParamError, "wrt names 'gian'.* did you mean 'gain'"),
        (GRAD, {"wrt": 0}, opreg.ParamError, "wrt names 0"),
        (GRAD, {"time": 2}, opreg.ParamError, "has no parameter .*'times'"),
        (GRAD, {"wrt": "gain", "backend": "bets"}, opreg.NoKernelError, "there is no .*'best'"),
    ],
)
def test_bad_arguments_are_refused(scale, grad, options, error, message):
    scale()
    with pytest.raises(error, match=f"^Scale: {message}"):
        opreg.backward("Scale", grad, DATA, GAIN, **options)


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (None, opreg.OpregError, "has no gradient rule"),
        (lambda context: 1 / 0, opreg.PluginError, "rule raised ZeroDivisionError"),
        (lambda context: (GRAD, GAIN), opreg.PluginError, "returned tuple, not a dict"),
        (lambda context: {"data": GRAD}, opreg.PluginError, "returned nothing for gain"),
        (lambda context: {"data": GAIN}, opreg.PluginError, r"gave \(3,\) for data.*\(2, 3\)"),
    ],
)
def test_a_missing_or_faulty_rule_is_named(scale, rule, error, message):
    scale(rule)
    with pytest.raises(error, match=f"^Scale: .*{message}"):
        opreg.backward("Scale", GRAD, DATA, GAIN)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int64"])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1), (0, 2), (0, 3), (1, 2), (0, 2, 3), ()])
def test_the_sum_that_a_rule_is_given_is_numpys(scale, axis, dtype):
    values = np.random.default_rng(0).integers(-9, 9, (3, 41, 37, 5)).astype(dtype)
    found = []

    def rule(context):
        for array in (values, values[:, ::-1]):
            found.extend((array, context.xp.sum(array, axis, keepdims=k), k) for k in (False, True))
        return dict.fromkeys(context.wrt)

    scale(rule)
    opreg.backward("Scale", GRAD, DATA, GAIN)
    assert len(found) == 4
    for array, total, keepdims in found:
        np.testing.assert_array_equal(total, array.sum(axis, keepdims=keepdims), strict=True)
