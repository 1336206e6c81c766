"""`opreg explain` and `opreg tune` on ONNX models."""

import json
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx.helper import make_node
from onnx_models import declared, floats, model_of, nested_model
from onnx_sessions import build

import opreg
from opreg._tuning.trials import start_all
from opreg.interop.onnx import Session

CONSTANTS = {"w": floats(2, 2, 3), "b": floats(2)}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """Save m.onnx, which has two equal layers and a transposed one."""
    monkeypatch.chdir(tmp_path)
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["h"], name="[bold]a\x1b[2J", pads=[1, 1]),
        make_node("Conv", ["h", "w", "b"], ["i"], auto_pad="SAME_UPPER"),
        make_node("ConvTranspose", ["i", "w", ""], ["y"], strides=[2], output_shape=[16]),
    ]
    model = model_of(nodes, [declared("x", ("batch", 2, -1))], CONSTANTS)
    onnx.save(model, "m.onnx")
    return model


def rows(cli, line):
    status, output, complaints = cli(f"{line} --json")
    assert status == 0, complaints
    return json.loads(output)["steps"]


def refusal(cli, line):
    status, output, complaints = cli(line)
    assert (status, output, complaints.count("\n")) == (1, "", 1)
    return complaints


@pytest.mark.parametrize("shape", ["x=1x2x8", "1x2x8"])
def test_explain_gives_a_row_for_each_step(cli, shape):
    status, output, complaints = cli(f"explain m.onnx --shape {shape} --backend numpy")
    heading, _, *lines = output.splitlines()
    assert (status, complaints) == (0, "")
    assert heading == "m.onnx: steps: 3, distinct problems: 2"
    assert [line.split()[0] for line in lines] == [r"[bold]a\x1b[2J", "i", "y"]
    assert all("float32" in line and "numpy." in line for line in lines)


@pytest.fixture
def numpy_wins(monkeypatch):
    """Measure NumPy's kernels alone, so that nothing compiles and the default choice loses."""

    def start_numpy_alone(trials, operands):
        trials[:] = [trial for trial in trials if trial.fit.kernel.backend == "numpy"]
        start_all(trials, operands)

    monkeypatch.setattr("opreg._tuning.comparison.start_all", start_numpy_alone)


@pytest.fixture
def network():
    """Save net.onnx, whose layers a Session fuses and turns, and return its feeds."""
    feeds = {"x": floats(1, 8, 6, 6)}
    lines = """a = Conv<pads=[1,1,1,1]>(x, w); b = Relu(a); c = Conv<pads=[1,1,1,1]>(b, w);
        d = Add(c, b); e = MaxPool<kernel_shape=[2,2]>(d); f = CumSum(e, one); g = Flatten(f);
        h = MatMul(g, m); y = Softmax(h)"""
    weights = {"w": floats(8, 8, 3, 3), "m": floats(200, 4), "one": 1}
    onnx.save(build(lines, feeds, **weights), "net.onnx")
    return feeds


def test_explain_describes_the_calls_of_a_session(cli, network):
    steps = rows(cli, "explain net.onnx --shape 1x8x6x6 --backend numpy")
    with opreg.config(backend="numpy"), opreg.trace() as calls:
        Session("net.onnx").run(None, network)
    assert [
        (step["operator"], step["chosen"], step["output"]["shape"])
        for step in steps
        if step["chosen"]
    ] == [(call.operator, call.kernel, [*call.problem.output.shape]) for call in calls]
    assert ["Conv", "Add"] in [[node["op_type"] for node in step["nodes"]] for step in steps]
    assert [step["op_type"] for step in steps if step["outside"]] == ["CumSum"]


@pytest.mark.usefixtures("store", "numpy_wins")
def test_a_session_follows_the_tuning_of_every_step(cli, network):
    tuned = [row["chosen"] for row in rows(cli, "tune net.onnx --shape 1x8x6x6") if row["chosen"]]
    session = Session("net.onnx")
    with opreg.trace() as calls:
        session.run(None, network)
    assert [call.kernel for call in calls] == tuned
    assert all("tuned" in step.note for step in session.explain(network) if step.problem)
    assert len(opreg.tunings.show()) == len({call.problem for call in calls})


def test_a_model_needs_no_convolution(cli):
    onnx.save(build("y = MatMul(x, m)", {"x": floats(1, 3)}, m=floats(3, 2)), "m.onnx")
    assert "--shape x=SHAPE" in refusal(cli, "explain m.onnx")
    assert "FullyConnected" in cli("explain m.onnx --shape 5x3")[1]


def result_shapes(cli, options):
    steps = rows(cli, f"explain {options}")
    return [each["output"]["shape"] for each in steps if each["op_type"] == "Conv"]


