"""Dispatch by device, on array-api-strict's pretended ones and on one that a plugin adds."""

import json
import pickle
from contextlib import contextmanager
from types import SimpleNamespace

import array_api_strict as xp
import numpy as np
import pytest
from processes import assert_quiet_success, run

import opreg
import opreg.testing
from opreg import Kernel, nd, when
from opreg.testing import reference

ONE, TWO = xp.Device("device1"), xp.Device("device2")
X, W = np.float32([[[1, 2, 3, 4]]]), np.float32([[[1, 10]]])
SHAPE = (3, 4)


def on(device, array):
    return xp.asarray(np.array(array), device=device)


def read(array):
    return np.from_dlpack(array).tolist()


def softmax(problem):
    def compute(data):
        powers = xp.exp(data - xp.max(data, axis=problem.params.axis, keepdims=True))
        return powers / xp.sum(powers, axis=problem.params.axis, keepdims=True)

    return compute


def mine(create_op=softmax, *needs, name="mine.softmax", priority=100, **options):
    needs = [when.log(False), *(needs or [when.device("device1")])]
    return Kernel(name, "Softmax", create_op, requires=needs, priority=priority, **options)


def test_each_device_has_its_own_choice_and_gets_the_callers_array(plug):
    seen = []

    def spying(problem):
        return lambda data: seen.append((problem.device, data)) or softmax(problem)(data)

    plug(mine(spying), Kernel("host.softmax", "Softmax", lambda _: np.zeros_like, priority=200))
    given = [on(ONE, X), on(TWO, X), X, on(None, X), on(ONE, X)]
    with opreg.trace() as calls:
        results = [nd.Softmax(each) for each in given]
    assert [call.kernel.split(".")[0] for call in calls] == [
        "mine",
        "array_api",
        "host",
        "host",
        "mine",
    ]
    assert [each.device for each in results] == [ONE, TWO, "cpu", "cpu", ONE]
    assert [(kind, id(data)) for kind, data in seen] == [("device1", id(given[n])) for n in (0, 4)]


def test_a_kernel_that_names_no_device_is_refused_one_even_when_forced():
    with pytest.raises(opreg.NoKernelError, match=r"numpy.softmax needs NumPy arrays"):
        nd.Softmax(on(ONE, X), backend="numpy")


def test_the_cpus_arrays_stay_in_their_library_only_for_a_forced_backend_that_names_it(plug):
    plug(mine(softmax, when.library("array_api_strict")))
    for _ in range(2):
        assert type(nd.Softmax(data := on(None, X))) is np.ndarray
        assert type(nd.Softmax(data, backend="mine")) is type(data)
        assert type(nd.Convolution(data, W, backend="array_api")) is np.ndarray
    bound = opreg.bind("Convolution", weight=on(None, W), backend="array_api")
    assert [type(bound(each)) for each in (data, X, data)] == [type(data), np.ndarray, type(data)]


@pytest.mark.parametrize(
    ("other", "name"), [(on(TWO, W), "device2"), (W, "cpu"), ([[[1.0]]], "cpu")]
)
@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: nd.Convolution(x, weight=w),
        lambda x, w: opreg.bind("Convolution", weight=w)(x),
        lambda x, w: opreg.backward("Convolution", w, x, x),
        lambda x, w: opreg.explain("Convolution", x, w),
        lambda x, w: opreg.compare("Convolution", x, w),
        lambda x, w: nd.Softmax(x, out=w),
    ],
)
def test_inputs_on_two_devices_are_refused_and_both_are_named(call, other, name):
    with pytest.raises(opreg.DTypeError, match=rf"is on \S*device1, but .* is on \S*{name};"):
        call(on(ONE, X), other)


