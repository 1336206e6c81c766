"""opreg's InferenceSession beside ONNX Runtime's: the same calls give the same outcomes."""

import abc
import copy
import multiprocessing
import pickle
import queue
import sys
import threading
import types
import warnings

import numpy as np
import onnx
import pytest
from onnx_peer import assert_same, parsed
from processes import assert_quiet_success, run

import opreg
import opreg.interop.onnxruntime as ort

onnxruntime = pytest.importorskip("onnxruntime")  # it has no wheels for the newest Python
Real = onnxruntime.InferenceSession
CPU = "CPUExecutionProvider"
X = np.float32([[1, -2], [3, 4], [-5, 6]])
W = np.float32([[1, 2], [3, 4]])


def _layer():
    model = parsed(
        """(float[N, 2] x, float[2] b) => (float[N, 2] y, float[N, 2] z) {
            product = MatMul (x, w)
            y = Add (product, b)
            z = Relu (y)
        }""",
        w=W,
        b=np.float32([1, 1]),
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


LAYER = _layer().SerializeToString()
LOOKUP = parsed("(int64[N] x) => (float[N, 2] y) { y = Gather (w, x) }", w=W).SerializeToString()


@pytest.fixture(autouse=True)
def _on_numpy():
    """The kernels are not under test, and these need no compiling."""
    onnxruntime.set_default_logger_severity(4)
    with opreg.config(backend="numpy"):
        yield
    ort.disable()
    onnxruntime.set_default_logger_severity(2)


def outcome(call, kind):
    try:
        return call(kind)
    except Exception as error:
        return type(error)


def assert_alike(call):
    """Check that a function of the session's class ends alike on both. Return how it ends."""
    found, wanted = outcome(call, ort.InferenceSession), outcome(call, Real)
    if isinstance(wanted, list) and any(isinstance(each, np.ndarray) for each in wanted):
        assert_same(found, wanted)
    else:
        assert found == wanted
    return wanted


def options_with(**settings):
    options = ort.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    return options


def is_on_opreg(session):
    with opreg.trace() as calls:
        session.run(None, {"x": X})
    return bool(calls)


def described(arguments):
    return [(each.name, each.shape, each.type, str(each)) for each in arguments]


def test_it_describes_a_model_alike(tmp_path):
    model = _layer()
    model.producer_name, model.domain, model.doc_string = "me", "org.example", "a layer"
    model.graph.doc_string = "its graph"
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    onnx.save(model, path := tmp_path / "layer.onnx")

    def describe(kind):
        session = kind(path)
        meta = session.get_modelmeta()
        session.get_inputs()[0].shape[0] = 7
        return (
            *map(described, (session.get_inputs(), session.get_outputs())),
            described(session.get_overridable_initializers()),
            [getattr(meta, name) for name in dir(ort.ModelMetadata) if name[0] != "_"],
            isinstance(meta, ort.ModelMetadata),
            isinstance(session.get_inputs()[0], ort.NodeArg),
            (session.get_providers(), session.get_provider_options(), session._model_path),
            (session.get_session_options().intra_op_num_threads, session.end_profiling()),
            [each.name for each in session._inputs_meta + session._outputs_meta],
            (session._model_meta.graph_name, session._provider_options),
            (session.get_tuning_results(), session.disable_fallback(), hasattr(session, "nothing")),
        )

    assert isinstance(assert_alike(describe), tuple)


def test_it_has_every_method():
    inherited = {name for name in dir(Real) if name[0] != "_"} - set(vars(ort.InferenceSession))
    assert not inherited


def test_any_other_name_is_the_real_one():
    assert ort.OrtValue is onnxruntime.OrtValue
    assert ort.__version__ == onnxruntime.__version__
    assert "SessionOptions" in dir(ort)
    assert not hasattr(ort, "nothing")


FEEDS = {
    "an array": lambda: {"x": X},
    "a transposed array": lambda: {"x": X.T.copy().T},
    "lists": lambda: {"x": [[1, 2.5]]},
    "a list of arrays": lambda: {"x": list(X)},
    "an OrtValue": lambda: {"x": ort.OrtValue.ortvalue_from_numpy(X)},
    "a subclass": lambda: {"x": np.ma.array(X)},
    "an initializer": lambda: {"x": X, "b": np.float32([5, 6])},
    "a list and an initializer": lambda: {"x": [[1, 2]], "b": W[0]},
    "an unknown None": lambda: {"x": X, "other": None},
    "no rows": lambda: {"x": X[:0]},
    "nothing": dict,
    "tuples": lambda: {"x": ((1, 2),)},
    "a number": lambda: {"x": 1.0},
    "another dtype": lambda: {"x": X.astype(float)},
    "another rank": lambda: {"x": X[0]},
    "another size": lambda: {"x": X.T},
    "an unknown name": lambda: {"x": X, "other": X},
    "a constant": lambda: {"x": X, "w": W},
    "a misshapen initializer": lambda: {"x": X, "b": X},
    "no dict": lambda: [X],
}


@pytest.mark.parametrize("feeds", FEEDS.values(), ids=FEEDS)
def test_feeds_end_alike(feeds, caplog):
    assert_alike(lambda kind: kind(LAYER).run(None, feeds()))
    assert not caplog.records


@pytest.mark.parametrize("names", [[], ["z"], ("z", "y", "z"), ["product"], ["no"], "y", [0]])
def test_output_names_end_alike(names):
    assert_alike(lambda kind: kind(LAYER).run(output_names=names, input_feed={"x": X}))


@pytest.mark.parametrize(
    ("graph", "feed"),
    [
        ("(string[N] x) => (string[N] y) { y = Identity (x) }", ["a", "bc"]),
        ("(string[N] x) => (string[N] y) { y = Identity (x) }", np.array(["a", "bc"])),
        ("(seq(float[N]) x) => (float[M] y) { y = ConcatFromSequence <axis = 0> (x) }", list(X)),
        ("(optional(float[N]) x) => (bool y) { y = OptionalHasElement (x) }", None),
        ("(int64[N] x) => (int64[N] y) { y = Neg (x) }", [1.5, 2]),
        (
            """(map(int64, float) x) => (float[1, 2] y) {
                y = ai.onnx.ml.DictVectorizer <int64_vocabulary = [1, 2]> (x) }""",
            {2: 0.5},
        ),
    ],
)
def test_other_kinds_of_input_give_the_same(graph, feed, caplog):
    model = parsed(graph).SerializeToString()
    assert isinstance(assert_alike(lambda kind: kind(model).run(None, {"x": feed})), list)
    assert not caplog.records


@pytest.mark.parametrize(
    "model",
    [
        "missing.onnx",
        b"no model",
        LAYER[:40],
        _layer(),
        bytearray(LAYER),
        parsed("(float[2] x) => (float[2] y) { y = local.Unknown (x) }").SerializeToString(),
        parsed("(float[2] x) => (float[2] y) { y = Relu (x, x) }").SerializeToString(),
    ],
    ids=range(7),
)
def test_a_bad_model_gets_the_same_exception(model):
    assert issubclass(assert_alike(lambda kind: kind(model)), Exception)


def test_a_node_that_fails_gets_the_same_exception_and_the_session_goes_on(caplog):
    wanted = outcome(lambda kind: kind(LOOKUP).run(None, {"x": np.array([9])}), Real)
    session = ort.InferenceSession(LOOKUP)
    with pytest.raises(wanted):
        session.run(None, {"x": np.array([9])})
    with opreg.trace() as calls:
        assert_same(session.run(None, {"x": np.array([1])}), [W[1:]])
    assert calls
    assert not caplog.records


def test_the_exception_is_the_same_after_the_file_has_gone(tmp_path):
    table = np.zeros((600, 2), np.float32)
    model = parsed("(int64[N] x) => (float[N, 2] y) { y = Gather (w, x) }", w=table)

    def look_up(kind):
        onnx.save(model, path := tmp_path / "model.onnx")
        session = kind(path)
        path.unlink()
        session.run(None, {"x": np.array([600])})

    assert assert_alike(look_up).__name__ == "InvalidArgument"


def test_a_run_that_opreg_cannot_serve_is_handed_over_and_logged_once(monkeypatch, caplog):
    def refuse(*_):
        raise opreg.NoKernelError("a rare form of a node")

    monkeypatch.setattr(opreg.interop.onnx.Session, "run", refuse)
    session = ort.InferenceSession(LAYER)
    for _ in range(2):
        assert_same(session.run(["y"], {"x": X}), [X @ W + 1])
    (line,) = caplog.messages
    assert "a call goes to ONNX Runtime, since opreg failed on it: a rare form" in line


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": [CPU]},
        {"providers": [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]},
        {"providers": [CPU], "provider_options": [{}]},
        {"providers": onnxruntime.get_available_providers()[-2:]},
        {"providers": ["CANNExecutionProvider", CPU]},
        {"providers": [CPU], "provider_options": [{}, {}], "enable_fallback": False},
        {"providers": [3], "enable_fallback": False},
        {"sess_options": "none"},
        {"disabled_optimizers": ["ConstantFolding"], "unknown": 1},
    ],
    ids=str,
)
def test_providers_end_alike(arguments, caplog):
    def open_with(kind):
        with warnings.catch_warnings(record=True, action="always") as warned:
            session = kind(LAYER, **arguments)
        found = session.get_providers(), session.get_provider_options(), len(warned)
        session.set_providers([CPU])
        return found, session.get_providers()

    assert_alike(open_with)
    assert not caplog.records


