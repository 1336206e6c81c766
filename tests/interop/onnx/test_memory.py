"""A Session holds each weight once, and depends on none of the user's files."""

import gc
import logging
import os
import pickle
import sys
import tempfile
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import floats
from onnx_peer import assert_same, parsed

import opreg
from opreg.interop.onnx import Session

N = 1100  # which fills no whole number of panels
X, W, GAIN = floats(3, N), floats(N, N), floats(N)
ONE = "(float[?,?] x) => (float[] y)"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def saved(model, folder, **options):
    onnx.save(model, folder / "m.onnx", **options)
    return folder / "m.onnx"


def scaled_product():
    return parsed(f"{ONE} {{ a = MatMul(x, w)  y = Mul(a, gain) }}", w=W, gain=GAIN)


def assert_is_scaled_product(session):
    assert_same(session.run(None, {"x": X}), [X @ W * GAIN])
    assert_same(session.run(["a"], {"x": X[:1]}), [X[:1] @ W])


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: os.truncate(path, 0),
        Path.unlink,
    ],
    ids=["overwritten", "truncated", "deleted"],
)
def test_the_files_may_change_while_a_session_lives(tmp_path, spoil, is_external):
    session = Session(saved(scaled_product(), tmp_path, save_as_external_data=is_external))
    for path in tmp_path.iterdir():
        spoil(path)
    assert_is_scaled_product(session)
    assert_is_scaled_product(pickle.loads(pickle.dumps(session)))


def test_a_large_tensor_is_read_wherever_it_lies(tmp_path):
    def constant(name, array):
        return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))

    a, b, c = floats(3, 150, 150)
    branch = "g () => (float[] t) { t = Add(p, b) }"
    model = parsed(
        f"""{ONE} {{
            p = Add(x, a)  q = If<then_branch = {branch}, else_branch = {branch}>(yes)
            y = local.F(q)
        }} <domain: "local", opset_import: ["" : 19]> F (u) => (v) {{ v = Add(u, c) }}""",
        yes=True,
    )
    for attribute in model.graph.node[1].attribute:
        attribute.g.initializer.append(helper.make_tensor("b", 1, b.shape, b.ravel().tolist()))
    model.graph.node.insert(0, constant("a", a))
    model.functions[0].node.insert(0, constant("c", c))
    whole = model.SerializeToString()
    for source in (whole, saved(model, tmp_path)):
        assert_same(Session(source).run(None, {"x": a}), [a + a + b + c])
    for size in range(1000, len(whole), 40_000):
        with pytest.raises(opreg.OpregError, match="truncated"):
            Session(whole[:size])


def test_a_large_tensor_of_the_wrong_size_is_named():
    for dims in ([N, N + 1], [2]):
        model = scaled_product()
        model.graph.initializer[0].dims[:] = dims
        with pytest.raises(opreg.OpregError, match=f"the tensor 'w' has {W.nbytes} bytes"):
            Session(model.SerializeToString())


@pytest.mark.skipif(os.name == "nt", reason="has no named pipes of this kind")
def test_a_model_may_come_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[scaled_product().SerializeToString()])
    writer.start()
    assert_is_scaled_product(Session(pipe))
    writer.join()


def test_without_a_temporary_folder_the_weights_stay_in_memory(tmp_path, monkeypatch, caplog):
    path = saved(parsed(f"{ONE} {{ y = MatMul(x, w) }}", w=W), tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with caplog.at_level(logging.WARNING, "opreg"):
        assert_same(Session(path.read_bytes()).run(None, {"x": X}), [X @ W])
        assert not caplog.text  # what is no file is never written to one
        assert_same(Session(path).run(None, {"x": X}), [X @ W])
    assert caplog.text.count("plain weights in memory") == 1


def test_a_weight_that_a_scale_is_folded_into_leaves_memory_too(tmp_path):
    path = saved(scaled_product(), tmp_path)
    Session(path)  # imports what loading needs
    tracemalloc.start()
    try:
        session = Session(path)
        assert tracemalloc.get_traced_memory()[0] < W.nbytes / 4
    finally:
        tracemalloc.stop()
    assert [step.nodes for step in session.explain(x=X)] == [(("MatMul", "a"), ("Mul", "y"))]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@on_linux
def test_each_weight_is_resident_once_until_the_session_is_dropped(tmp_path):
    nodes = " ".join(f"v{n + 1} = MatMul(v{n}, w{n})" for n in range(8))
    weights = {f"w{n}": W / N for n in range(8)}
    path = saved(parsed(f"(float[?,?] v0) => (float[] v8) {{ {nodes} }}", **weights), tmp_path)
    feeds, total = {"v0": floats(64, N)}, 8 * W.nbytes
    Session(path).run(None, feeds)  # loads the code
    gc.collect()
    gc.disable()
    try:
        before, files = resident_bytes(), len(os.listdir("/proc/self/fd"))
        session = Session(path)
        assert resident_bytes() - before < 0.2 * total
        session.run(None, feeds)
        session.run(None, {"v0": X[:1]})  # as a decoder does after its prompt
        assert resident_bytes() - before < 1.3 * total
        del session
        assert resident_bytes() - before < 0.2 * total
        assert len(os.listdir("/proc/self/fd")) == files
    finally:
        gc.enable()


def test_a_dropped_session_leaves_nothing_of_its_graph_to_the_collector():
    block = "p{0} = Pow(v{0}, two)  r{0} = Relu(p{0})  v{1} = Softmax(r{0})"
    nodes = " ".join(block.format(n, n + 1) for n in range(100))
    model = parsed(f"(float[?,?] v0) => (float[] v100) {{ {nodes} }}", two=np.float32(2))
    Session(model).run(None, {"v0": X})
    gc.collect()
    gc.disable()
    try:
        Session(model).run(None, {"v0": X})
        assert gc.collect() < 100
    finally:
        gc.enable()
