"""Inputs that keep their own dtype, shown on a quantised product of a matrix and a vector."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opreg
from opreg import Input, Kernel, TensorSpec, when

DATA, WEIGHT = np.array([[200, 100], [1, 2]], np.uint8), np.array([-100, 127], np.int8)
ZERO, BIAS = np.int8(3), np.array([7000, -54], np.int32)


def infer(inputs, params):
    for name, usual in (("data", "uint8"), ("weight", "int8"), ("zero", "int8")):
        if inputs[name].dtype is None:
            inputs[name] = TensorSpec(inputs[name].shape, usual)
    inputs["scale"] = TensorSpec((), "float32")
    return TensorSpec(inputs["data"].shape[:1], inputs["zero"].dtype)


def product(data, weight, scale, zero, bias=0):
    limits = np.iinfo(zero.dtype)
    sums = data.astype(np.int64) @ weight + bias
    return np.clip(np.rint(sums * float(scale)) + zero, limits.min, limits.max).astype(zero.dtype)


QUANTIZED = opreg.Operator(
    "Quantized",
    "Multiply 8-bit arrays, and requantise the sums.",
    [
        *(Input(name, "Some.", keeps_dtype=True) for name in ("data", "weight", "scale", "zero")),
        Input("bias", "Added to the sums.", optional=True, keeps_dtype=True),
    ],
    [],
    infer,
    reference=product,
)


@pytest.fixture
def seen(plug):
    """Offer a kernel whose packing depends on the data's dtype, and record the dtypes it gets."""
    dtypes = []

    class Product(opreg.Op):
        def __init__(self, problem):
            self.problem = problem

        def pack(self, name, array):
            return self.problem.inputs["data"].dtype, array

        def compute(self, out, data, weight, *rest):
            if "weight" in self.problem.constants:
                packed_for, weight = weight
                assert packed_for == data.dtype
            dtypes.append(" ".join(str(array.dtype) for array in (data, weight, *rest)))
            out[...] = product(data, weight, *rest)

    plug(QUANTIZED, Kernel("any.product", "Quantized", Product))
    return dtypes


def test_a_kernel_gets_each_input_in_the_dtype_that_infer_leaves(seen):
    result = opreg.invoke("Quantized", DATA, WEIGHT, 0.01, ZERO, BIAS.astype(">i4"))
    assert (result.tolist(), result.dtype) == ([0, 4], np.int8)
    assert seen == ["uint8 int8 float32 int8 int32"]


def test_constants_are_packed_for_each_dtype_of_the_other_inputs(seen):
    bound = opreg.bind("Quantized", weight=WEIGHT.astype(np.uint8))
    for data in (DATA, DATA.view(np.int8)):
        expected = product(data, WEIGHT.astype(np.uint8), np.float32(0.001), ZERO)
        assert_array_equal(bound(data, 0.001, ZERO), expected)
    assert seen == ["uint8 uint8 float32 int8", "int8 uint8 float32 int8"]


@pytest.mark.parametrize(
    ("condition", "objection"),
    [
        (when.data_dtype(np.uint8) & when.weight_dtype("int8") & when.dtype("int8"), None),
        (when.bias_dtype(None, "int32"), None),
        (when.data_dtype(np.int8, "i2"), "needs data_dtype int8 or int16, got uint8"),
        (when.bias_dtype("int32"), "needs bias_dtype int32, got None"),
    ],
)
def test_a_condition_tests_an_inputs_dtype(plug, condition, objection):
    plug(QUANTIZED, Kernel("one.product", "Quantized", lambda _: product, requires=[condition]))
    (row,) = opreg.explain("Quantized", DATA, WEIGHT, 0.5, ZERO).candidates
    assert (None if row.eligible else row.reason) == objection


def test_a_tuning_draws_each_dtype_and_holds_for_those_alone(seen, store):
    shapes = ((2, 2), (2,), (), ())
    assert opreg.tune("Quantized", *shapes).comparison[0].error == 0
    assert set(seen) == {"uint8 int8 float32 int8"}
    assert opreg.explain("Quantized", DATA, WEIGHT, 0.5, ZERO).tuned
    assert not opreg.explain("Quantized", DATA.view(np.int8), WEIGHT, 0.5, ZERO).tuned


def test_other_inputs_are_still_cast_and_shapes_do_not_borrow_a_kept_dtype(plug):
    inputs = [Input("index", "Places.", keeps_dtype=True), Input("table", "Values.")]

    def infer_lookup(inputs, params):
        return TensorSpec(inputs["index"].shape, np.result_type(inputs["table"].dtype, "f4"))

    plug(
        opreg.Operator("Lookup", "Read a table.", inputs, [], infer_lookup),
        Kernel("plain.take", "Lookup", lambda _: lambda index, table: table[index]),
    )
    assert_array_equal(opreg.invoke("Lookup", [1, 0], WEIGHT), np.float32([127, -100]), strict=True)
    asked = opreg.explain("Lookup", np.array([1, 0]), (2,)).problem
    assert str(asked) == "Lookup(index 2 int64, table 2 float32) -> 2 float32"
