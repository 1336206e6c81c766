"""`opreg run`: its inputs, its outputs and its profile."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import floats, nested_model
from onnx_sessions import build

from opreg._cli.output import working_on
from opreg.extend import progress

X, Z = floats(2, 3), floats(2, 3)[::-1]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(build("y = Sub(x, z); file = Neg(x)", {"x": X, "z": Z}, "y file"), "m.onnx")
    np.save("x.npy", X)
    np.save("a=z.npy", Z)
    np.savez("both.npz", x=X, z=Z)


def save(graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {graph}'), "m.onnx")


def outputs(cli, options=""):
    status, _, complaints = cli(f"run m.onnx --backend numpy {options}")
    assert (status, complaints) == (0, "")
    with np.load("m.outputs.npz") as archive:
        return dict(archive)


@pytest.mark.parametrize("words", ["both.npz", "x=x.npy z=a=z.npy"])
def test_inputs_come_from_files(cli, words):
    np.testing.assert_equal(outputs(cli, words), {"y": X - Z, "file": -X})


def test_one_input_and_one_output_need_no_names(cli):
    save("g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }")
    assert cli("run m.onnx a=z.npy -o y.npy")[0] == 0
    np.testing.assert_equal(np.load("y.npy"), -Z)


def test_drawn_inputs_suit_their_dtypes_and_share_named_axes(cli):
    save("""g (float[N,2] x, int64[N] i, bool[N] m) => (float[N,2] y, bool[N] k) {
        y = Gather(x, i) k = Identity(m) }""")
    first, again, other = (outputs(cli, f"--shape x=5x2 --seed {seed}") for seed in (0, 0, 1))
    assert first["k"].tolist() == [True] * 5
    assert (first["y"] == again["y"]).all()
    assert (first["y"] != other["y"]).all()


def test_drawn_tokens_and_lengths_suit_their_names(cli):
    save("""g (int64[1,9] input_ids, int64[1] input_lengths) => (int64[1,9] i, int64[1] n) {
        i = Identity(input_ids) n = Identity(input_lengths) }""")
    found = outputs(cli)
    assert found["n"].tolist() == [9]
    assert 0 < found["i"].min() < found["i"].max() < 100


def test_no_output_needs_a_pickle(cli):
    save("""g (float[2,3] x) => (string[1] s, bfloat16[2,3] b, seq(float[2,3]) q) {
        s = Constant<value = string[1] {"hi"}>() b = Cast<to = 16>(x)
        q = SequenceConstruct(x, x) }""")
    found = outputs(cli, "x.npy")
    np.testing.assert_allclose(found.pop("b"), X, rtol=1e-2)
    np.testing.assert_equal(found, {"s": np.array(["hi"]), "q.0": X, "q.1": X})


@pytest.mark.parametrize(
    ("name", "key"), [("a/b:0", "a/b:0"), ("../up", "..%2Fup"), ("\x1b[2J", "%1B%5B2J")]
)
def test_a_name_is_never_a_path(cli, name, key):
    model = build("y = Neg(x)", {"x": X})
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.save(model, "m.onnx")
    assert list(outputs(cli, "x.npy")) == [key]
    assert "\x1b" not in cli("run m.onnx x.npy --profile --backend numpy")[1]


def test_the_profile_has_every_step_under_its_nodes(cli):
    model = nested_model()
    for branch in model.graph.node[1].attribute:  # so that the If runs them as models of their own
        branch.g.node.append(onnx.helper.make_node("Trilu", [branch.name], [f"{branch.name}_top"]))
        branch.g.output[0].name += "_top"
    onnx.save(model, "m.onnx")
    profile = json.loads(cli("run m.onnx --profile --backend numpy --json")[1])["profile"]
    steps = sorted((step["nodes"][0]["op_type"], step["kernel"][:6]) for step in profile["steps"])
    assert steps == [("Conv", "numpy."), ("Conv", "numpy."), ("If", "outsid"), ("Trilu", "outsid")]
    by_step, by_kernel = (sum(e["seconds"] for e in profile[key]) for key in ("steps", "kernels"))
    assert 0 < by_step == pytest.approx(by_kernel)
    assert by_step < profile["seconds"]
    assert "then_branch" in cli("run m.onnx --profile --backend numpy")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("x.npy", "NAME=FILE"),
        ("x=x.npy", "--shape z=SHAPE"),
        ("x=x.npy zz=x.npy", "did you mean 'z'"),
        ("both.npz --shape x=2x3", "twice"),
        ("x=x.npy --shape z=6", "needs 2 axes"),
        (f"x=x.npy --shape z=2x{2**62}", "too large"),
        ("x=absent.npy", "No such file"),
        ("x=m.onnx", "no .npy or .npz"),
        ("x=cut.npy", "cannot read 'cut.npy'"),
        ("x=pickle.npy", "pickle"),
        ("x=both.npz", "without NAME="),
        ("both.npz -o both.npz", "this run reads it"),
        ("both.npz -o link.npz", "this run reads it"),
        ("both.npz -o x.npy", "holds one array"),
        ("both.npz -o m.onnx", ".npz or .npy"),
        ("both.npz -o absent/y.npz", "no such folder"),
        ("both.npz --backend nonesuch", "nonesuch"),
    ],
)
def test_a_bad_request_gets_one_line_and_changes_no_file(cli, words, message):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("link.npz").symlink_to("both.npz")
    np.save("pickle.npy", np.array([{}]))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, output, complaints = cli(f"run m.onnx {words}")
    assert (status, output, complaints.count("\n")) == (1, "", 1)
    assert message in complaints
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failed_write_keeps_the_earlier_file(cli, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    Path("y.npz").write_bytes(b"earlier")
    monkeypatch.setattr("os.fsync", fill_the_disk)
    assert "No space" in cli("run m.onnx both.npz -o y.npz")[2]
    assert [path.read_bytes() for path in Path().glob("y.*")] == [b"earlier"]


def test_a_terminal_shows_what_is_compiled(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with working_on("running"), progress("compiling tile"):
        pass
    assert "running: compiling tile" in capsys.readouterr().err
