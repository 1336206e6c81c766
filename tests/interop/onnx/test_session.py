"""What a Session promises about its inputs, its results, threads, pickles and settings."""

import copy
import gc
import os
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import processes
import pytest
from onnx_models import floats
from onnx_peer import assert_same, compared, parsed, peer_of, steps_of

import opreg
from opreg import when
from opreg.interop.onnx import Session

X = floats(1, 8, 6, 5)
WEIGHTS = {"w": floats(16, 8, 3, 3), "b": floats(16), "v": floats(8, 16, 1, 1)}
PICKLED = Path(__file__).parent / "session_format_1.pickle"


def network(inputs=""):
    return parsed(
        f"""(float[N,8,H,W] x {inputs}) => (float[N,8,?,?] y, float[N,16,H,W] h) {{
            c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  h = Relu(c)  d = Conv(h, v)  y = Add(d, x)
        }}""",
        **WEIGHTS,
    )


def kernels_of(session, feeds):
    with opreg.trace() as calls:
        session.run(None, feeds)
    return [call.kernel for call in calls if call.problem.operator == "Convolution"]


def test_a_model_is_a_path_bytes_or_a_proto_that_stays_as_it_is(tmp_path):
    model, path = network(), tmp_path / "m.onnx"
    onnx.save(model, path)
    wanted = peer_of(model).run(None, {"x": X})
    sessions = [Session(each) for each in (model, path, str(path), path.read_bytes())]
    assert model.SerializeToString() == path.read_bytes()
    model.Clear()
    path.unlink()
    for session in sessions:
        assert_same(session.run(None, {"x": X}), wanted)
    with pytest.raises(opreg.DTypeError, match="a path, bytes or a ModelProto, got int"):
        Session(3)


def test_inputs_and_outputs_are_described_as_by_onnx_runtime():
    model = parsed(
        """(float[N,3,?] x, int64 n, seq(double[2]) s, optional(float[4]) o, string[] t, bool[2] w)
        => (float[?,?,K] a, int64[?] b, seq(double[]) c, bool d, string[] e, float[5,3] f) {
            a = Relu(x)  b = Shape(x)  c = Identity(s)  d = OptionalHasElement(o)
            e = Identity(t)  f = Identity(k)
        }""",
        w=[True, False],
        k=floats(2, 3),
    )
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = -1
    session, peer = Session(model), peer_of(model)
    for method in ("get_inputs", "get_outputs"):
        found, wanted = (
            [(each.name, each.shape, each.type) for each in getattr(owner, method)()]
            for owner in (session, peer)
        )
        assert found == wanted


def test_outputs_are_picked_by_name():
    session = Session(network())
    y, h = session.run(None, {"x": X})
    assert_same(session.run(["h", "y", "h"], {"x": X}), [h, y, h])
    with pytest.raises(opreg.ParamError, match="no output 'hh'; did you mean 'h'"):
        session.run(["hh"], {"x": X})
    with pytest.raises(opreg.ParamError, match="a list of names"):
        session.run("y", {"x": X})


def test_any_inner_value_can_be_named():
    session = Session(network())
    d, y, c = session.run(["d", "y", "c"], {"x": X})
    assert_same([d + X, c.clip(0)], peer_of(network()).run(None, {"x": X}))
    assert_same([y], session.run(["y"], {"x": X}))
    assert c.min() < 0
    assert steps_of(session, {"x": X}) == ["Conv+Relu", "Conv+Add"]


