"""QuantizedConvolution's contract: its values, its errors, and the tools that work on it."""

import numpy as np
import pytest

import opreg
import opreg.testing
from opreg.testing import reference

NAME = "QuantizedConvolution"


def operands(**changes):
    random = np.random.default_rng(0)
    return {
        "data": random.integers(0, 256, (1, 3, 6, 6), np.uint8),
        "data_scale": np.float32(0.02),
        "data_zero_point": np.uint8(121),
        "weight": random.integers(-128, 128, (4, 3, 3, 3), np.int8),
        "weight_scale": np.float32([0.01, 0.02, 0.005, 0.013]),
        "weight_zero_point": np.int8([0, 3, -2, 0]),
        "output_scale": np.float32(0.11),
        "output_zero_point": np.uint8(131),
        "bias": np.int32([100, -2000, 0, 7]),
    } | changes


@pytest.mark.judged_by("onnx", "1.22")
def test_the_reference_agrees_with_onnx():
    helper = pytest.importorskip("onnx.helper")
    evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator
    given = {name: np.asarray(value) for name, value in operands().items()}
    node = helper.make_node("QLinearConv", list(given), ["y"], pads=[1] * 4, strides=[2, 1])
    (expected,) = evaluator(node).run(None, given)
    result = reference.quantized_convolution(**given, pad=1, stride=(2, 1))
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("backend", [None, "numpy"])
def test_a_half_goes_to_the_even_side_before_the_zero_point_is_added(backend):
    data, one = np.int8([[[-128, -3, -1, 1, 3, 5, 127]]]), np.int8([[[1]]])
    zero = np.int8(0)
    result = opreg.invoke(NAME, data, 1, zero, one, 1, zero, 2, np.uint8(11), backend=backend)
    assert result.tolist() == [[[0, 9, 11, 11, 13, 13, 75]]]


def test_the_residual_is_added_before_the_activation():
    data, one, zero = np.int8([[[-4, 4, 20]]]), np.int8([[[1]]]), np.int8(0)
    residual = {"residual": np.uint8([[[20, 0, 10]]]), "residual_zero_point": np.uint8(10)}
    result = opreg.invoke(
        NAME,
        data,
        1,
        zero,
        one,
        1,
        zero,
        0.5,
        zero,
        **residual,
        residual_scale=0.5,
        activation="relu6",
    )
    assert result.tolist() == [[[2, 0, 12]]]


@pytest.mark.parametrize("backend", [None, "numpy"])
def test_a_layer_is_rounded_and_clamped_before_its_residual_is_added(backend):
    data, one, zero = np.int8([[[-9, -3, 1, 3, 5, 100]]]), np.int8([[[1]]]), np.int8(0)
    given = {"residual": np.ones_like(data), "residual_scale": 1, "residual_zero_point": zero}
    given |= {"layer_scale": 2, "layer_zero_point": np.uint8(3), "backend": backend}
    result = opreg.invoke(NAME, data, 1, zero, one, 1, zero, 1, zero, **given)
    assert result.tolist() == [[[-5, -3, 1, 5, 5, 101]]]


@pytest.mark.parametrize("value", [0, -1.0, np.nan, np.inf])
@pytest.mark.parametrize("name", ["data_scale", "weight_scale", "output_scale"])
def test_a_bad_scale_is_refused(name, value):
    given, message = operands(**{name: value}), f"{NAME}: {name} must be positive and finite"
    for _ in range(2):  # the second call finds its plan ready
        with pytest.raises(opreg.ParamError, match=message):
            opreg.invoke(NAME, **given)
    with pytest.raises(opreg.ParamError, match=message):
        opreg.bind(NAME, **{name: value})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_zero_point": np.int8(0)}, "data_zero_point must be uint8, as data is, got int8"),
        ({"output_zero_point": 0}, "output_zero_point must be int8 or uint8, got int64"),
        ({"data": np.ones((1, 3, 6, 6), "f")}, "data must be int8 or uint8, got float32"),
        ({"bias": np.ones(4)}, "bias must be int32"),
        ({"data_scale": 1j}, "data_scale must be a real number"),
        ({"weight_zero_point": np.int8([0, 0])}, "one for each of the 4 filters, got shape"),
        ({"data_zero_point": np.uint8([0, 0, 0])}, "data_zero_point must hold one value"),
        ({"residual": np.zeros((1, 4, 4, 4), np.uint8)}, "residual_scale, but none was passed"),
    ],
)
def test_a_wrong_dtype_or_length_is_refused(changes, message):
    with pytest.raises(opreg.OpregError, match=message):
        opreg.invoke(NAME, **operands(**changes))


def test_inference_fills_in_what_is_left_out():
    problem = opreg.infer(NAME, (None, 3, 8, 8), kernel=3, num_filter=5)
    assert problem.output == opreg.TensorSpec((None, 5, 6, 6), "uint8")
    assert problem.inputs["weight"] == opreg.TensorSpec((5, 3, 3, 3), "int8")
    assert problem.inputs["bias"] == opreg.TensorSpec((5,), "int32")


def test_compare_draws_scales_under_which_kernels_agree():
    rows = opreg.compare(NAME, (1, 8, 6, 6), weight=(8, 8, 3, 3))
    assert {row.ok for row in rows} == {True}


def test_the_numpy_kernel_conforms():
    opreg.testing.check("numpy", operator=NAME, cases=4)


def test_the_kit_sees_a_kernel_that_rounds_a_half_up(plug):
    def create_op(problem):
        def compute(*inputs):
            nudged = inputs[6].astype(float) * (1 - 1e-9)
            return reference.quantized_convolution(
                *inputs[:6], nudged, *inputs[7:], **problem.params
            )

        return compute

    plug(opreg.Kernel("nudged.sum", NAME, create_op))
    shapes = dict.fromkeys(operands(), ()) | {
        "data": (1, 1, 9000),
        "weight": (4, 1, 1),
        "bias": (4,),
    }
    dtypes = {name: value.dtype for name, value in operands().items()}
    with pytest.raises(AssertionError, match="outputs are wrong"):
        opreg.testing.check_case("nudged", NAME, shapes, dtypes=dtypes)


def test_an_integer_convolution_refuses_a_weight_that_is_no_difference_of_bytes():
    with pytest.raises(opreg.ParamError, match="weight must be from -255 to 255, got 1 to 300"):
        opreg.invoke("IntegerConvolution", np.uint8([[[1, 2]]]), np.int16([[[1, 300]]]))
