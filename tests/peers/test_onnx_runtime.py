"""The reference and every kernel against ONNX Runtime's Conv and ConvTranspose."""

import onnxruntime
import pytest
from conv_cases import Case, assert_all_give, assert_close, cases, random_arrays
from hypothesis import given, settings
from onnx import TensorProto, helper


def run_node(operator, arrays, **attributes):
    feeds = dict(zip("xwb", arrays, strict=False))
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (*feeds, "y")
    )
    node = helper.make_node(operator, list(feeds), ["y"], **attributes)
    model = helper.make_model(
        helper.make_graph([node], "conv", inputs, [output]),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, feeds)[0]


def assert_all_match(case, node, **attributes):
    p = case.params
    if isinstance(p["pad"], str):
        attributes["auto_pad"] = p["pad"].upper()
    else:
        attributes["pads"] = [pair[side] for side in (0, 1) for pair in p["pad"]]
    expected = run_node(
        node,
        case.arrays,
        strides=p["stride"],
        dilations=p["dilate"],
        group=p["num_group"],
        **attributes,
    )
    assert_close(expected, case.expected(), "the reference")
    assert_all_give(expected, *case.arrays, operator=case.operator, **p)


@settings(max_examples=100)
@given(cases(ranks=(1, 2, 3, 4), dtypes=("float32",), plain=True))
def test_drawn_problems(case):
    p = case.params
    if isinstance(p["pad"], str):
        p["dilate"] = (1,) * len(p["dilate"])  # ONNX Runtime refuses auto_pad with a dilation
    assert_all_match(case, "Conv")


@settings(max_examples=80)
@given(cases(dtypes=("float32",), plain=True, operator="Deconvolution"))
def test_drawn_deconvolutions(case):
    p = case.params
    if isinstance(p["pad"], str):
        # ONNX Runtime's "same" comes out short where the kernel is smaller than the stride.
        p["stride"] = tuple(map(min, p["stride"], case.arrays[1].shape[2:]))
        p["adj"] = (0,) * len(p["adj"])
    # It also refuses an adj that is below the dilation alone.
    p["adj"] = tuple(min(adj, step - 1) for adj, step in zip(p["adj"], p["stride"], strict=True))
    assert_all_match(case, "ConvTranspose", output_padding=p["adj"])


@pytest.mark.parametrize("pad", ["same_upper", "same_lower", ((0, 0), (0, 0))])
@pytest.mark.parametrize("target", [(9, 13), (8, 10), (6, 11)])
def test_target_shape_crops_as_output_shape_does(target, pad):
    params = {
        "stride": (2, 3),
        "dilate": (1, 1),
        "num_group": 2,
        "pad": pad,
        "target_shape": target,
    }
    case = Case(random_arrays((2, 4, 4, 4), (4, 3, 3, 4), (6,)), params, "Deconvolution")
    assert_all_match(case, "ConvTranspose", output_shape=target)