def test_results_share_memory_with_nothing():
    model = parsed(
        """(float[?,?] x) => (float[] a, float[] b, float[] c, float[] x, float[] k, float[] d,
            int64[] e, float[] f, float[] a, float[] g) {
            a = Relu(x)  b = Identity(a)  c = Identity(x)  d = Neg(k)  e = Shape(x)
            s = SequenceConstruct(x, k)  f = SequenceAt(s, zero)  g = Transpose(f)
        }""",
        k=floats(3),
        zero=0,
    )
    session, x = Session(model), floats(2, 3)
    first = session.run(None, {"x": x})
    wanted, second = copy.deepcopy(first), session.run(None, {"x": x})
    arrays = [x, *first, *second]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
    for result in first:
        assert result.flags.c_contiguous
        result[...] = 77
    session.run(None, {"x": -x})
    assert_same(second, wanted)
    assert_same(session.run(None, {"x": x}), wanted)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "form",
    [
        unaligned,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: x[:, ::-1, :, ::-1].copy()[:, ::-1, :, ::-1],
        lambda x: x.repeat(2, 3)[..., ::2],
        lambda x: np.broadcast_to(x[:, :1], x.shape),
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: x.view(type("Subclass", (np.ndarray,), {})),
        lambda x: x[:0],
    ],
)
def test_a_feed_may_lie_in_memory_in_any_way(form):
    model, fed = network(), form(X.copy())
    plain = np.array(fed, np.float32, order="C")
    results = Session(model).run(None, {"x": fed})
    assert_same(results, peer_of(model).run(None, {"x": plain}))
    assert {type(each) for each in results} == {np.ndarray}
    np.testing.assert_array_equal(np.array(fed, np.float32), plain)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, r"input 'x' is missing: it needs a tensor\(float\) of shape \('N', 8, 'H', 'W'\)"),
        ({"x": X, "xx": X}, "no input 'xx'; did you mean 'x'"),
        ({"x": X, "w": WEIGHTS["w"]}, "no input 'w'"),
        ({"x": X.astype(float)}, "input 'x': needs float32, got float64"),
        ({"x": X[0]}, r"input 'x': needs 4 axes, of shape \('N', 8, 'H', 'W'\), got \(8, 6, 5\)"),
        ({"x": X[:, :3]}, r"input 'x': needs shape \('N', 8, 'H', 'W'\), got \(1, 3, 6, 5\)"),
        ({"x": None}, "input 'x': needs an array, got NoneType"),
        ({"x": "text"}, "input 'x': needs float32, got <U4"),
        ({"x": [[1], [2, 3]]}, "input 'x'.*not a rectangular"),
        ({"x": np.ma.masked_less(X, 0)}, "input 'x'.*masked"),
        ([X], "a dict of arrays by name, got list"),
    ],
)
def test_a_wrong_feed_is_named(feeds, message):
    with pytest.raises(opreg.OpregError, match=message):
        Session(network()).run(None, feeds)


def test_a_failed_run_names_its_node_and_spoils_no_later_one():
    model = parsed("(float[?] x, int64[?] i) => (float[] y) { a = Relu(x)  y = Gather(a, i) }")
    session = Session(model)
    with pytest.raises(opreg.OpregError, match="Gather node 'y'"):
        session.run(None, {"x": floats(3), "i": np.int64([3])})
    assert session.run(None, {"x": np.float32([1, 2, 3]), "i": np.int64([-1])})[0] == 3


def test_a_fill_value_stays_local_through_a_run_of_winograd_layers():
    model = parsed(
        """(float[1, 16, 40, 40] x) => (float[1, 16, 40, 40] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w)  b = Conv <pads = [1, 1, 1, 1]> (a, w)
            c = Conv <pads = [1, 1, 1, 1]> (b, w)  y = Conv <pads = [1, 1, 1, 1]> (c, w) }""",
        w=floats(16, 16, 3, 3) / 12,
    )
    with opreg.config(backend="numba.winograd4"):
        session = Session(model)
    clean = floats(1, 16, 40, 40)
    filled = clean.copy()
    filled[0, 3, 0, 0] = 1e20
    for x in (filled, clean, np.zeros_like(clean), filled):
        (found,), (expected,) = (each.run(None, {"x": x}) for each in (session, peer_of(model)))
        np.testing.assert_allclose(found, expected, rtol=1e-2, atol=1e-3)


def test_an_initializer_that_is_an_input_can_be_fed_and_is_otherwise_a_constant():
    plain, other = {"x": X}, {"x": X, "w": -WEIGHTS["w"]}
    runs = plain, other, {"x": X, "w": 2 * WEIGHTS["w"]}, {"x": X, "b": floats(16) + 1}
    session = compared(network(", float[16,8,3,3] w, float[16] b"), *runs)
    assert [each.name for each in session.get_inputs()] == ["x"]
    for feeds, constants in ((plain, {"weight", "bias"}), (other, {"bias"})):
        row = next(row for row in session.explain(feeds) if "weight" in row.problem.inputs)
        assert set(row.problem.constants) == constants
    with pytest.raises(opreg.ShapeError, match="input 'b'"):
        session.run(None, {"x": X, "b": floats(3)})