def test_a_bound_operator_copies_its_weight_takes_any_size_and_pickles():
    weight = on(ONE, W)
    bound = opreg.bind("Convolution", weight=weight)
    weight[...] = 0
    for each in (bound, bound, pickle.loads(pickle.dumps(bound))):
        assert read(each(on(ONE, X))) == [[[21, 32, 43]]]
        assert read(each(on(ONE, X[..., :2]), bias=on(ONE, W[0, 0, :1]))) == [[[22]]]


def test_out_may_overlap_an_input_and_accumulate():
    x = on(ONE, X)
    assert nd.Convolution(x, on(ONE, W), pad=[(0, 1)], out=x) is x
    assert read(nd.Activation(x, act_type="relu6", out=x, accumulate=True)) == [[[27, 38, 49, 8]]]
    with pytest.raises(opreg.ShapeError, match="out has shape"):
        nd.Convolution(x, on(ONE, W), out=x)


def test_a_result_is_never_an_input_and_an_op_may_write_it(plug):
    class Writing(opreg.Op):
        def compute(self, out, data):
            out[...] = data

    plug(mine(lambda _: lambda data: data[...]), mine(lambda _: Writing(), name="op.softmax"))
    for backend in ("mine", "op"):
        result = nd.Softmax(data := on(ONE, X), backend=backend)
        data[...] = 0
        assert (read(result), result.device) == (X.tolist(), ONE)


def test_an_op_never_gets_a_strided_input_or_out(plug):
    class Flat(opreg.Op):
        def compute(self, out, data):
            xp.reshape(out, (-1,), copy=False)[...] = xp.reshape(data, (-1,), copy=False)

    plug(mine(lambda _: Flat()))
    data, out = on(ONE, X.reshape(2, 2)).T, on(ONE, np.zeros((2, 2), np.float32)).T
    assert read(nd.Softmax(data, out=out)) == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (np.from_dlpack, "an array on numpy:cpu, not an array on array_api_strict:device1"),
        (lambda x: x.to_device(TWO), "an array on array_api_strict:device2, not"),
        (lambda x: x[0, ...], r"shape \(1, 4\), not"),
        (lambda x: xp.astype(x, xp.float64), "dtype .*float64, not float32"),
        (lambda x: None, "None, not an array"),
    ],
)
def test_a_wrong_kind_of_result_names_the_kernel(wrong, message, plug):
    plug(mine(lambda _: wrong))
    with pytest.raises(opreg.PluginError, match=f"mine.softmax returned {message}"):
        nd.Softmax(on(ONE, X))


def test_explain_takes_a_device_beside_shapes(plug):
    plug(mine(), mine(softmax, when.device("cuda", "npu"), name="gpu.softmax"))
    chosen = {
        "cpu": "numba",
        ONE: "mine",
        "device2": "array_api",
        "cupy:cuda:1": "gpu",
        "npu": "gpu",
    }
    for device, backend in chosen.items():
        assert opreg.explain("Softmax", SHAPE, device=device).chosen.startswith(backend)
    found = opreg.explain("Softmax", on(ONE, X), device="device1")
    assert found.problem == opreg.infer("Softmax", on(ONE, X))
    assert "needs device cuda or npu, got device1" in str(found)
    assert opreg.explain("Softmax", on(None, X), device="array_api_strict:cpu").chosen == (
        "array_api.softmax"
    )
    with pytest.raises(opreg.ParamError, match="did you mean 'cuda'"):
        opreg.explain("Softmax", SHAPE, device="cude")
    with pytest.raises(opreg.ParamError, match="the arrays are on numpy:cpu, but device is cuda"):
        opreg.explain("Softmax", X, device="cuda")
    with pytest.raises(opreg.ParamError, match=r"this machine has no device .*device1:3"):
        opreg.compare("Softmax", SHAPE, device="device1:3")


def test_asking_about_a_device_imports_no_library():
    script = """import opreg, sys
assert opreg.explain("Softmax", (3, 4), device="cuda").problem.device == "cuda"
assert not {"torch", "cupy", "jax", "array_api_compat"} & set(sys.modules)"""
    assert_quiet_success(run(script))


