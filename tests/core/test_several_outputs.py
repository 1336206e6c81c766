"""An operator with two outputs works through every call and door, and as an ONNX node."""

import math
import pickle
from dataclasses import replace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opreg
import opreg.testing
from opreg import Input, Kernel, Operator, Param, TensorSpec
from opreg.cases import CaseGuide
from opreg.extend import Adapter, Reshaped
from opreg.interop.onnx import Session
from opreg.rewrites import WIDEN

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


def infer(inputs, params):
    data = inputs["data"]
    return data, TensorSpec(data.shape[:-1], data.dtype)


def stats(data, *, gain):
    return data * data.dtype.type(gain), (data * data).sum(-1)


def gradient(context):
    (scaled, squares), data = context.grad, context.inputs["data"]
    return {"data": scaled * context.problem.params.gain + 2 * data * squares[..., None]}


STATS = Operator(
    "Stats",
    "Scale the data, and sum the squares of each row.",
    [Input("data", "The rows.")],
    [Param("gain", float, "The factor.", default=2.0)],
    infer,
    gradient,
    stats,
    onnx_nodes=["com.acme.RowStats"],
)


class InPlace(opreg.Op):
    def __init__(self, problem):
        self.params = problem.params

    def compute(self, out, data):
        assert type(out) is tuple
        out[0][...], out[1][...] = stats(data, **self.params)


def kernel(name, change=lambda scaled, squares: (scaled, squares)):
    return Kernel(name, "Stats", lambda p: lambda data: change(*stats(data, **p.params)))


@pytest.fixture(autouse=True)
def _registered(plug):
    plug(STATS, Kernel("good.op", "Stats", InPlace, priority=1), kernel("good.function"))


def assert_right(found, data=X, gain=2):
    assert len(found) == 2
    for each, wanted in zip(found, stats(data, gain=gain), strict=True):
        assert_array_equal(each, wanted, strict=True)


@pytest.mark.parametrize("backend", ["good.op", "good.function"])
@pytest.mark.parametrize("data", [X, X[:, :0], X[:0]])
def test_a_call_gives_a_tuple(backend, data):
    with opreg.trace() as calls:
        assert_right(opreg.nd.Stats(data, backend=backend), data)
    assert len(calls) == 1
    for found in (opreg.invoke("Stats", data, backend=backend), opreg.bind("Stats")(data)):
        assert type(found) is tuple
        assert_right(found, data)


def test_the_problem_has_each_spec_and_pickles():
    problem = opreg.infer("Stats", TensorSpec((None, 3), "float32"))
    assert [each.shape for each in problem.output] == [(None, 3), (None,)]
    assert pickle.loads(pickle.dumps(problem)) == problem
    assert "-> (2x3 float32, 2 float32)" in str(opreg.explain("Stats", X))


def test_out_takes_a_tuple_which_may_overlap_the_input():
    out = X.copy(), np.ones(2, np.float32)
    assert opreg.invoke("Stats", out[0], out=out) is out
    assert_right(out)
    opreg.invoke("Stats", X, out=out, accumulate=True)
    assert_right([each / 2 for each in out])


def test_a_bad_out_is_refused_before_anything_is_written():
    first = np.zeros_like(X)
    for out, text in [
        (first, "tuple of 2"),
        ((first, X), "shape"),
        ((first, [[1], [1, 2]]), "plain NumPy array"),
        ((first, first[:, 0]), "share"),
    ]:
        with pytest.raises(opreg.OpregError, match=text):
            opreg.invoke("Stats", X, out=out)
    assert not first.any()


def test_a_kernel_that_gives_one_array_is_blamed(plug):
    plug(kernel("bad.one", lambda scaled, _: scaled))
    with pytest.raises(opreg.PluginError, match=r"bad\.one returned ndarray, not a tuple of 2"):
        opreg.invoke("Stats", X, backend="bad")


@pytest.mark.parametrize("wrap", [Adapter, Reshaped])
def test_a_rewrite_carries_every_output(plug, wrap):
    def as_matrix(problem):
        rows = TensorSpec((math.prod(problem.outputs[1].shape), X.shape[-1]), "float32")
        return opreg.restate(problem, inputs={"data": rows})

    flatten = opreg.Rewrite("flatten", as_matrix, wrap, lossless=True)
    plug(
        replace(STATS, name="Rows", rewrites=[flatten], onnx_nodes=()),
        Kernel("flat.op", "Rows", InPlace, requires=[opreg.when.ndim(2)]),
    )
    assert_right(opreg.invoke("Rows", np.stack([X, -X])), np.stack([X, -X]))


def test_half_precision_is_widened(plug):
    plug(
        replace(STATS, name="Wide", rewrites=[WIDEN], onnx_nodes=()),
        Kernel("wide.op", "Wide", InPlace, requires=[opreg.when.dtype("float32")]),
    )
    assert_right(opreg.invoke("Wide", X.astype("float16")), X.astype("float16"))


def test_steps_allowed_for_integers_do_not_excuse_a_floating_output(plug):
    class Rounded(CaseGuide):
        steps_allowed = 1
        call = None

    def nearly(problem):
        return lambda data: tuple(each + 0.5 for each in stats(data, **problem.params))

    plug(
        replace(STATS, name="Near", case_guide=Rounded, onnx_nodes=()),
        Kernel("near.op", "Near", nearly),
    )
    assert "wrong result" in opreg.compare("Near", X)[0].reason