def test_a_provider_that_takes_nodes_gets_the_whole_model(monkeypatch, caplog):
    monkeypatch.setattr(Real, "get_providers", lambda _: ["CUDAExecutionProvider", CPU])
    with pytest.warns(UserWarning, match="not in available"):
        session = ort.InferenceSession(LAYER, providers=["CANNExecutionProvider", CPU])
    assert not is_on_opreg(session)
    assert "CUDAExecutionProvider is asked for" in caplog.text
    session.set_providers([CPU])
    assert is_on_opreg(session)


@pytest.mark.parametrize(("asked", "used"), [(0, 5), (3, 3)])
def test_the_options_set_the_threads(asked, used):
    options = options_with(intra_op_num_threads=asked, inter_op_num_threads=2)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    with opreg.config(num_threads=5):
        session = ort.InferenceSession(LAYER, options)
    with opreg.trace() as calls:
        session.run(None, {"x": X})
    assert {call.problem.num_threads for call in calls} == {used}


@pytest.mark.parametrize(("by", "key"), [("name", "N"), ("denotation", "DATA_BATCH")])
def test_a_free_dimension_is_overridden(by, key):
    getattr(options := ort.SessionOptions(), f"add_free_dimension_override_by_{by}")(key, 3)
    assert_alike(lambda kind: described(kind(LAYER, options).get_inputs()))
    assert_alike(lambda kind: described(kind(LAYER, options).get_outputs()))
    assert issubclass(assert_alike(lambda k: k(LAYER, options).run(None, {"x": X[:1]})), Exception)
    assert is_on_opreg(ort.InferenceSession(LAYER, options))