def test_a_condition_takes_a_kind_and_no_number(plug):
    with pytest.raises(opreg.PluginError, match="takes a kind such as 'cuda'"):
        plug(mine(softmax, when.device("cuda:0")))


def test_an_operator_keeps_its_own_parameter_called_device(plug):
    declared = [opreg.Input("data", "Any.")], [opreg.Param("device", str, "Its own.")]
    operator = opreg.Operator("Send", "Send.", *declared, lambda inputs, _: inputs["data"])
    plug(operator, Kernel("a.b", "Send", lambda _: np.copy, requires=when.device("lp:0")))
    assert opreg.explain("Send", SHAPE, device="lp:0").chosen == "a.b"
    assert opreg.explain("Send", on(ONE, X), device="lp:0").chosen is None


def test_a_tuning_holds_for_its_device_alone_and_keeps_the_files_format(plug, store, monkeypatch):
    monkeypatch.setattr("opreg._tuning.trials.ROUNDS_SECONDS", 0)
    anywhere = when.device("device1", "device2")
    plug(mine(lambda _: xp.exp, anywhere, name="wrong.softmax"))
    rows = opreg.compare("Softmax", on(ONE, X))
    assert {row.kernel: row.ok for row in rows} == {
        "array_api.softmax": True,
        "wrong.softmax": False,
    }
    assert opreg.tune("Softmax", SHAPE, device="device1").chosen == "array_api.softmax"
    found = [
        opreg.explain("Softmax", SHAPE, device=each).tuned for each in (ONE, TWO, "cpu", "cuda")
    ]
    assert found == [True, False, False, False]
    assert read(nd.Softmax(xp.zeros(SHAPE, dtype=xp.float32, device=ONE)))[0] == [0.25] * 4
    assert json.loads(store.read_text())["version"] == 1


def test_the_kit_finds_a_fault_on_the_kernels_device_and_can_repeat_it(plug):
    def overwriting(problem):
        return lambda data: softmax(problem)(data.__iadd__(1))

    plug(mine(), mine(overwriting, ~when.device("cpu"), name="bad.softmax"))
    opreg.testing.check("mine", cases=1)
    with pytest.raises(AssertionError, match=r"(?s)device1.*wrote to its input data") as error:
        opreg.testing.check("bad", cases=1)
    snippet = str(error.value).partition("to reproduce:")[2]
    with pytest.raises(AssertionError, match="wrote to its input data"):
        exec("if True:" + snippet)


def test_the_kit_does_not_pass_a_kernel_that_it_could_not_run(plug):
    plug(mine(softmax, when.device("npu")))
    with pytest.raises(opreg.NoKernelError, match="this machine has no device npu"):
        opreg.testing.check("mine")


class Queued:
    """An array of a library that is not NumPy's, and that works in the background."""

    def __init__(self, values, device):
        self.values, self.device = values, device
        self.shape, self.dtype = values.shape, values.dtype


class Npu(opreg.Device):
    library, kinds, log = __name__, ("npu",), []

    @classmethod
    def namespace(cls):
        return np

    @classmethod
    def handles(cls, kind):
        return ["npu:0", "npu:1"]

    def dtypes(self):
        return {"float32": np.dtype("float32")}

    def from_numpy(self, array):
        return Queued(array.copy(), self.handle)

    def to_numpy(self, array):
        return array.values

    def copy(self, array):
        return self.from_numpy(array.values)

    def put(self, array, index, values, add=False):
        array.values[index] = values.values
        return array

    def wait(self, *arrays):
        self.log.append("wait")

    @contextmanager
    def scope(self, is_transform):
        self.log.append(self.handle)
        yield
        self.log.append("leave")


