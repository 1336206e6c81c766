"""Whatever the parameters or the command line, only opreg's own errors come out."""

import contextlib
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opreg
from opreg._cli import main

OPERATORS = st.sampled_from(
    [
        *("Convolution", "Deconvolution", "GroupConvolution", "Adder"),
        *("ConvolutionBackwardData", "ConvolutionBackwardWeight"),
    ]
)
NAMES = st.sampled_from(
    [
        *("kernel", "num_filter", "stride", "dilate", "dilation", "data_dilate", "pad", "padding"),
        *("pad_mode", "num_group", "layout", "activation", "no_bias", "workspace", "adj"),
        *("target_shape", "data_shape", "backend", "constants", "cudnn_tune"),
    ]
)
WORDS = st.sampled_from(["same", "SAME_LOWER", "valid", "NHWC", "relu", "reflect", "None", "True"])
INTEGERS = st.integers(-2, 5) | st.integers() | st.sampled_from([2**31, 2**62, 2**63 - 1])
SCALARS = st.one_of(
    INTEGERS,
    WORDS,
    st.text("()[], -+.0123456789eL", max_size=10),
    st.text(max_size=5),
    st.sampled_from([None, True, 1j, b"1", {}, {1}, object(), np.int8(2), np.array([[1, 2]])]),
    st.floats(),
)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner))
SHAPES = st.lists(st.integers(0, 6) | INTEGERS, max_size=6).map(tuple)
FITTING = st.sampled_from([((1, 2, 5, 5), (2, 2, 3, 3)), ((1, 2, 5, 5), (1, 2, 2, 3, 3))])


@contextlib.contextmanager
def only_refusals():
    """A PluginError is opreg's own, but here it would mean that a built-in part has crashed."""
    try:
        yield
    except opreg.PluginError:
        raise
    except opreg.OpregError:
        pass


@settings(max_examples=500)
@given(
    OPERATORS,
    FITTING | st.tuples(SHAPES, SHAPES),
    st.dictionaries(NAMES, INTEGERS | VALUES | VALUES.map(str), max_size=3),
)
def test_parameters(operator, shapes, params):
    with only_refusals():
        problem = opreg.explain(operator, *shapes, **params).problem
        assert opreg.infer(operator, *shapes, **problem.params).output.shape == problem.output.shape


SIZES = SHAPES.map(lambda shape: "x".join(map(str, shape))) | st.text("0123x,-? ", max_size=8)
ARGUMENTS = st.one_of(
    st.tuples(st.sampled_from(["--data", "--weight", "--bias", "--grad", "--shape"]), SIZES),
    st.tuples(
        st.sampled_from(["--dtype", "--backend", "--threads", "--accuracy"]), SCALARS.map(str)
    ),
    st.tuples(st.builds("{}={}".format, NAMES, VALUES)),
    st.tuples(st.sampled_from(["--json", "--", "-", "=", "--data"]) | st.text(max_size=6)),
)
LAYER = ("--data", "1x2x5x5", "--weight", "2x2x3x3")


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    command=st.sampled_from(["explain", "explain", "explain", "describe", "list"]),
    operator=OPERATORS | st.text(max_size=6),
    arguments=st.lists(st.just(LAYER) | ARGUMENTS, max_size=4),
)
def test_the_command_line(monkeypatch, capsys, command, operator, arguments):
    words = [word for argument in arguments for word in argument]
    monkeypatch.setattr(sys, "argv", ["opreg", command, operator, *words])
    with pytest.raises(SystemExit) as stopped:
        main()
    output, complaints = capsys.readouterr()
    assert stopped.value.code in (0, 1, 2)
    assert output or complaints
    assert " raised " not in complaints
