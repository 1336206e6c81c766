"""Nodes that look alike, and so may share a plan."""

import numpy as np
import pytest
from onnx_models import floats
from onnx_peer import compared, parsed

import opreg
from opreg.interop.onnx import Session

SIZES = [{"x": floats(n, 6), "z": floats(n, 6) + 1} for n in (4, 6, 5)]


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Softmax<axis = 0>(x)  b = Softmax<axis = 1>(x)",
        "a = Softmax(x)  b = Softmax(z)",
        "a = Mul(x, x)  b = Mul(x, z)",
        "a = Mul(x, two)  b = Mul(x, three)",
        "a = MatMul(x, v)  b = MatMul(x, w)",
        "c = Neg(x)  a = Exp(c)  d = Abs(x)  b = Exp(d)",
        "c = MatMul(x, v)  a = Relu(c)  b = MatMul(z, v)",
        "c = Transpose(x)  a = Reshape(c, flat)  b = Reshape(c, flat)",
        "c = Transpose(x)  a = Reshape(c, flat)  d = Transpose(z)  b = Reshape(d, flat)",
    ],
)
def test_alike_nodes_keep_their_own_inputs_and_attributes(nodes):
    constants = {"two": np.float32(2), "three": np.float32(3), "flat": np.array([-1])}
    constants |= {"v": floats(6, 20), "w": floats(6, 20) + 1}
    graph = f"(float[N,6] x, float[N,6] z) => (float[] a, float[] b) {{ {nodes} }}"
    compared(parsed(graph, **{n: c for n, c in constants.items() if f" {n})" in nodes}), *SIZES)


def test_large_constants_that_a_lowering_reads_are_told_apart():
    graph = """(float[N,80] x) => (float[] a, float[] b) {
        a = BatchNormalization(x, s, s, s, s)  b = BatchNormalization(x, t, t, t, t)
    }"""
    model = parsed(graph, s=abs(floats(80)) + 1, t=abs(floats(80)) + 3)
    compared(model, {"x": floats(3, 80)}, {"x": floats(4, 80)})


def test_a_shape_that_is_fed_is_read_for_each_node():
    graph = """(float[12] x, int64[2] s, int64[2] t) => (float[] a, float[] b) {
        a = Reshape(x, s)  b = Reshape(x, t)
    }"""
    shapes = np.array([[[3, 4], [2, 6]], [[2, 6], [12, 1]]])
    compared(parsed(graph), *({"x": floats(12), "s": s, "t": t} for s, t in shapes))


def test_a_repeated_step_is_checked_and_named_as_its_own_node():
    graph = """(float[5,2] x, int64[3] i, int64[3] j) => (float[] a, float[] b) {
        a = Gather(x, i)  b = Gather(x, j)
    }"""
    feeds = {"x": floats(5, 2), "i": np.array([0, 1, 2]), "j": np.array([0, 1, 9])}
    with pytest.raises(opreg.OpregError, match="Gather node 'b'"):
        Session(parsed(graph)).run(None, feeds)
