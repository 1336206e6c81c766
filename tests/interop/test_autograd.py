"""The operators inside autograd, against its own finite differences."""

import autograd
import autograd.numpy as anp
import dask.array as da
import numpy as np
import pytest
from autograd.test_util import check_grads
from autograd.tracer import getval
from conv_cases import REFERENCES, assert_close, cases, random_arrays
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import assert_quiet_success, run

import opreg
from opreg.interop import autograd as ops
from opreg.interop.autograd import Convolution

pytestmark = pytest.mark.filterwarnings("error")

SHAPES = (2, 4, 6), (6, 2, 3), (6,)


@pytest.fixture(autouse=True)
def _seeded_and_on_numpy():
    """`check_grads` draws from NumPy's global generator. This backend compiles nothing."""
    state = np.random.get_state()
    np.random.seed(0)
    with opreg.config(backend="numpy"):
        yield
    np.random.set_state(state)


def check_to_second_order(function, arrays, **params):
    check_grads(function, tuple(range(len(arrays))), order=2)(*arrays, **params)


@pytest.mark.parametrize("operator", REFERENCES)
@settings(max_examples=4)
@given(st.data())
def test_drawn_calls_pass_check_grads_in_both_modes(operator, drawn):
    dtypes = ("float64",) if operator == "Adder" else ("float64", "complex128")
    case = drawn.draw(cases(ranks=(1, 2), dtypes=dtypes, operator=operator))
    check_to_second_order(getattr(ops, operator), case.arrays, **case.params)


@pytest.mark.parametrize("operator", ["Convolution", "Adder"])
@pytest.mark.parametrize(
    ("pad_mode", "activation", "layout"),
    [("reflect", "relu", "NCW"), ("replicate", "relu6", "NWC"), ("circular", None, "NWC")],
)
def test_the_options_pass_check_grads_together(operator, pad_mode, activation, layout):
    x, w, b = random_arrays(*SHAPES, dtype="float64")
    if layout == "NWC":
        x, w = x.swapaxes(1, 2), w.swapaxes(1, 2)
    b += 6 if operator == "Adder" else 2  # so that outputs lie on both sides of the clamps
    params = {"pad_mode": pad_mode, "activation": activation, "layout": layout}
    check_to_second_order(getattr(ops, operator), (x, w, b), pad=2, stride=2, groups=2, **params)


def test_real_and_complex_inputs_mix():
    x, w, b = random_arrays(*SHAPES, dtype="complex128")
    check_to_second_order(Convolution, (x.real, w, b.real), groups=2)
    check_to_second_order(Convolution, (x.real, w.real, b), groups=2)


def test_complex_gradients_follow_autograd_and_are_not_conjugated():
    x, w = np.array([[[1 + 2j]]]), np.array([[[3 + 4j]]])
    ours = autograd.grad(lambda x: anp.real(Convolution(x, w)).sum())(x)
    assert ours == autograd.grad(lambda x: anp.real(x * w).sum())(x) == 3 + 4j


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("weight_dtype", ["float32", "float64"])
def test_derivatives_keep_their_dtypes(dtype, weight_dtype):
    (x,), (w,) = random_arrays(SHAPES[0], dtype=dtype), random_arrays(SHAPES[1], dtype=weight_dtype)

    def layer(x):
        return Convolution(x, w, groups=2, activation="relu")

    pull_back, y = autograd.make_vjp(layer)(x)
    assert pull_back(np.ones(y.shape)).dtype == x.dtype
    assert autograd.make_jvp(layer)(x)(x)[1].dtype == y.dtype
    assert autograd.make_vjp(pull_back)(y)[0](x).dtype == y.dtype


def test_every_way_of_calling_is_differentiated():
    x, w, b = random_arrays(*SHAPES, dtype="float64")
    expected = opreg.backward("Convolution", np.ones((2, 6, 4)), x, w, b, groups=2)["data"]
    for layer in (
        lambda x: Convolution(bias=b, weight=w.tolist(), data=x, groups="2"),
        lambda x: ops.invoke("Convolution", x, w, None, groups=2),
        lambda x: opreg.nd.Convolution(x, w, bias=b, groups=2),
        opreg.bind("Convolution", weight=w, bias=b, groups=2),
    ):
        assert_close(autograd.elementwise_grad(layer)(x), expected, "data")


