"""The reference and every kernel against ONNX Runtime's Conv."""

import onnxruntime
from conv_cases import assert_close, cases, on_every_kernel
from hypothesis import given, settings
from onnx import TensorProto, helper


def run_conv(arrays, **attributes):
    feeds = dict(zip("xwb", arrays, strict=False))
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (*feeds, "y")
    )
    node = helper.make_node("Conv", list(feeds), ["y"], **attributes)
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


@settings(max_examples=100)
@given(cases(ranks=(1, 2, 3, 4), dtypes=("float32",), plain=True))
def test_drawn_problems(case):
    p = case.params
    if isinstance(p["pad"], str):
        p["dilate"] = (1,) * len(p["dilate"])  # ONNX Runtime refuses auto_pad with a dilation
        padding = {"auto_pad": p["pad"].upper()}
    else:
        padding = {"pads": [pair[side] for side in (0, 1) for pair in p["pad"]]}
    expected = run_conv(
        case.arrays, strides=p["stride"], dilations=p["dilate"], group=p["num_group"], **padding
    )
    assert_close(expected, case.expected(), "the reference")
    for kernel, result in on_every_kernel(*case.arrays, **p):
        assert_close(result, expected, kernel)
