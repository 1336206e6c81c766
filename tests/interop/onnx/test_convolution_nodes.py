"""The attributes of Conv, ConvTranspose and ConvInteger. The peers' tests draw many more."""

import numpy as np
import pytest
from conv_cases import assert_close
from onnx_models import floats, one_node, run_node

import opreg
from opreg.interop.onnx import Session
from opreg.testing import reference


@pytest.fixture(autouse=True)
def _without_compiling():
    with opreg.config(backend="numpy"):
        yield


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_pads_list_every_start_and_then_every_end(dtype):
    x, w = floats(1, 2, 5, 6, dtype=dtype), floats(3, 2, 2, 3, dtype=dtype)
    result = run_node("Conv", x, w, None, pads=[0, 1, 2, 3])
    assert result.dtype == dtype
    assert_close(result, run_node("Conv", np.pad(x, [(0, 0), (0, 0), (0, 2), (1, 3)]), w), dtype)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [1, 2, 13, 20, 30]),
        ({"output_shape": [4]}, [2, 13, 20, 30]),
        ({"output_shape": [1, 1, 4], "pads": [2, 2]}, [2, 13, 20, 30]),
        ({"output_shape": [4], "auto_pad": "SAME_UPPER"}, [1, 2, 13, 20]),
        ({"output_shape": [5], "output_padding": [1]}, [2, 13, 20, 30, 0]),
        ({"output_shape": [7]}, [1, 2, 13, 20, 30, 0, 0]),
        ({"auto_pad": "SAME_UPPER", "output_padding": [1]}, [2, 13, 20, 30]),
        ({"auto_pad": "SAME_LOWER"}, [2, 13, 20, 30]),
        ({"auto_pad": "SAME_UPPER", "strides": [4]}, [1, 2, 3, 0, 10, 20, 30, 0]),
    ],
)
def test_what_a_transposed_node_keeps(attributes, expected):
    x, w = np.float32([[[1, 10]]]), np.float32([[[1, 2, 3]]])
    assert run_node("ConvTranspose", x, w, **{"strides": [2]} | attributes).tolist() == [[expected]]


@pytest.mark.parametrize("taps", [258, 259, 40001])
def test_integer_sums_are_exact_and_wrap_past_int32(taps):
    x, w = np.full((1, taps, 1), 255, np.uint8), np.full((1, taps, 1), -128, np.int8)
    result = run_node("ConvInteger", x, w, None, np.int8(127))
    np.testing.assert_array_equal(result, np.int64([[[-255 * 255 * taps]]]).astype(np.int32))
    assert result.dtype == np.int32


def test_each_filter_has_its_zero_point_and_padding_adds_nothing():
    generator = np.random.default_rng(0)
    x, w, zeros = (
        generator.integers(0, 256, shape, np.uint8) for shape in [(2, 4, 5, 5), (6, 2, 3, 3), 6]
    )
    result = run_node("ConvInteger", x, w, np.uint8(200), zeros, group=2, pads=[1] * 4)
    centred = x - 200.0, w - np.float64(zeros)[:, None, None, None]
    np.testing.assert_array_equal(result, reference.convolution(*centred, pad=1, num_group=2))


def test_a_fed_weight_may_change_in_place():
    x, w = floats(1, 2, 5), floats(2, 2, 3)
    model, feeds = one_node("Conv", [x, w])
    session = Session(model)
    for _ in range(2):
        w[1, 1, 1] += 1
        assert_close(session.run(None, feeds)[0], reference.convolution(x, w))


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("Conv", {"auto_pad": "SAME"}, "auto_pad is one of"),
        ("Conv", {"auto_pad": "VALID", "pads": [1, 1]}, "cannot go with"),
        ("Conv", {"pads": [1]}, "pads takes 2"),
        ("Conv", {"pads": [-1, 0]}, "0 or more"),
        ("Conv", {"group": 0}, "group takes"),
        ("Conv", {"kernel_shape": [2]}, "disagrees"),
        ("Conv", {"stride": [2]}, "no attribute 'stride'; did you mean 'strides'"),
        ("ConvTranspose", {"output_shape": [1, 5, 7]}, "disagrees"),
        ("ConvInteger", {}, "takes int8, uint8"),
    ],
)
def test_a_bad_node_is_named(op_type, attributes, message):
    with pytest.raises(opreg.OpregError, match=f"{op_type} node 'y': .*{message}"):
        run_node(op_type, floats(1, 2, 5), floats(2, 2, 3), **attributes)


def test_a_missing_weight_is_named():
    with pytest.raises(opreg.OpregError, match=r"Conv node 'y': .*input 1 cannot be left out"):
        run_node("Conv", floats(1, 2, 5), None)
