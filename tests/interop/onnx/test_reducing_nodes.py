import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_models import floats
from onnx_sessions import build, checked, operators, traced
from scipy import special

import opreg
from opreg.interop.onnx import Session

X = floats(2, 6, 5, 7)
KINDS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
CHANNELS_LAST = "t = Transpose<perm = [0, 3, 1, 2]>(x); "


def lying_as(x, order):
    return x.transpose(order).copy().transpose(np.argsort(order))


@pytest.mark.parametrize("kind", KINDS)
def test_each_reduction(kind):
    x = np.abs(X) + 0.3 if kind == "LogSum" else X
    for line, opset in [
        ("(x)", 18),
        ("<keepdims = 0>(x, axes)", 18),
        ("<axes = [2, 3]>(x)", 11),
        ("<axes = [-3], keepdims = 0>(x)", 11),
    ]:
        model = build(f"y = Reduce{kind}{line}", {"x": x}, opset=opset, axes=[1, -1])
        for feed in (x, lying_as(x[:, :, 1:], (0, 2, 3, 1))):
            checked(model, {"x": feed}, 1e-5)


def test_any_axes_in_any_order_need_no_copy():
    for mask in itertools.product((False, True), repeat=4):
        axes = np.flatnonzero(mask)
        model = build("y = ReduceL1<noop_with_empty_axes = 1>(x, axes)", {"x": X}, axes=axes)
        session = Session(model)
        for order in ((0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)):
            (y,), problems = traced(session, {"x": lying_as(X, order)})
            assert_allclose(y, np.abs(X).sum(tuple(axes), keepdims=True), 1e-6, strict=True)
            assert set(operators(problems)[:-1]) <= {"Reduce"}


@pytest.mark.parametrize(
    "lines", ["y = ReduceMean<axes = [2, 3]>(x)", "y = ReduceMax<axes = [1, 2]>(x)"]
)
def test_an_image_is_pooled(lines):
    assert operators(checked(build(lines, {"x": X}, opset=13), {"x": X})) == ["Pooling"]


def test_other_dtypes():
    for kind, x in [("Sum", (X * 1e17).astype("int64")), ("L2", np.float16(X * 900))]:
        (y,) = Session(build(f"y = Reduce{kind}(x, axes)", {"x": x}, axes=[1])).run(None, {"x": x})
        wanted = x.sum(1) if kind == "Sum" else np.linalg.norm(x.astype(float), axis=1)
        assert y.dtype == x.dtype
        assert_allclose(y[:, 0], wanted, 1e-3)


def test_log_sum_exp_takes_any_value():
    x = np.array([[1e4, 1e4], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]], np.float32)
    (y,) = Session(build("y = ReduceLogSumExp(x, axes)", {"x": x}, axes=[1])).run(None, {"x": x})
    assert_allclose(y.ravel(), [1e4 + np.log(2), -np.inf, np.inf, np.nan])


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(
    ("attribute", "opset", "axes"),
    [
        ("", 13, 3),
        ("<axis = 1>", 13, 1),
        ("", 11, (1, 2, 3)),
        ("<axis = -2>", 11, (2, 3)),
        ("<axis = 0>", 1, None),
    ],
)
def test_softmax(op_type, attribute, opset, axes):
    session = Session(build(f"y = {op_type}{attribute}(x)", {"x": X}, opset=opset))
    wanted = (special.softmax if op_type == "Softmax" else special.log_softmax)(X, axes)
    for order in ((0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)):
        (y,), problems = traced(session, {"x": lying_as(X, order)})
        assert_allclose(y, wanted, 2e-6, strict=True)
        assert "Softmax" in operators(problems)


def test_softmax_leaves_an_image_channels_last():
    lines = CHANNELS_LAST + "s = Softmax<axis = 1>(t); y = Transpose<perm = [0, 2, 3, 1]>(s)"
    assert operators(checked(build(lines, {"x": X}), {"x": X})) == ["Softmax"]


@pytest.mark.parametrize("line", ["y = Softmax<axis = 4>(x)", "y = ReduceMax<axes = [-5]>(x)"])
def test_a_wrong_axis_is_named(line):
    with pytest.raises(opreg.OpregError, match="out of range for 4 axes"):
        Session(build(line, {"x": X}, opset=13)).run(None, {"x": X})