def test_the_kit_and_compare_judge_every_output(plug):
    plug(kernel("bad.second", lambda scaled, squares: (scaled, squares + 1)))
    opreg.testing.check("good", cases=2)
    with pytest.raises(AssertionError, match="output 1: "):
        opreg.testing.check("bad", cases=2)
    assert {row.kernel for row in opreg.compare("Stats", X) if not row.ok} == {"bad.second"}


def test_backward_takes_a_gradient_for_each_output():
    ones = np.ones(2, np.float32)
    assert_array_equal(opreg.backward("Stats", (X, ones), X)["data"], 4 * X)
    assert_array_equal(opreg.backward("Stats", (None, ones), X)["data"], 2 * X, strict=True)
    with pytest.raises(opreg.ParamError, match="tuple of 2 gradients"):
        opreg.backward("Stats", X, X)


def test_autograd_differentiates_it_twice_and_forward():
    import autograd

    def total(data):
        scaled, squares = opreg.nd.Stats(data)
        return scaled.sum() + squares.sum()

    assert_allclose(autograd.grad(total)(X), 2 + 2 * X)
    assert_allclose(autograd.grad(lambda x: autograd.grad(total)(x).sum())(X), np.full(X.shape, 2))
    changes = autograd.make_jvp(opreg.nd.Stats)(X)(np.ones_like(X))[1]
    assert_allclose(changes[1], 2 * X.sum(-1))


def test_dask_gives_a_lazy_array_for_each():
    import dask.array as da

    assert_right(da.compute(*opreg.nd.Stats(da.from_array(X, 2))))


def model(body, outputs="a, b", functions=""):
    outputs = ", ".join(f"float[] {name}" for name in outputs.split(", "))
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17, "com.acme": 1]>'
        f"graph (float[n, 3] x) => ({outputs}) {{ {body} }} {functions}"
    )


def test_a_node_calls_the_operator_with_its_attributes():
    session = Session(model("a, b = com.acme.RowStats<gain = 3.0>(x)"))
    for data in (X, X[:1], X + 1):
        assert_right(session.run(None, {"x": data}), data, gain=3)
    (row,) = session.explain(x=X)
    assert (row.nodes, row.kernel) == ((("RowStats", "a"),), "good.op")


def test_outputs_may_be_inner_unused_or_constant():
    body = """
        s, t = com.acme.RowStats(x)  u, v = com.acme.RowStats(s)  w = com.acme.RowStats(u)
        c = Constant<value = float[1, 2] {1, 2}>()  d, e = com.acme.RowStats(c)
        a = Neg(w)  b = Add(v, e)
    """
    a, b = Session(model(body)).run(None, {"x": X})
    assert_array_equal(a, -8 * X)
    assert_array_equal(b, 4 * (X * X).sum(-1) + 5)


def test_it_takes_the_place_of_a_function_and_runs_inside_one():
    head = '<domain: "com.acme", opset_import: ["": 17, "com.acme": 1]>'
    functions = f"""
        {head} RowStats (x) => (a, b) {{ a = Neg(x) b = Neg(x) }}
        {head} Outer (x) => (a, b) {{ a, b = com.acme.RowStats(x) }}
    """
    session = Session(model("a, b = com.acme.Outer(x)", functions=functions))
    assert_right(session.run(None, {"x": X}))


def test_it_may_take_a_node_of_onnx_itself(plug):
    fake = replace(STATS, name="Fake", onnx_nodes=["Relu"])
    plug(fake, Kernel("good.op", "Fake", InPlace))
    assert_array_equal(Session(model("a = Relu(x)", "a")).run(None, {"x": X})[0], 2 * X)


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("a, b, c = com.acme.RowStats(x)", "gives 2, but it has 3 outputs"),
        ("a, b = com.acme.RowStats(x, x)", "takes 1 inputs, but it has 2"),
        ("a, b = com.acme.RowStats<gian = 1.0>(x)", "did you mean 'gain'"),
    ],
)
def test_a_node_that_does_not_fit_is_named(body, text):
    with pytest.raises(opreg.ParamError, match=f"RowStats node .*{text}"):
        Session(model(body)).run(None, {"x": X})


class FailsToJoin(InPlace):
    def join(self, batch, call):
        raise KeyError("no batch")


def test_an_error_while_a_session_joins_its_calls_names_the_kernel(plug):
    plug(Kernel("bad.op", "Stats", FailsToJoin, priority=2))
    session = Session(model("y = Neg(x)  s, t = com.acme.RowStats(y)  a = Neg(s)  b = Neg(t)"))
    with pytest.raises(opreg.PluginError, match=r"bad\.op raised KeyError.*test_several_outputs"):
        session.run(None, {"x": X})


def test_a_node_has_one_operator(plug):
    with pytest.raises(opreg.PluginError, match=r"com\.acme\.RowStats is taken by Stats"):
        plug(replace(STATS, name="Rival"))
    for nodes in ("com.acme.Rot", ["com.acme."], None, iter(["com.acme.Rot"])):
        with pytest.raises(opreg.PluginError, match="onnx_nodes is a list"):
            replace(STATS, onnx_nodes=nodes)
