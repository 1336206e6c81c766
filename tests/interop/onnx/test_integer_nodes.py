"""Integer and boolean elementwise nodes, which run in the compiled pass."""

import numpy as np
import pytest
from onnx_peer import assert_same, peer_of
from onnx_sessions import build

import opreg
from opreg.interop.onnx import Session


def extremes(dtype, count):
    most = np.iinfo(dtype).max
    pool = np.array([0, 1, -1, 2, -7, 7, 100, 2**24 + 1, most, most - 1, -most, -most - 1], dtype)
    return np.random.default_rng(count).choice(pool, count)


def check(line, feeds, **constants):
    model = build(line, feeds, opset=19, **constants)
    session = Session(model)
    assert_same(session.run(None, feeds), peer_of(model).run(None, feeds), 0)
    return [row.problem and row.problem.operator for row in session.explain(feeds)]


@pytest.mark.parametrize(
    ("line", "dtype"),
    [
        ("y = Add(a, b)", "int32"),
        ("y = Mul(a, b)", "int64"),
        ("y = Sub(huge, a)", "int64"),
        ("y = Max(a, b, three)", "int32"),
        ("y = Clip(a, , three)", "int64"),
        ("y = Abs(a)", "int32"),
        ("y = Sign(a)", "int64"),
        ("y = Equal(a, b)", "int32"),
        ("y = Less(a, huge)", "int64"),
        ("y = Where(test, a, three)", "int32"),
        ("y = Equal(test, test)", "int32"),
        ("y = Div(a, three)", "int64"),
        ("y = Mod(a, three)", "int32"),
        ("y = Mod<fmod = 1>(a, three)", "int32"),
    ],
)
def test_a_node_is_exact_and_wraps_around(line, dtype):
    feeds = {"a": extremes(dtype, 111).reshape(3, 37), "b": extremes(dtype, 37)}
    feeds["test"] = feeds["b"] > 0
    constants = {"three": np.array(3, dtype), "huge": np.array(np.iinfo(dtype).max - 1, dtype)}
    assert check(line, feeds, **constants) == ["Elementwise"]


def test_a_divisor_from_the_data_is_still_checked():
    feeds = {"a": np.array([7, -7]), "b": np.array([-2, 2])}
    assert check("y = Div(a, b)", feeds) == [None]
    with pytest.raises(opreg.OpregError, match="zero"):
        Session(build("y = Div(a, b)", feeds)).run(None, feeds | {"b": np.array([1, 0])})


def test_floor_div_takes_any_divisor():
    a, b = extremes("int64", 500), extremes("int64", 501)[1:]
    with np.errstate(all="ignore"):
        expected = a // b
    np.testing.assert_array_equal(
        opreg.nd.Elementwise(a, b, program="v0 = floor_div(x0, x1)"), expected
    )


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *(("int64", each) for each in ("int32", "uint8", "bool", "float16", "float32", "float64")),
        *(("int32", each) for each in ("int8", "int64", "float32")),
        ("bool", "int64"),
        ("int16", "float32"),
    ],
)
def test_a_cast_of_integers_is_numpys(source, target):
    data = extremes("int64", 99).astype(source)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(
            opreg.nd.Cast(data, to=target), data.astype(target), strict=True
        )


@pytest.mark.parametrize(
    ("program", "to", "other", "cause"),
    [
        ("v0 = exp(x0)", None, 1, "does not take integers"),
        ("v0 = add(x0, 0.5)", None, 1, "whole numbers"),
        ("v0 = add(x0, x1)", None, 1.0, "with int64"),
        ("v0 = add(x0, x1)", "int8", 1, "with int64"),
    ],
)
def test_a_program_on_integers_refuses_floats(program, to, other, cause):
    with pytest.raises(opreg.OpregError, match=cause):
        opreg.nd.Elementwise(np.ones(3, np.int64), np.array([other]), program=program, to=to)