def parsed(body, inputs="float[N,2,8] x"):
    """Save a model from its text, with the weight w."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 19]> graph ({inputs}) => (float[] y) {{ {body} }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(CONSTANTS["w"], "w"))
    onnx.save(model, "m.onnx")
    return model


def test_a_file_of_inputs_decides_the_branch(cli):
    onnx.save(nested_model(), "epoch=3.onnx")
    np.save("no.npy", False)
    for options, branch in (("", "then_branch"), ("flag=no.npy", "else_branch")):
        steps = rows(cli, f"explain epoch=3.onnx {options}")
        assert [step["node"] for step in steps][1:] == [branch]


def test_a_named_axis_is_given_once(cli):
    parsed("h = Conv(x, w) y = Add(h, z)", "float[N,2,8] x, float[N,2,6] z")
    assert result_shapes(cli, "m.onnx --shape x=5x2x8") == [[5, 2, 6]]
    assert "--shape NAME=SHAPE" in refusal(cli, "explain m.onnx --shape 5x2x8")


def test_an_input_of_unknown_rank_needs_a_shape(cli):
    parsed("y = Conv(x, w)", "float[] x")
    assert "'x': its shape is unknown" in refusal(cli, "explain m.onnx")


def test_a_size_that_depends_on_the_data_is_found(cli):
    parsed("h = Compress<axis=2>(x, kept) y = Conv(h, w)", "float[1,2,8] x, bool[8] kept")
    np.save("kept.npy", np.arange(8) < 5)
    assert result_shapes(cli, "m.onnx") == [[1, 2, 6]]
    assert result_shapes(cli, "m.onnx kept=kept.npy") == [[1, 2, 3]]


BRANCH = "g () => (float[] t) { h = Hardmax(x) t = Conv(h, w) }"


@pytest.mark.parametrize(
    ("body", "last"),
    [
        ("h = Relu(x) y = Conv(h, w)", "Conv"),
        ("h = Conv(x, w) i = Hardmax(h) y = Conv(i, w)", "unknown"),
        ("h = Hardmax(x) y = Conv(h, w)", "unknown"),
        (f"y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(yes)", "unknown"),
    ],
)
def test_an_absurd_size_takes_no_memory(cli, body, last):
    parsed(body, "float[N,2,8] x, bool yes")
    rows(cli, "explain m.onnx --shape x=1x2x8 --backend numpy")
    tracemalloc.start()
    try:
        step = rows(cli, f"explain m.onnx --shape x={2**26}x2x8 --backend numpy")[-1]
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    assert (step["outside"] or step["op_type"]).startswith(last)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain absent.onnx", "No such file"),
        ("explain m.onnx", "--shape x=SHAPE"),
        ("tune m.onnx", "--shape x=SHAPE"),
        ("explain m.onnx --shape xx=1x2x8", "did you mean 'x'"),
        ("explain m.onnx --shape 1x3x8", "'x': needs shape"),
        ("explain m.onnx --shape 1x2x8 --shape x=1x2x8", "twice"),
        (f"explain m.onnx --shape 1x2x{2**63}", "no array has the shape"),
        ("explain m.onnx --shape x=big", "takes a shape"),
        ("explain m.onnx --shape 1x2x8 absent.npy", "No such file"),
        (f"tune m.onnx --shape 1x2x{2**50}", "this machine has"),
        ("explain m.onnx --dtype float64", "its own dtypes"),
    ],
)
def test_a_bad_request_gets_one_line(cli, line, message):
    assert message in refusal(cli, line)


def test_a_file_that_is_no_model_gets_one_line(cli, model):
    whole = model.SerializeToString()
    for content in (b"", b"a,b\n1,2\n", *(whole[:size] for size in range(1, len(whole) - 15, 29))):
        Path("m.onnx").write_bytes(content)
        assert ("truncated" if content else "empty") in refusal(cli, "explain m.onnx")


@pytest.mark.parametrize("fault", ["opset 999", "Unheard node", "strides takes", "external data"])
def test_an_unsupported_model_gets_one_line(cli, model, fault):
    if fault == "opset 999":
        model.opset_import[0].version = 999
    elif fault == "Unheard node":
        model.graph.node[1].op_type = "Unheard"
    elif fault == "strides takes":
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("strides", [0]))
    is_split = fault == "external data"
    onnx.save(model, "m.onnx", save_as_external_data=is_split, location="data", size_threshold=0)
    if is_split:
        assert rows(cli, "explain m.onnx --shape 1x2x8")
        Path("data").unlink()
    assert fault in refusal(cli, "explain m.onnx --shape 1x2x8")


def test_a_name_that_is_no_text_gets_one_line(cli):
    model = parsed("damaged = ConvTranspose<output_shape=[9]>(x, w) y = Relu(damaged)")
    Path("m.onnx").write_bytes(model.SerializeToString().replace(b"damaged", b"\xffamaged"))
    assert "not UTF-8" in refusal(cli, "explain m.onnx --shape 1x2x8")


def test_without_onnx_it_says_what_to_install(cli, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("opreg.interop.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "opreg[onnx]" in refusal(cli, "explain m.onnx")