@pytest.mark.parametrize("columns", [2, 600])
def test_an_added_initializer_replaces_the_models(columns):
    weight = np.arange(2 * columns, dtype=np.float32).reshape(2, -1)
    model = parsed("(float[N, 2] x) => (float[N, M] y) { y = MatMul (x, w) }", w=0 * weight)
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(weight)
    options.add_initializer("w", value)
    session = ort.InferenceSession(model.SerializeToString(), options)
    for each in session, Real(model.SerializeToString(), options):
        assert_same(each.run(None, {"x": X}), [X @ weight])
    assert is_on_opreg(session)


def test_external_initializers_are_handed_over(tmp_path, caplog):
    path = tmp_path / "model.onnx"
    onnx.save(_layer(), path, save_as_external_data=True, size_threshold=0)
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(doubled := 2 * W)
    options.add_external_initializers(["w"], [value])
    assert_same(ort.InferenceSession(path, options).run(["y"], {"x": X}), [X @ doubled + 1])
    assert "goes to ONNX Runtime" in caplog.text


def test_its_own_format_and_its_profile_are_handed_over(tmp_path, caplog):
    path = tmp_path / "model.ort"
    ort.InferenceSession(LAYER, options_with(optimized_model_filepath=str(path)))
    profiled = options_with(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    sessions = [ort.InferenceSession(*each) for each in ([path], [path.read_bytes()])]
    sessions.append(ort.InferenceSession(LAYER, profiled))
    for session in sessions:
        assert_same(session.run(["y"], {"x": X}), [X @ W + 1])
        assert session._model_meta.graph_name == session.get_modelmeta().graph_name
        assert not is_on_opreg(session)
    assert sessions[-1].end_profiling().startswith(str(tmp_path))
    reasons = ["write a model", "own format", "own format", "its profile"]
    assert all(why in line for why, line in zip(reasons, caplog.messages, strict=True))


def test_options_that_leave_no_mark_are_noted_and_handed_over(caplog):
    pytest.importorskip("onnxruntime", "1.23", reason="it takes no files in memory")
    options = ort.SessionOptions()
    with pytest.raises(Exception, match="no-such-library"):
        options.register_custom_ops_library("no-such-library")
    assert is_on_opreg(ort.InferenceSession(LAYER, options))
    options.add_external_initializers_from_files_in_memory(["unused"], [b"1234"], [4])
    assert not is_on_opreg(ort.InferenceSession(LAYER, options))
    assert "the options hold external data" in caplog.text


def test_terminate_refuses_a_run_until_it_is_cleared():
    options = ort.RunOptions()
    options.terminate = True
    assert issubclass(assert_alike(lambda k: k(LAYER).run(None, {"x": X}, options)), Exception)
    options.terminate = False
    assert isinstance(assert_alike(lambda k: k(LAYER).run(None, {"x": X}, options)), list)
    assert assert_alike(lambda kind: kind(LAYER).run(None, {"x": X}, "none")) is TypeError


def test_terminate_ends_an_endless_loop():
    model = parsed("""(float[2] x, bool go) => (float[2] y) {
        y = Loop ("", go, x) <body = body (int64 i, bool c, float[2] a) => (bool d, float[2] b) {
            d = Identity (c)
            b = Neg (a)
        }>
    }""")
    session, options = ort.InferenceSession(model.SerializeToString()), ort.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="terminate flag"):
        session.run(None, {"x": X[0], "go": np.array(True)}, options)