@pytest.fixture
def npu(monkeypatch):
    def launch(data):
        Npu.log.append("launch")
        return Queued(reference.softmax(data.values).astype(data.dtype), data.device)

    monkeypatch.setattr("opreg._tuning.trials.MAX_ROUNDS", 1)
    handlers = [opreg.ArrayHandler(f"{__name__}.Queued", device=Npu)]
    plugin = SimpleNamespace(
        opreg_array_handlers=opreg.hookimpl(lambda: handlers),
        opreg_kernels=opreg.hookimpl(lambda: [mine(lambda _: launch, when.device("npu"))]),
    )
    opreg.register(plugin)
    yield Npu.log
    opreg.unregister(plugin)


def test_a_plugin_adds_a_device_on_which_a_call_never_waits(npu):
    for name in ("npu:0", "npu:1", "npu:0"):
        nd.Softmax(data := Queued(X, name))
        npu.clear()
        assert nd.Softmax(data).device == name
        assert npu == [name, "launch", "leave"]


def test_the_clock_is_read_only_on_an_idle_device(npu, monkeypatch):
    for module in ("opreg._execute.trace", "opreg._tuning.trials"):
        monkeypatch.setattr(f"{module}.perf_counter", lambda: npu.append("clock") or 0.0)
    npu.clear()
    with opreg.trace() as calls:
        nd.Softmax(Queued(X, "npu:1"))
    assert calls[0].problem.location.number == 1
    assert opreg.compare("Softmax", SHAPE, device="npu", backend="mine")[0].ok
    events = " ".join(each for each in npu if each in ("launch", "wait", "clock"))
    assert events.count("wait clock launch wait clock") == events.count("launch") > 2


def test_a_plugins_device_takes_the_place_of_a_built_in_one():
    class Renamed(opreg.Device):
        library = "array_api_strict"

        def name(self):
            return "renamed"

    handlers = [opreg.ArrayHandler("array_api_strict._array_object.Array", device=Renamed)]
    opreg.register(plugin := SimpleNamespace(opreg_array_handlers=opreg.hookimpl(lambda: handlers)))
    try:
        assert opreg.infer("Softmax", on(ONE, X)).device == "renamed"
    finally:
        opreg.unregister(plugin)


_OTHER_LIBRARIES = {
    "plain": "",
    "with no views": """new = Array._new
Array._new = staticmethod(lambda x, device: new(np.array(x), device=device))""",
    "on a real device": """Array.__dlpack_device__ = lambda x: (1 + ("1" in str(x.device)), 0)
Array.__dlpack__ = lambda x, dl_device=None, **_: dl_device and x._array.__dlpack__()""",
}


@pytest.mark.parametrize("library", _OTHER_LIBRARIES)
def test_a_library_of_the_standard_needs_no_plugin(library):
    if "real" in library:
        pytest.importorskip("numpy", "2.1", reason="DLPack cannot yet copy to the host")
    script = f"""import array_api_strict as xp, numpy as np, opreg.extend
opreg.extend.registry().handlers.clear()  # as if opreg did not know the library
Array = type(xp.ones(1))
{_OTHER_LIBRARIES[library]}
x = xp.ones((1, 1, 4), device=xp.Device("device1"))
y = opreg.nd.Convolution(x, x, pad=1)
assert y.device == x.device and y._array.tolist() == [[[3, 4, 3]]]
kind = "{"cuda" if "real" in library else "device1"}"
assert [opreg.infer("Softmax", each).device for each in (x, xp.ones(1))] == [kind, "cpu"]
assert opreg.compare("Deconvolution", x, x, stride=2)[0].ok"""
    assert_quiet_success(run(script))


def test_a_resizable_kernel_is_planned_once_for_a_devices_sizes(plug):
    made = []
    plug(mine(lambda problem: made.append(problem.device) or xp.exp, resizable=True))
    for length in range(2, 20):
        assert nd.Softmax(xp.ones((3, length), device=ONE)).shape == (3, length)
    assert made == ["device1"]
