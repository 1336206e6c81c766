"""`opreg explain` and `opreg tune` on ONNX models."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx.helper import make_node
from onnx_models import declared, evaluator_of, floats, model_of, nested_model, one_node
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
    return json.loads(output)["convolutions"]


def refusal(cli, line):
    status, output, complaints = cli(line)
    assert (status, output, complaints.count("\n")) == (1, "", 1)
    return complaints


@pytest.mark.parametrize("shape", ["x=1x2x8", "1x2x8"])
def test_explain_gives_a_row_for_each_convolution(cli, shape):
    status, output, complaints = cli(f"explain m.onnx --shape {shape} --backend numpy")
    heading, _, *lines = output.splitlines()
    assert (status, complaints) == (0, "")
    assert heading == "m.onnx: convolutions: 3, distinct problems: 2"
    assert [line.split()[0] for line in lines] == [r"[bold]a\x1b[2J", "i", "y"]
    assert all("1x2x8 float32" in line and "numpy." in line for line in lines)


@pytest.fixture
def numpy_wins(monkeypatch):
    """Measure NumPy's kernels alone, so that nothing compiles and the default choice loses."""

    def start_numpy_alone(trials, operands):
        trials[:] = [trial for trial in trials if trial.verdict.kernel.backend == "numpy"]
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
    status, output, _ = cli("explain net.onnx --shape 1x8x6x6 --backend numpy --json")
    found = json.loads(output)
    with opreg.config(backend="numpy"), opreg.trace() as calls:
        Session("net.onnx").run(None, network)
    steps = [*(row | row["step"] for row in found["convolutions"]), *found["other_steps"]]
    assert status == 0
    assert sorted(
        (step["operator"], step["chosen"], step["output"]["shape"])
        for step in steps
        if step["chosen"]
    ) == sorted((call.operator, call.kernel, [*call.problem.output.shape]) for call in calls)
    assert [node["op_type"] for node in steps[1]["nodes"]] == ["Conv", "Add"]
    assert found["convolutions"][0]["output"]["shape"] == [1, 8, 6, 6]
    assert [step["op_type"] for step in found["other_steps"] if step["outside"]] == ["CumSum"]


@pytest.mark.usefixtures("store", "numpy_wins")
def test_a_tuning_takes_effect_in_a_session(cli, network):
    assert cli("tune net.onnx --shape 1x8x6x6")[0] == 0
    steps = Session("net.onnx").explain(**network)
    tuned = [step.problem.operator for step in steps if "tuned" in step.note]
    assert tuned == ["Convolution", "Convolution", "Pooling", "FullyConnected"]


@pytest.mark.usefixtures("store", "numpy_wins")
def test_ops_tunes_the_evaluator_where_a_session_differs(cli, network):
    tuned = [row["chosen"] for row in rows(cli, "tune net.onnx --shape 1x8x6x6 --ops")]
    with opreg.trace() as calls:
        evaluator_of(onnx.load("net.onnx")).run(None, network)
    assert [call.kernel for call in calls] == tuned
    assert all(kernel.startswith("numpy.") for kernel in tuned)


def test_a_model_needs_no_convolution(cli):
    onnx.save(build("y = MatMul(x, m)", {"x": floats(1, 3)}, m=floats(3, 2)), "m.onnx")
    assert "--shape x=SHAPE" in refusal(cli, "explain m.onnx")
    assert "FullyConnected" in cli("explain m.onnx --shape 5x3")[1]


@pytest.mark.usefixtures("store", "numpy_wins")
@pytest.mark.parametrize("is_integer", [False, True])
def test_a_tuning_takes_effect_in_the_evaluator(cli, model, is_integer):
    feeds = {"x": floats(1, 2, 8)}
    if is_integer:
        model, feeds = one_node("ConvInteger", [np.ones((1, 2, n), np.uint8) for n in (8, 3)])
        onnx.save(model, "m.onnx")

    options = "m.onnx --shape x=1x2x8" + " --ops" * is_integer  # a Session turns its layout
    before = [row["chosen"] for row in rows(cli, f"explain {options}")]
    tuned = [row["chosen"] for row in rows(cli, f"tune {options}")]
    with opreg.trace() as calls:
        evaluator_of(model).run(None, feeds)
    assert [call.kernel for call in calls] == tuned != before
    assert len(opreg.tunings.show()) == (1 if is_integer else 2)