@pytest.mark.parametrize("backend", [None, "numpy"])
def test_only_the_wanted_gradient_runs_and_under_the_forward_config(backend):
    x, w, b = random_arrays(*SHAPES)
    with opreg.config(backend="scipy" if backend else "numpy", accuracy="strict", num_threads=3):
        pull_back, y = autograd.make_vjp(Convolution, 1)(x, w, b, groups=2, backend=backend)
    with opreg.config(backend="numba", num_threads=1), opreg.trace() as calls:
        pull_back(y)
    (call,) = calls
    assert (call.operator, call.kernel.split(".")[0]) == ("ConvolutionBackwardWeight", "numpy")
    assert (call.problem.accuracy, call.problem.num_threads) == ("strict", 3)


def test_what_cannot_be_differentiated_is_named():
    x, w = np.ones((1, 1, 5)), np.ones((1, 1, 3))
    with pytest.raises(opreg.DTypeError, match=r"data is of type dask.*opreg\.backward"):
        autograd.grad(lambda w: opreg.invoke("Convolution", da.from_array(x), w).sum())(w)
    with pytest.raises(opreg.DTypeError, match="bind cannot hold weight"):
        autograd.grad(lambda w: opreg.bind("Convolution", weight=w)(x).sum())(w)


def test_a_star_import_brings_the_operators():
    names = {}
    exec("from opreg.interop.autograd import *", names)
    assert {"invoke", "Convolution", "Deconvolution"} <= set(names)


def test_out_is_refused_and_left_untouched():
    (x, w, _), out = random_arrays(*SHAPES), np.zeros((2, 6, 4), np.float32)
    with pytest.raises(opreg.ParamError, match="out= and accumulate= are for NumPy arrays"):
        autograd.make_vjp(Convolution)(x, w, groups=2, out=out)
    assert not out.any()


@pytest.fixture
def _cubes():
    def declare(name, gradient):
        inputs = [opreg.Input("data", "Any array.")]
        return opreg.Operator(name, "Cube.", inputs, [], lambda specs, _: specs["data"], gradient)

    def rule(context):
        return {"data": 3 * context.grad * context.xp.square(context.inputs["data"])}

    class Plugin:
        @opreg.hookimpl
        def opreg_operators(self):
            return [declare("Cube", rule), declare("Opaque", None)]

        @opreg.hookimpl
        def opreg_kernels(self):
            return [
                opreg.Kernel("cubes.power", name, lambda _: lambda data: data**3)
                for name in ("Cube", "Opaque")
            ]

    opreg.register(Plugin)
    with opreg.config(backend="cubes"):
        yield
    opreg.unregister(Plugin)


@pytest.mark.usefixtures("_cubes")
def test_a_plugins_operator_is_there_if_it_has_a_rule():
    (x,) = random_arrays((2, 3), dtype="float64")
    check_to_second_order(ops.Cube, [x])
    assert {"Cube", "Opaque", *REFERENCES} - set(dir(ops)) == {"Opaque"}
    with pytest.raises(AttributeError, match="Opaque: its declaration has no gradient rule"):
        ops.Opaque(x)
    with pytest.raises(opreg.OpregError, match="Opaque: its declaration has no gradient rule"):
        autograd.elementwise_grad(opreg.nd.Opaque)(x)


def test_an_integer_output_beside_a_float_one_serves_as_an_index():
    def infer(inputs, _):
        return inputs["data"], opreg.TensorSpec(inputs["data"].shape, "int64")

    def rule(context):
        return {"data": context.grad[0][np.argsort(np.argsort(getval(context.inputs["data"])))]}

    class Sorting(opreg.Op):
        def compute(self, out, data):
            out[0][...], out[1][...] = np.sort(data), np.argsort(data)

    class Plugin:
        @opreg.hookimpl
        def opreg_operators(self):
            return [
                opreg.Operator("Sort", "Sort.", [opreg.Input("data", "A line.")], [], infer, rule)
            ]

        @opreg.hookimpl
        def opreg_kernels(self):
            return [opreg.Kernel("mine.sort", "Sort", lambda _: Sorting())]

    def squares(x):
        values, indices = opreg.nd.Sort(x, backend="mine")
        return values * x[indices]

    opreg.register(Plugin)
    try:
        check_to_second_order(squares, [np.array([3.0, 1.0, 2.0])])
    finally:
        opreg.unregister(Plugin)


def test_opreg_works_without_autograd_and_says_what_to_install():
    script = """
        import sys
        sys.modules["autograd"] = None
        import opreg
        opreg.invoke("Convolution", [[[1]]], [[[2]]], backend="numpy")
        try:
            import opreg.interop.autograd
        except ModuleNotFoundError as error:
            print(error)
    """
    done = run(script)
    assert_quiet_success(done)
    assert "opreg[autograd]" in done.stdout
