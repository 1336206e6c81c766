"""LSTM, GRU and RNN. `test_drawn_nodes` draws their other forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_models import floats
from onnx_peer import assert_same, compared, parsed, peer_of

import opreg
from opreg.interop.onnx import Session

WEIGHTS = {"w": floats(2, 12, 5), "r": floats(2, 12, 4) / 2}
GRU = 'GRU<hidden_size = 4, direction = "bidirectional" %s>'


def test_an_exported_batch_first_layer_is_one_step_at_every_size():
    nodes = f"""
        t = Transpose<perm = [1, 0, 2]>(x)  s = Shape<end = 1>(x)  n = Shape<start = 1, end = 2>(x)
        shape = Concat<axis = 0>(two, s, four)  h = ConstantOfShape(shape)
        m = Cast<to = 6>(n)  lengths = Expand(m, s)  every = {GRU % ""}(t, w, r, "", lengths, h)
        turned = Transpose<perm = [2, 0, 1, 3]>(every)  y = Reshape(turned, joined)
    """
    constants = {"two": [2], "four": [4], "joined": [0, 0, -1], **WEIGHTS}
    model = parsed(f"(float[?,?,5] x) => (float[] y) {{ {nodes} }}", **constants)
    session, peer = Session(model), peer_of(model)
    for shape in [(3, 7, 5), (9, 2, 5), (2, 11, 5)]:
        feeds = {"x": floats(*shape)}
        assert_same(session.run(None, feeds), peer.run(None, feeds))
        (row,) = session.explain(feeds)
        assert [*row.problem.inputs] == ["data", "weight", "recurrence"]


def test_the_batch_may_come_first():
    text = "(float[?,?,5] x, float[?,?,4] h) => (float[] y, float[] z) { y, z = %s(x, w, r,,, h) }"
    x, h = floats(6, 3, 5), floats(2, 3, 4)
    every, last = peer_of(parsed(text % (GRU % ""), **WEIGHTS)).run(None, {"x": x, "h": h})
    session = Session(parsed(text % (GRU % ", layout = 1"), **WEIGHTS))
    found = session.run(None, {"x": x.swapaxes(0, 1), "h": h.swapaxes(0, 1)})
    assert_same(found, [np.moveaxis(every, 2, 0), last.swapaxes(0, 1)])


def test_float16_weights_are_packed_once():
    text, x = f"(float[?,?,5] x) => (float[] y) {{ y = {GRU % ''}(x, w, r) }}", floats(6, 3, 5)
    halves = {name: each.astype("e") for name, each in WEIGHTS.items()}
    session = Session(parsed(text.replace("float", "float16"), **halves))
    (wanted,) = peer_of(parsed(text, **WEIGHTS)).run(None, {"x": x})
    assert_allclose(session.run(None, {"x": x.astype("e")})[0], wanted.astype("e"), atol=5e-3)
    problems = [row.problem for row in session.explain(x=x.shape)]
    assert [each.constants for each in problems if each.constants] == [("weight", "recurrence")]


def test_fed_lengths_are_checked_in_each_run():
    text = f'(float[?,?,5] x, int32[?] n) => (float[] y) {{ y = {GRU % ""}(x, w, r, "", n) }}'
    session = compared(parsed(text, **WEIGHTS), {"x": floats(6, 2, 5), "n": np.int32([6, 1])})
    for wrong in (7, -1):
        with pytest.raises(opreg.ShapeError, match="lengths of 0 to 6"):
            session.run(None, {"x": floats(6, 2, 5), "n": np.int32([wrong, 1])})


@pytest.mark.parametrize("names", ["Sigmoid Tanh Sigmoid Relu", "HardSigmoid Tanh " * 2])
def test_other_activations_never_reach_the_reference_code_which_ignores_them(names):
    node = GRU % f", activations = {names.split()}".replace("'", '"')
    text, x = f"(float[?,?,5] x) => (float[] y) {{ y = {node}(x, w, r) }}", floats(6, 3, 5)
    assert compared(parsed(text, **WEIGHTS), {"x": x}).explain(x=x)[0].kernel == "ONNX Runtime"
    doubles = {name: each.astype("d") for name, each in WEIGHTS.items()}
    with pytest.raises(opreg.OpregError, match="GRU node 'y' is unsupported"):
        Session(parsed(text.replace("float", "double"), **doubles)).run(None, {"x": x.astype("d")})