def test_subgraphs_and_functions_are_gone_through(cli):
    onnx.save(nested_model(), "epoch=3.onnx")
    found = rows(cli, "explain epoch=3.onnx")
    assert all(row["step"] for row in found)
    shapes = [row["output"]["shape"] for row in found]
    assert shapes == [[1, 2, 3], [1, 2, 2], [1, 2, 2]]


def test_sizes_that_the_graph_computes_are_found(cli):
    nodes = [
        make_node("Shape", ["x"], ["sizes"]),
        make_node("Max", ["sizes", "least"], ["wanted"]),
        make_node("Expand", ["x", "wanted"], ["h"]),
        make_node("Conv", ["h", "w"], ["y"]),
    ]
    constants = CONSTANTS | {"least": np.int64([5, 1, 1])}
    onnx.save(model_of(nodes, [declared("x", (1, 2, 8))], constants), "m.onnx")
    assert rows(cli, "explain m.onnx")[0]["output"]["shape"] == [5, 2, 6]


def test_a_size_that_cannot_be_found_can_be_given(cli):
    nodes = [
        make_node("Conv", ["x", "w"], ["h"]),
        make_node("Compress", ["h", "kept"], ["some"], axis=2),
        make_node("Conv", ["some", "w"], ["y"]),
    ]
    inputs = [declared("x", (1, 2, 8)), declared("kept", (6,), bool)]
    onnx.save(model_of(nodes, inputs, CONSTANTS), "m.onnx")
    status, output, complaints = cli("explain m.onnx")
    assert status == 0
    assert "unknown size: some\n" in output
    assert "--shape some=SHAPE" in complaints
    assert rows(cli, "explain m.onnx --shape some=1x2x4")[1]["output"]["shape"] == [1, 2, 2]


