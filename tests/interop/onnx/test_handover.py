"""The nodes that a Session hands to ONNX Runtime, and those that ONNX Runtime lacks."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import processes
import pytest
from onnx_models import floats
from onnx_peer import assert_same, compared, parsed, peer_of

import opreg
from opreg.interop.onnx import Session

pytest.importorskip("onnxruntime")  # it has no wheels for the newest Python

X = floats(4, 32)
ONE = "(float[?,?] x) => (float[] y)"
RUNTIME, REFERENCE = "ONNX Runtime", "ONNX's reference code"


def runners(session, feeds):
    """Return who runs each step outside the registry, and for which types of node."""
    outside = (row for row in session.explain(feeds) if row.problem is None)
    return [(row.kernel, "+".join(op_type for op_type, _ in row.nodes)) for row in outside]


def result_of(model, **feeds):
    return Session(model).run(None, feeds)[0]


def test_neighbours_go_together_and_operators_stay():
    model = parsed(
        f"""{ONE} {{
            a = MatMul(x, w)  b = com.microsoft.Trilu(a)  c = Reshape(b, s)  d = Tan(c)
            e = Relu(d)  f = Mul(e, e)  y, i = TopK(f, k)
        }}""",
        w=floats(32, 64) / 16,
        s=[-1, 16],
        k=[3],
    )
    session = compared(model, {"x": X}, {"x": X[:1]}, {"x": X[:0]})
    assert runners(session, {"x": X}) == [(RUNTIME, "Trilu+Reshape+Tan"), (RUNTIME, "TopK")]
    assert (("Relu", "e"), ("Mul", "f")) in [row.nodes for row in session.explain(x=X)]
    assert_same(
        pickle.loads(pickle.dumps(session)).run(None, {"x": X}), session.run(None, {"x": X})
    )
    runs = [{"x": X[: n % 5] + n / 50} for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feeds: session.run(None, feeds), runs))
    assert_same(results, [session.run(None, feeds) for feeds in runs])


def test_its_own_nodes_of_the_standard_domain_run():
    nodes = "y, spread = SimplifiedLayerNormalization<axis = -1, epsilon = 0.1>(x, s)"
    compared(parsed(f"{ONE} {{ {nodes} }}", 14, s=floats(32)), {"x": X})


def test_a_node_in_a_branch_or_a_function_runs():
    branch = "g () => (float[] t) { t = com.microsoft.CDist(a, b) }"
    nodes = f"a = local.F(x)  y = If<then_branch = {branch}, else_branch = {branch}>(yes)"
    body = '<domain: "local", opset_import: ["" : 11]> F (u) => (v) { v = Hardmax(u) }'
    model = parsed(f"{ONE} {{ {nodes} }} {body}", b=floats(2, 32), yes=True)
    a = np.eye(32, dtype="f")[X.argmax(1)]
    plain = parsed(f"{ONE} {{ y = com.microsoft.CDist(x, b) }}", b=floats(2, 32))
    assert_same(result_of(model, x=X), peer_of(plain).run(None, {"x": a})[0])


def test_the_subgraph_of_one_of_its_nodes_reaches_it_unchanged(plug):
    data = opreg.Input("data", "Any floats.")
    plug(opreg.Operator("Mine", "Claim a node.", [data], [], lambda *_: None, onnx_nodes=["Tanh"]))
    decoder = """g (
        int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask,
        float[2,B,1,P,4] past_0
    ) => (float[B,S,40] logits, float[2,B,1,T,4] present_0) {
        e = Gather(table, input_ids)  a = Tanh(e)  b = Add(a, e)  logits = MatMul(b, w)
        front = Constant<value_ints = [0, 2]>()  u = Unsqueeze(e, front)
        both = Concat<axis = 0>(u, u)  present_0 = Concat<axis = 3>(past_0, both)
    }"""
    node = f"GreedySearch<decoder = {decoder}, eos_token_id = 39, pad_token_id = 39>(x, most)"
    model = parsed(
        f"(int32[?,?] x) => (int32[] y) {{ w = Neg(v)  y = com.microsoft.{node} }}",
        table=floats(40, 4),
        v=floats(4, 40),
        most=np.int32([7]),
    )
    compared(model, {"x": np.int32([[1, 2], [3, 4]])})


def test_a_node_whose_types_only_a_run_tells_runs():
    nodes = 'a = opreg.Activation<act_type = "relu">(x)  b = Tan(a)  y = com.microsoft.Trilu(b)'
    plain = "a = Relu(x)  b = Tan(a)  y = com.microsoft.Trilu(b)"
    wanted = peer_of(parsed(f"{ONE} {{ {plain} }}")).run(None, {"x": X})
    assert_same([result_of(parsed(f"{ONE} {{ {nodes} }}"), x=X)], wanted)


def test_max_pool_gives_the_place_of_each_maximum():
    x = np.arange(2 * 3 * 5 * 6, dtype="f").reshape(2, 3, 5, 6)
    nodes = "y, i = MaxPool<kernel_shape = [2, 3], strides = [1, 1]>(x)"
    model = parsed(f"(float[?,?,?,?] x) => (float[] y, int64[] i) {{ {nodes} }}")
    for given in (x, x.astype("e")):
        model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(
            given.dtype
        )
        assert_same(Session(model).run(["i"], {"x": given}), [x[:, :, 1:, 2:].astype(np.int64)])


def test_one_hot_takes_a_depth_of_one_element():
    model = parsed(
        "(int64[?] x) => (float[] y) { y = OneHot(x, n, v) }", n=[3], v=np.float32([0, 1])
    )
    assert_same(result_of(model, x=np.int64([2, 0])), np.eye(3, dtype="f")[[2, 0]])


@pytest.mark.parametrize("count", [5000, 50_000])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_running_sum_does_not_stall(dtype, count):
    model = parsed(f"({dtype}[?] x) => ({dtype}[] y) {{ y = CumSum(x, k) }}", k=0)
    found = result_of(model, x=np.ones(count, getattr(ml_dtypes, dtype, dtype)))
    np.testing.assert_array_equal(found, np.arange(1, count + 1, dtype="f").astype(found.dtype))


@pytest.mark.parametrize("opset", [19, 22])
@pytest.mark.parametrize(
    "node",
    [
        "RandomNormalLike<seed = 1.0>(x)",
        "RandomUniformLike<seed = 1.0, dtype = 10>(x)",
        "RandomNormal<seed = 0.0, shape = [99], dtype = 10>()",
        "Bernoulli<seed = 1.0>(half)",
        "Dropout<seed = 1>(x, ratio, yes)",
    ],
)
def test_a_seed_gives_a_new_draw_in_each_run_and_round(node, opset):
    body = f"""b (int64 i, bool on) => (bool go, float[] f) {{
        go = Identity(on)  d = {node}  f = Cast<to = 1>(d)
    }}"""
    constants = {"half": np.full(99, 0.5, "f"), "ratio": np.float32(0.5), "yes": True, "two": 2}
    model = parsed(f'{ONE} {{ y = Loop<body = {body}>(two, "") }}', opset, **constants)
    session = Session(model)
    first, second = (session.run(None, {"x": X})[0] for _ in range(2))
    assert len({each.tobytes() for each in (*first, *second)}) == 4
    assert_same(result_of(model, x=X), first)


def test_a_version_that_only_added_dtypes_runs_on_the_kernel_of_the_last():
    text = "(float[?,?,?,?] x) => (float[] y) { y = RoiAlign(x, r, i) }"
    feeds, constants = {"x": floats(1, 2, 6, 6)}, {"r": np.float32([[0.5, 1, 3, 4]]), "i": [0]}
    session = Session(parsed(text, 22, **constants))
    assert runners(session, feeds) == [(RUNTIME, "RoiAlign")]
    assert_same(session.run(None, feeds), peer_of(parsed(text, 16, **constants)).run(None, feeds))


def test_a_node_that_it_lacks_goes_alone_to_the_reference_code():
    x = np.random.default_rng(0).integers(0, 2**64, (3, 5), np.uint64)
    nodes = "a = BitwiseNot(x)  b, i = TopK(a, k)  y = Trilu(i)"
    session = Session(parsed(f"(uint64[?,?] x) => (int64[] y) {{ {nodes} }}", k=[2]))
    assert_same(session.run(None, {"x": x}), [np.triu(x.argsort(1)[:, :2])])
    assert [name for name, _ in runners(session, {"x": x})] == [RUNTIME, REFERENCE, RUNTIME]


def test_a_kernel_that_refuses_only_as_it_runs_is_passed_over():
    nodes = 'a = Trilu(x)  y = ScatterElements<reduction = "add">(a, i, a)'
    model = parsed(f"(bfloat16[?,?] x) => (bfloat16[] y) {{ {nodes} }}", i=[[1, 1], [1, 0]])
    found = result_of(model, x=np.array([[1, 2], [3, 4]], ml_dtypes.bfloat16))
    assert found.tolist() == [[1, 6], [1, 6]]


def test_a_recurrent_node_of_doubles_keeps_its_clip():
    w, r, x = floats(1, 12, 4), floats(1, 12, 3), floats(5, 2, 4)
    nodes = "a = Trilu(x)  y = LSTM<hidden_size = 3, clip = 0.5>(a, w, r)"
    narrow = parsed(f"(float[?,?,?] x) => (float[] y) {{ {nodes} }}", w=w, r=r)
    wide = parsed(
        f"(double[?,?,?] x) => (double[] y) {{ {nodes} }}", w=w.astype("d"), r=r.astype("d")
    )
    assert_same(
        result_of(wide, x=x.astype("d")), peer_of(narrow).run(None, {"x": x})[0].astype("d")
    )


def test_doubles_keep_the_meaning_of_an_old_opset():
    text, x = "(float[?,?,?] x) => (float[] y) { y = Hardmax(x) }", floats(2, 3, 4)
    (wanted,) = peer_of(parsed(text, 11)).run(None, {"x": x})
    found = result_of(parsed(text.replace("float", "double"), 11), x=x.astype("d"))
    assert_same(found, wanted.astype("d"))


@pytest.mark.parametrize(("op_type", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_an_empty_batch_does_not_reach_a_kernel_that_dies_of_it(op_type, gates):
    text = f"(float[?,?,?] x) => (float[] y) {{ y = {op_type}<hidden_size = 2>(x, w, r) }}"
    model = parsed(text, w=floats(1, 2 * gates, 3), r=floats(1, 2 * gates, 2))
    assert result_of(model, x=floats(4, 0, 3)).shape == (4, 1, 0, 2)


def test_a_neighbour_does_not_change_a_range():
    text = "(float x) => (float[] y) { r = Range(x, last, step)  y = Unique(r) }"
    model = parsed(text, last=np.float32(1000), step=np.float32(0.01))
    assert result_of(model, x=np.float32(0))[-1] == pytest.approx(1000, abs=0.02)


def test_a_neighbour_does_not_bring_a_remainder_to_a_kernel_that_dies_of_it():
    text = "(int64[?,?] x) => (int64[] y) { a = Trilu(x)  b = Mod(a, k)  y = Trilu(b) }"
    assert result_of(parsed(text, k=-1), x=np.int64([[-(2**63)]])).tolist() == [[0]]


@pytest.mark.skipif(not onnx.defs.has("Attention"), reason="this ONNX lacks Attention")
def test_attention_takes_a_past_though_nothing_reads_the_present():
    node = 'y, a, b, s = Attention(x, x, x, "", p, p)'
    text = f"(float[?,?,?,?] x) => (float[] y, float[] s %s) {{ {node} }}"
    feeds, past = {"x": floats(1, 2, 3, 4)}, floats(1, 2, 5, 4)
    wanted = peer_of(parsed(text % ", float[] a, float[] b", 23, p=past)).run(["y", "s"], feeds)
    assert_same(Session(parsed(text % "", 23, p=past)).run(None, feeds), wanted)


def test_a_node_that_needs_the_shape_of_an_input_gets_it():
    node = 'MatMulNBits<K = 32, N = 3, bits = 4, block_size = 32>(x, q, s, "", "", b)'
    text = f"(float[?,32] x, float[3] b) => (float[] y) {{ y = com.microsoft.{node} }}"
    model = parsed(text, q=np.arange(48, dtype="B").reshape(3, 1, 16), s=floats(3))
    compared(model, {"x": X, "b": floats(3)})


def test_a_form_that_is_older_than_the_standards_runs():
    nodes = "y = MeanVarianceNormalization<across_channels = 1>(x)"
    model = parsed(f"(float[?,?,?,?] x) => (float[] y) {{ {nodes} }}", 8)
    compared(model, {"x": floats(2, 3, 4, 5)})


@pytest.mark.parametrize("node", ["CumSum(s, k)", "NonZero(s)", "LSTM(k, k, k)"])
def test_an_input_of_the_wrong_kind_gets_an_error_that_names_its_node(node):
    model = parsed(f"{ONE} {{ s = SequenceConstruct(x)  y = {node} }}", k=0)
    with pytest.raises(opreg.OpregError, match="node 'y'"):
        result_of(model, x=X)


def test_the_tensors_of_a_sequence_share_no_memory():
    model = parsed("(float[?,?] x) => (seq(float[]) y) { y = SequenceConstruct(x, x) }")
    first, second = result_of(model, x=X)
    assert_same([first, second], [X, X])
    assert not any(np.shares_memory(first, other) for other in (second, X))


def test_bfloat16_is_widened_for_a_kernel_that_lacks_it():
    model = parsed("(bfloat16[?,?] x) => (bfloat16[] y) { y = Hardmax(x) }")
    x = np.eye(3)[[2, 0]].astype(ml_dtypes.bfloat16)
    assert_same(result_of(model, x=x * 3), x)
    assert runners(Session(model), {"x": x}) == [(RUNTIME, "Hardmax")]


@pytest.mark.parametrize(("code", "dtype"), [(22, "int4"), (19, "float8_e5m2")])
def test_types_that_numpy_lacks_pass_in_and_out(code, dtype):
    x = np.float32([[-8, 7, 0], [1, -3, 2], [4, 5, 6]])
    model = parsed(
        f"{ONE} {{ y = QuantizeLinear(x, s, z) }}",
        21,
        s=np.float32(1),
        z=np.zeros((), getattr(ml_dtypes, dtype)),
    )
    narrow = result_of(model, x=x)
    assert (narrow.dtype.name, narrow.astype("f").tolist()) == (dtype, x.tolist())
    model = parsed(f"{ONE} {{ y = DequantizeLinear(x, s) }}", 21, s=np.float32(2))
    model.graph.input[0].type.tensor_type.elem_type = code
    assert_same(result_of(model, x=narrow.T), 2 * x.T)


def test_a_weight_of_four_bits_stays_packed_and_its_product_exact():
    stored = np.random.default_rng(0).integers(-8, 8, (32, 96))
    scales = floats(2, 96)
    nodes = "w = DequantizeLinear<axis = 0, block_size = 16>(q, s)  a = Relu(x)  y = MatMul(a, w)"
    session = Session(parsed(f"{ONE} {{ {nodes} }}", 21, q=stored.astype(ml_dtypes.int4), s=scales))
    assert_same(
        session.run(None, {"x": X}), [X.clip(0) @ (stored * scales.repeat(16, 0)).astype("f")]
    )
    assert runners(session, {"x": X}) == [(RUNTIME, "DequantizeLinear+MatMul")]


def test_a_model_that_it_has_optimised_runs(tmp_path):
    import onnxruntime

    model = parsed(
        """(float[1,16,?,?] x) => (float[] y) {
            a = Conv(x, w)  b = Relu(a)  c = GlobalAveragePool(b)  d = Flatten(c)
            e = Gemm(d, v, k)  y = Sigmoid(e)
        }""",
        w=floats(16, 16, 3, 3) / 12,
        v=floats(16, 5),
        k=floats(5),
    )
    feeds, options = {"x": floats(1, 16, 9, 9)}, onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 4
    wanted = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    assert "com.microsoft" in {node.domain for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert_same(Session(tmp_path / "m.onnx").run(None, feeds), wanted)


def test_maps_go_in_and_come_out():
    model = parsed(
        """(map(string, float) x) => (seq(map(string, float)) y) {
            v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "é"]>(x)  n = Neg(v)
            z = ai.onnx.ml.ZipMap<classlabels_strings = ["p", "q"]>(n)  y = Identity(z)
        }"""
    )
    session = Session(model)
    assert session.run(None, {"x": {"é": 2.0, "a": 1.0}}) == [[{"p": -1, "q": -2}]]
    assert session.get_outputs()[0].type == "seq(map(string,tensor(float)))"


def test_an_error_names_the_node_among_its_neighbours_and_prints_nothing(capfd):
    model = parsed("(float[?,?] x, int64[1] k) => (float[] y) { a = Tan(x)  y, i = TopK(a, k) }")
    with pytest.raises(opreg.OpregError, match=r"^TopK node 'y' failed: .*\[99\]"):
        Session(model).run(None, {"x": X, "k": np.int64([99])})
    with pytest.raises(opreg.OpregError, match=r"TopK node 'y'.*ONNX Runtime says"):
        Session(parsed("() => (float[] y) { y, i = TopK(x, k) }", x=X, k=[99]))
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def saved(tmp_path):
    models = {
        "own": "a = Relu(x)  s = Shape(a)  t = Mul(s, s)  c = CumSum(a, k)  y = Reshape(c, s)",
        "other": "a = Tan(x)  b = Relu(a)  c = com.microsoft.Trilu(b)  y = Det(c)",
        "threaded": "a = com.microsoft.Trilu(x)  y = Relu(a)",
    }
    for name, nodes in models.items():
        onnx.save(parsed(f"{ONE} {{ {nodes} }}", k=0), tmp_path / f"{name}.onnx")
    return tmp_path


def test_it_is_imported_only_if_needed_and_without_telemetry(saved):
    script = """
        import os, sys
        del os.environ["ORT_DISABLE_TELEMETRY"]
        import numpy as np, opreg
        from opreg.interop.onnx import Session

        class Watch:
            def find_spec(self, name, *_):
                if name == "onnxruntime":
                    seen.append(os.getenv("ORT_DISABLE_TELEMETRY"))
                    raise ModuleNotFoundError("No module named 'onnxruntime'")

        seen = []
        sys.meta_path.insert(0, Watch())
        Session("own.onnx").run(None, {"x": np.ones((2, 2), "f")})
        assert not seen
        try:
            Session("other.onnx")
        except opreg.OpregError as error:
            print(error)
        assert set(seen) == {"1"} and "onnx.reference" not in sys.modules
    """
    done = processes.run(script, cwd=saved, OPREG_BACKEND="numpy")
    processes.assert_quiet_success(done)
    assert all(word in done.stdout for word in ("pip install onnxruntime", "Tan", "Trilu", "Det"))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads as Linux does")
def test_it_keeps_to_the_sessions_threads_and_a_forked_child_runs_and_ends(saved):
    script = """
        import os, sys, warnings
        import numpy as np, opreg
        from opreg.interop.onnx import Session

        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
        feeds, sessions, counts = {"x": np.ones((200, 200), "f")}, [], []
        for threads in (1, 1, 3):
            with opreg.config(num_threads=threads):
                sessions.append(Session("threaded.onnx"))
            counts.append(len(os.listdir("/proc/self/task")))
        assert np.diff(counts).tolist() == [0, 2]
        assert sessions[2].run(None, feeds)[0].sum() == 20100
        if not os.fork():
            sys.exit(int(sessions.pop().run(None, feeds)[0].sum() != 20100))
        assert os.wait()[1] == 0
    """
    processes.assert_quiet_success(processes.run(script, cwd=saved, OPREG_BACKEND="numpy"))