@pytest.mark.parametrize("feeds", [{"x": X}, {"x": X[0]}, {}], ids=["right", "wrong", "missing"])
def test_run_async_ends_alike(feeds):
    def later(kind):
        session, answers = kind(LAYER, options_with(intra_op_num_threads=2)), queue.Queue()
        session.run_async(["z"], feeds, lambda *answer: answers.put(answer), "mine")
        results, user_data, failure = answers.get(timeout=60)
        sessions.append(session)  # ONNX Runtime's must outlive its callback
        return [each.tolist() for each in results], user_data, failure

    sessions = []
    assert_alike(later)


@pytest.mark.parametrize(
    ("graph", "logged"),
    [
        ("(float[N, 2] x) => (float[N, 2] y) { y = Neg (x) }", 0),
        ("(float[N, 2] x) => (string[N, 2] y) { y = Cast <to = 8> (x) }", 1),
    ],
)
def test_run_with_ort_values_gives_the_same(graph, logged, caplog):
    def twice(kind):
        session = kind(parsed(graph).SerializeToString())
        feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
        first = session.run_with_ort_values(None, feeds)[0].numpy()  # it outlives its OrtValue
        feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X + 1)}
        return [first, session.run_with_ort_values(None, feeds)[0].numpy()]

    assert isinstance(assert_alike(twice), list)
    assert len(caplog.records) == logged


@pytest.mark.parametrize("make", [lambda s: s.io_binding(), lambda s: ort.IOBinding(s)])
def test_a_binding_reads_and_writes_the_callers_memory(make, caplog):
    def bound(kind):
        session, x, y = kind(LAYER), X.copy(), np.zeros_like(X)
        binding = make(session)
        assert isinstance(binding, ort.IOBinding)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        seen = [*binding.copy_outputs_to_cpu(), y.copy()]
        x *= 2
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        seen += [y.copy(), *(each.numpy().copy() for each in binding.get_outputs())]
        seen.append(binding.get_outputs_as_ortvaluevector()[0].numpy().copy())
        other = X + 1  # an older ONNX Runtime does not keep it alive
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(other))
        seen += [each.numpy().copy() for each in binding.get_outputs()]
        binding.clear_binding_inputs()
        binding.clear_binding_outputs()
        state = ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
        binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x))
        binding.bind_ortvalue_input("b", ort.OrtValue.ortvalue_from_numpy(W[0]))
        binding.bind_ortvalue_output("y", state)
        session.run_with_iobinding(binding)
        return [*seen, state.numpy().copy()]

    assert isinstance(assert_alike(bound), list)
    assert not caplog.records