def test_a_fed_shape_overrides_the_one_that_inference_saw():
    model = parsed("(float[6] x, int64[?] s) => (float[] y) { y = Reshape(x, s) }", s=[2, 3])
    session = Session(model)
    assert session.run(None, {"x": floats(6), "s": np.int64([3, 1, 2])})[0].shape == (3, 1, 2)
    assert session.run(None, {"x": floats(6)})[0].shape == (2, 3)


def test_threads_share_a_session():
    model = network()
    session, peer = Session(model), peer_of(model)
    runs = [{"x": floats(1, 8, 3 + n % 40, 5) + n} for n in range(160)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda feeds: session.run(None, feeds), runs))
    assert_same(results, [peer.run(None, feeds) for feeds in runs])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_it_and_nothing_imports_the_reference_code(tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    script = """
        import os, sys
        import numpy as np
        from opreg.interop.onnx import Session

        session, feeds = Session("m.onnx"), {"x": np.ones((1, 8, 96, 96), "float32")}
        wanted = session.run(None, feeds)[0]
        if not os.fork():
            os._exit(int(not np.array_equal(session.run(None, feeds)[0], wanted)))
        assert os.wait()[1] == 0
        assert "onnx.reference" not in sys.modules
    """
    processes.assert_quiet_success(processes.run(script, cwd=tmp_path, OPREG_NUM_THREADS=2))


def test_the_config_at_its_making_holds_for_good_and_in_a_pickle():
    with opreg.config(backend="numpy", accuracy="strict"):
        session = Session(network())
    for each in (session, pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
        with opreg.config(backend="scipy", accuracy="standard"), opreg.trace() as calls:
            results = each.run(None, {"x": X})
        assert {(c.kernel.split(".")[0], c.problem.accuracy) for c in calls} == {
            ("numpy", "strict")
        }
        assert [row.kernel for row in each.explain(x=X)] == [call.kernel for call in calls]
        assert_same(results, peer_of(network()).run(None, {"x": X}))
    with opreg.config(backend="nunpy"), pytest.raises(opreg.NoKernelError, match="mean 'numpy'"):
        Session(network())


def test_a_pickle_holds_the_standard_model_and_its_weights_once(tmp_path):
    session = Session(network())
    session.run(None, {"x": X})
    assert len(pickle.dumps(session)) < network().ByteSize() + 1000
    state = session.__getstate__()
    for name, content in {"m.onnx": state["model"], **state["external_data"]}.items():
        (tmp_path / name).write_bytes(content)
    assert onnx.load(tmp_path / "m.onnx").graph.node == network().graph.node
    assert_same(
        peer_of(onnx.load(tmp_path / "m.onnx")).run(None, {"x": X}), session.run(None, {"x": X})
    )
    with pytest.raises(opreg.OpregError, match=r"format 2.*upgrade"):
        Session.__new__(Session).__setstate__(state | {"version": 2})


def test_a_pickle_of_the_first_format_opens():
    session = pickle.loads(PICKLED.read_bytes())
    assert_same(session.run(None, {"x": X}), peer_of(network()).run(None, {"x": X}))


def test_explain_takes_shapes_arrays_a_dict_or_nothing():
    session = Session(network())
    assert steps_of(session, {"x": (1, 8, 6, 5)}) == ["Conv+Relu", "Conv+Add"]
    texts = session.explain(x=X), session.explain(x=[1, 8, 6, 5]), session.explain({"x": X.shape})
    assert len(set(map(str, texts))) == 1
    for given, message in (
        ({}, "input 'x': its shape is .*give a shape"),
        ({"x": (1, 3, 6, 5)}, "input 'x': needs shape"),
        ({"x": (-1, 8, 6, 5)}, "no array has the shape"),
        ({"z": (1,)}, "no input 'z'"),
    ):
        with pytest.raises(opreg.OpregError, match=message):
            session.explain(**given)
    model = parsed(
        "(float[2,2] x) => (float[] y) { a = Relu(x)  b = CumSum(a, k)  y = Det(b) }", k=0
    )
    assert steps_of(Session(model), {}) == ["Relu", "CumSum+Det"]


def test_memory_stays_level_over_a_thousand_sizes():
    model = parsed(
        """(float[1,4,?] x) => (float[] y) {
            c = Conv(x, w)  s = Shape(c)  ones = ConstantOfShape(s)  a = Add(c, ones)
            sums = CumSum(a, axis)  y = Relu(sums)
        }""",
        w=floats(4, 4, 3),
        axis=2,
    )
    with opreg.config(backend="numpy"):
        session = Session(model)

    def blocks_after(sizes):
        """Count all of Python's objects, such as arrays, which the collector does not list."""
        for size in sizes:
            session.run(None, {"x": np.ones((1, 4, size), np.float32)})
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(range(1300, 700, -1))  # which turns each cache over
    assert 0 < blocks_after(range(1900, 1300, -1)) < before + 500


def test_a_dropped_session_frees_its_weights_without_a_collection():
    branch = "g () => (float[] t) { t = MatMul(c, w) }"
    model = parsed(
        f"""(float[?,512] x) => (float[] y) {{
            a = Gemm<transB = 1>(x, w)  n = Neg(w)  b = MatMul(a, n)  c = Mul(b, s)
            y = If<then_branch = {branch}, else_branch = {branch}>(yes)
        }}""",
        w=floats(512, 512),
        s=floats(512),
        yes=True,
    )
    Session(model).run(None, {"x": floats(2, 512)})
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(3):
            Session(model).run(["y", "b"], {"x": floats(2, 512)})
        assert tracemalloc.get_traced_memory()[0] < 512 * 512 * 4
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize(
    ("node", "sizes"),
    [
        ("ConstantOfShape(s)", [2**62, 4]),
        ("ConstantOfShape(s)", [2**62, 2**62, 0]),
        ("ConstantOfShape(s)", [1] * 70),
        ("Expand(one, s)", [2**62, 4]),
        ("Tile(one, s)", [2**62, 4]),
        ("Range(zero, s, step)", 2**63 - 1),
    ],
)
def test_an_absurd_size_gets_an_error_that_names_its_node(node, sizes, is_fed):
    constants, feeds = {"one": floats(1, 1), "zero": 0, "step": 1}, {}
    (feeds if is_fed else constants)["s"] = np.array(sizes)
    inputs = f"int64{'[?]' * np.ndim(sizes)} s" * is_fed
    with pytest.raises(opreg.OpregError, match="node 'y'"):
        Session(parsed(f"({inputs}) => (float[] y) {{ y = {node} }}", **constants)).run(None, feeds)


@pytest.fixture
def plug():
    plugin = SimpleNamespace()

    def register(operators, kernels):
        plugin.opreg_operators = opreg.hookimpl(lambda: operators)
        plugin.opreg_kernels = opreg.hookimpl(lambda: kernels)
        opreg.register(plugin)

    yield register
    opreg.unregister(plugin)


def test_a_plugins_operator_runs_inside_a_model(plug):
    model = parsed(
        "(float[?] x) => (float[] y) { a = Neg(x)  b = opreg.Raise<by = 3>(a)  y = Neg(b) }"
    )
    with pytest.raises(opreg.OpregError, match=r"Raise node 'b'.*no operator"):
        Session(model)
    operator = opreg.Operator(
        "Raise",
        "Raise to a power.",
        inputs=[opreg.Input("data", "The base.")],
        params=[opreg.Param("by", int, "The exponent.", default=1)],
        infer=lambda inputs, params: inputs["data"],
    )
    plug([operator], [opreg.Kernel("mine.power", "Raise", lambda p: lambda x: x**p.params.by)])
    session = Session(model)
    assert session.run(None, {"x": np.float32([2, -3])})[0].tolist() == [8, -27]
    assert session.explain(x=(2,))[1].kernel == "mine.power"


@pytest.mark.parametrize("seconds", [None, 1e-9, 1], ids=["by priority", "low bid", "high bid"])
def test_a_plugins_kernel_takes_over_a_layer_of_a_session_that_has_run(plug, seconds):
    def create_op(problem):
        return lambda data, weight, bias=None: np.einsum("nchw,fc->nfhw", data, weight[:, :, 0, 0])

    session = Session(network())
    wanted = session.run(None, {"x": X})
    needs = [when.dtype("float32"), when.rank(2), when.kernel(1), when.pad(0), when.num_group(1)]
    built_in = next(k.priority for k in opreg.kernels("Convolution") if k.name == "numba.direct")
    rank = {"priority": built_in, "estimate": lambda _: seconds} if seconds else {"priority": 100}
    plug([], [opreg.Kernel("mine.pointwise", "Convolution", create_op, requires=needs, **rank)])
    assert ("mine.pointwise" in kernels_of(session, {"x": X})) == (seconds != 1)
    assert ("mine.pointwise" in str(session.explain(x=X))) == (seconds != 1)
    assert_same(session.run(None, {"x": X}), wanted)


def test_nodes_that_share_a_weight_pack_it_once_for_each_stride():
    model = parsed(
        """(float[1,32,H,W] x) => (float[] a, float[] b, float[] c) {
            a = Conv(x, w)  b = Conv<strides = [2, 1]>(x, w)  c = Conv<strides = [1, 2]>(x, w)
        }""",
        w=floats(32, 32, 3, 3),
    )
    feeds = {"x": floats(1, 32, 24, 24)}
    assert_same(Session(model).run(None, feeds), peer_of(model).run(None, feeds))


def test_a_plugins_packing_may_depend_on_the_parameters_and_serves_every_size(plug):
    packed_for = []

    class Scaled(opreg.Op):
        def __init__(self, problem):
            self.by = problem.params.by

        def pack(self, name, array):
            packed_for.append(self.by)
            return array * self.by

        def compute(self, out, data, gain):
            out[...] = data * gain

    operator = opreg.Operator(
        "Amplify",
        "Multiply by a gain and by a number.",
        inputs=[opreg.Input("data", "The signal."), opreg.Input("gain", "One element.")],
        params=[opreg.Param("by", int, "The number.", default=1)],
        infer=lambda inputs, params: inputs["data"],
    )
    plug([operator], [opreg.Kernel("mine.scaled", "Amplify", Scaled)])
    text = """(float[?] x) => (float[] a, float[] b) {
        a = opreg.Amplify<by = 2>(x, g)  b = opreg.Amplify<by = 3>(x, g)
    }"""
    session = Session(parsed(text, g=np.float32([5])))
    for size in (1, 2):
        a, b = session.run(None, {"x": np.ones(size, np.float32)})
        assert (a.tolist(), b.tolist()) == ([10] * size, [15] * size)
    assert packed_for == [2, 3]


def test_a_tuning_takes_effect_in_a_session_that_has_run(tmp_path, monkeypatch):
    from opreg._tuning.trials import start_all

    def start_numpy_alone(trials, operands):  # so that the default choice loses
        trials[:] = [trial for trial in trials if trial.fit.kernel.backend == "numpy"]
        start_all(trials, operands)

    session = Session(
        parsed("(float[1,8,6,5] x) => (float[] y) { y = Conv(x, w) }", w=WEIGHTS["w"])
    )
    (before,) = kernels_of(session, {"x": X})
    monkeypatch.setenv("OPREG_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("opreg._tuning.comparison.start_all", start_numpy_alone)
    tuning = opreg.tune("Convolution", X, WEIGHTS["w"], constants=["weight"])
    try:
        assert kernels_of(session, {"x": X}) == [tuning.chosen] != [before]
        assert "tuned" in session.explain()[0].note
    finally:
        opreg.tunings.clear()


def test_a_profile_times_each_compiled_step():
    session = Session(parsed("(float[N] x) => (float[N] y) { y = Neg (x) }"))
    session.run(None, feeds := {"x": np.ones(9, np.float32)})
    (step,) = session.profile(feeds)
    assert (step["kernel"], step["calls"]) == ("numba.elementwise", 1)
