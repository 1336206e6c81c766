"""Random convolution nodes through a Session, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from conv_cases import assert_close
from onnx_models import floats, one_node

from opreg.interop.onnx import Session

SEEDS = range(60)


def results(op_type, arrays, attributes):
    model, feeds = one_node(op_type, arrays, **attributes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Session(model).run(None, feeds)[0], session.run(None, feeds)[0]


def drawn(random):
    """Return the shapes of a Conv's data and weight, and its attributes."""
    rank, group, channels, filters = random.integers(1, 4, 4).tolist()
    kernel, strides, dilations = random.integers(1, 4, (3, rank)).tolist()
    auto_pad = str(random.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    attributes = {"auto_pad": auto_pad, "group": group, "strides": strides}
    if auto_pad == "NOTSET":
        attributes["pads"] = random.integers(0, 3, 2 * rank).tolist()
    if not auto_pad.startswith("SAME"):  # ONNX Runtime refuses these together
        attributes["dilations"] = dilations
    if random.integers(2):
        attributes["kernel_shape"] = kernel
    data = (2, group * channels, *random.integers(7, 11, rank).tolist())
    return data, (group * filters, channels, *kernel), attributes


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    data, weight, attributes = drawn(np.random.default_rng(seed))
    arrays = [floats(*data), floats(*weight), floats(weight[0]) if seed % 2 else None]
    assert_close(*results("Conv", arrays, attributes), str(attributes))


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed):
    random = np.random.default_rng(seed)
    data, (filters, _, *kernel), attributes = drawn(random)
    if attributes["auto_pad"].startswith("SAME"):
        # ONNX Runtime's "same" comes out short where the kernel is smaller than the stride.
        attributes["strides"] = list(map(min, attributes["strides"], kernel))
    strides = np.array(attributes["strides"])
    attributes["output_padding"] = random.integers(0, strides).tolist()
    if seed % 3 == 0:
        span = (np.array(kernel) - 1) * attributes.get("dilations", 1) + 1
        whole = strides * (np.array(data[2:]) - 1) + span + attributes["output_padding"]
        attributes["output_shape"] = (whole - random.integers(0, 4, len(kernel))).tolist()
    weight = floats(data[1], filters // attributes["group"], *kernel)
    arrays = [floats(*data), weight, floats(filters) if seed % 2 else None]
    assert_close(*results("ConvTranspose", arrays, attributes), str(attributes))


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_integer(seed):
    random = np.random.default_rng(seed)
    data, weight, attributes = drawn(random)
    arrays = [random.integers(0, 256, shape, np.uint8) for shape in (data, weight, (), ())]
    arrays = [np.asarray(array) for array in arrays[: 2 + seed % 3]]
    np.testing.assert_array_equal(*results("ConvInteger", arrays, attributes), strict=True)