MISUSES = {
    "no input": lambda b: b.clear_binding_inputs(),
    "no output": lambda b: b.clear_binding_outputs(),
    "an unknown input": lambda b: b.bind_cpu_input("no", X),
    "an unknown output": lambda b: b.bind_output("no"),
    "a list": lambda b: b.bind_cpu_input("x", [[1, 2]]),
    "another dtype": lambda b: b.bind_cpu_input("x", np.zeros((1, 2))),
    "another device": lambda b: b.bind_input("x", "cuda", 0, np.float32, X.shape, X.ctypes.data),
    "no shape": lambda b: b.bind_output("y", buffer_ptr=W.ctypes.data),
    "a null pointer": lambda b: b.bind_output("y", "cpu", 0, np.float32, X.shape, 0),
    "a short buffer": lambda b: b.bind_output("y", "cpu", 0, np.float32, W.shape, W.ctypes.data),
}


@pytest.mark.parametrize("misuse", MISUSES.values(), ids=MISUSES)
def test_a_misused_binding_gets_the_same_exception(misuse):
    def misused(kind):
        binding = (session := kind(LAYER)).io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        misuse(binding)
        session.run_with_iobinding(binding)

    assert issubclass(assert_alike(misused), Exception)


def test_enable_reaches_every_name_and_disable_undoes_it(monkeypatch):
    earlier = Real(LAYER)
    ort.enable()
    ort.enable()
    monkeypatch.setitem(sys.modules, "a_package", package := types.ModuleType("a_package"))
    exec("from onnxruntime import InferenceSession", vars(package))
    assert onnxruntime.InferenceSession is ort.InferenceSession
    sessions = [kind(LAYER) for kind in (Real, package.InferenceSession)]
    assert not is_on_opreg(earlier)
    for session in earlier, *sessions:
        assert isinstance(session, Real)
        assert isinstance(session, onnxruntime.InferenceSession)
    ort.disable()
    ort.disable()
    assert onnxruntime.InferenceSession is package.InferenceSession is Real
    assert not isinstance(Real(LAYER), ort.InferenceSession)
    assert all(map(is_on_opreg, sessions))


class Reloading(Real):
    """As packages write it, to get round ONNX Runtime's refusal to be pickled."""

    def __init__(self, model):
        super().__init__(model)
        self.model, self.runs = model, 0

    def run(self, *arguments):
        self.runs += 1
        return super().run(*arguments)

    def __getstate__(self):
        return self.model

    def __setstate__(self, model):
        self.__init__(model)


def test_subclasses_from_before_and_after_run_on_opreg():
    ort.enable()

    class Later(onnxruntime.InferenceSession, abc.ABC):
        pass

    session = pickle.loads(pickle.dumps(Reloading(LAYER)))
    assert isinstance(session, Reloading)
    assert is_on_opreg(session)
    assert session.runs == 1
    assert is_on_opreg(Later(LAYER))
    assert not isinstance(session, Later)
    ort.disable()
    assert not is_on_opreg(Reloading(LAYER))


def test_it_is_copied_and_pickled_alike():
    assert assert_alike(lambda kind: pickle.dumps(kind(LAYER))) is TypeError
    assert isinstance(assert_alike(lambda k: copy.copy(k(LAYER)).run(None, {"x": X})), list)


def test_nodes_that_opreg_lacks_still_reach_the_real_one(caplog):
    model = parsed("(float[2, 2] x) => (float y) { s = Neg (x) y = Det (s) }").SerializeToString()
    wanted = Real(model).run(None, {"x": W})
    ort.enable()
    assert_same(onnxruntime.InferenceSession(model).run(None, {"x": W}), wanted)
    assert not caplog.records


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_the_session():
    session, context = ort.InferenceSession(LAYER), multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def serve():
        done = queue.Queue()
        session.run_async(["y"], {"x": X.tolist()}, lambda results, *_: done.put(results), None)
        answers.put(done.get(timeout=60))

    serve()
    (child := context.Process(target=serve)).start()
    child.join()
    assert child.exitcode == 0
    assert_same([answers.get(), answers.get()], [[X @ W + 1]] * 2)


def test_a_plain_session_imports_no_runtime(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(LAYER)
    script = """
        import sys, numpy as np
        import opreg.interop.onnxruntime as ort
        session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
        session.run([session.get_outputs()[0].name], {"x": np.ones((1, 2), np.float32)})
        assert "onnxruntime" not in sys.modules
        assert ort.get_device() and isinstance(session, sys.modules["onnxruntime"].InferenceSession)
    """
    assert_quiet_success(run(script, path, OPREG_BACKEND="numpy"))