def parsed(body, inputs="float[N,2,8] x", functions=""):
    """Save a model from its text, with the weight w, and return it."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 19, "local" : 1]>
        graph ({inputs}) => (float[?,?,?] y) {{ {body} }} {functions}
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(CONSTANTS["w"], "w"))
    onnx.save(model, "m.onnx")
    return model


def result_shapes(cli, options):
    return [tuple(row["output"]["shape"]) for row in rows(cli, f"explain m.onnx {options}")]


def test_shapes_stored_for_another_batch_are_found_anew(cli):
    model = parsed("h = Conv(x, w) y = Conv(h, w)", "float[1,2,8] x")
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    onnx.save(model, "m.onnx")
    assert result_shapes(cli, "--shape 5x2x8") == [(5, 2, 6), (5, 2, 4)]


def test_once_a_stored_shape_proves_wrong_none_is_trusted(cli):
    model = parsed("h = Conv(x, w) i = local.Custom(h) y = Conv(i, w)")
    model.graph.value_info.extend(declared(name, (1, 2, 6)) for name in "hi")
    onnx.save(model, "m.onnx")
    for batch, unsized in ((1, None), (5, "i")):
        assert rows(cli, f"explain m.onnx --shape {batch}x2x8")[1]["unsized"] == unsized


@pytest.mark.parametrize("node", ["local.Custom(x)", "Compress<axis=2>(x, kept)"])
def test_a_stored_shape_serves_where_none_is_found_or_given(cli, node):
    model = parsed(f"h = {node} i = Conv(h, w) y = Conv(i, w)", "float[1,2,8] x, bool[8] kept")
    model.graph.value_info.append(declared("h", (1, 2, 7)))
    onnx.save(model, "m.onnx")
    assert result_shapes(cli, "") == [(1, 2, 5), (1, 2, 3)]
    assert result_shapes(cli, "--shape h=1x2x6") == [(1, 2, 4), (1, 2, 2)]


@pytest.mark.parametrize(
    "attributes",
    [
        'strides=[2], auto_pad="SAME_UPPER", output_padding=[1]',
        'strides=[4], auto_pad="SAME_LOWER"',
        "strides=[2], output_shape=[7]",
        "strides=[2], output_shape=[1, 2, 16]",
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_sizes_after_a_transposed_node_are_those_of_the_evaluator(cli, attributes, is_nested):
    body = f"""
        a = ConvTranspose<{attributes}>(x, w) b = Relu(a)
        c = ConvTranspose<{attributes}>(b, w) d = Conv(c, w)
    """
    if is_nested:
        branch = f"branch () => (float[?,?,?] d) {{ {body} }}"
        other = "other () => (float[?,?,?] e) { e = Identity(x) }"
        body = f"""yes = Constant<value = bool {{1}}>()
            y = If<then_branch = {branch}, else_branch = {other}>(yes)"""
    model = parsed(body if is_nested else f"{body} y = Relu(d)")
    with opreg.config(backend="numpy"), opreg.trace() as calls:
        evaluator_of(model).run(None, {"x": floats(1, 2, 8)})
    assert result_shapes(cli, "--shape 1x2x8") == [call.problem.output.shape for call in calls]


def test_the_result_of_a_custom_node_can_be_sized(cli):
    parsed("h = local.Custom(x) i = Conv(h, w) j = Relu(i) y = Conv(j, w)", "float[1,2,8] x")
    assert "--shape h=SHAPE" in cli("explain m.onnx")[2]
    assert "a Session cannot run" in cli("explain m.onnx --shape h=1x2x9")[2]
    assert result_shapes(cli, "--shape h=1x2x9") == [(1, 2, 7), (1, 2, 5)]


def test_a_tensor_that_a_loop_carries_can_be_sized(cli):
    step = """step (int64 i, bool go, float[?,?,?] s) => (bool again, float[?,?,?] t) {
        again = Identity(go) t = Conv<pads=[1, 1]>(s, w)
    }"""
    parsed(f"y = Loop<body = {step}>(n, on, x)", "float[1,2,8] x, int64 n, bool on")
    assert "--shape s=SHAPE" in cli("explain m.onnx")[2]
    assert result_shapes(cli, "--shape s=1x2x8") == [(1, 2, 8)]


def test_a_sparse_weight_has_its_size(cli):
    model = parsed("h = Conv(x, v) y = Conv(h, w)")
    parts = map(onnx.numpy_helper.from_array, (np.float32([1]), np.int64([0])), ("v", "at"))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2, 2]))
    onnx.save(model, "m.onnx")
    assert result_shapes(cli, "--shape 1x2x8") == [(1, 2, 7), (1, 2, 5)]


def test_a_function_has_its_default_attributes(cli):
    function = """
        <domain: "local", opset_import: ["" : 19]>
        Layer <s: ints = [2]> (a, b) => (c) { c = Conv<strides: ints = @s>(a, b) }
    """
    parsed("h = local.Layer(x, w) y = local.Layer<s = [1]>(h, w)", functions=function)
    assert result_shapes(cli, "--shape 1x2x8") == [(1, 2, 3), (1, 2, 1)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain absent.onnx", "No such file"),
        ("explain m.onnx", "--shape x=SHAPE"),
        ("tune m.onnx", "--shape x=SHAPE"),
        ("explain m.onnx --shape xx=1x2x8", "did you mean 'x'"),
        ("explain m.onnx --shape 1x3x8", "does not fit 'x'"),
        ("explain m.onnx --shape 1x2x8 --shape x=1x2x8", "twice"),
        (f"explain m.onnx --shape 1x2x{2**63}", "2**63 elements"),
        ("explain m.onnx --shape x=big", "takes a shape"),
        ("explain m.onnx --shape 1x2x8 pad=1", "expected one model"),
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
        assert len(rows(cli, "explain m.onnx --shape 1x2x8")) == 3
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
