"""Complex convolutions run on the real kernels."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    Case,
    as_operator,
    assert_case,
    assert_close,
    channels_last,
    random_arrays,
    temporary_bytes,
)

import opreg


@pytest.mark.parametrize(
    "operator", ["Convolution", "GroupConvolution", "Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT]
)
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("real", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize("workspace", [0, 64])
def test_either_factor_may_be_real(operator, layout, real, workspace):
    arrays = random_arrays((2, 4, 30, 31), (6, 2, 3, 2), (6,), dtype="complex64")
    if layout == "channels_last":
        arrays = list(map(channels_last, arrays))
    params = {"num_group": 2, "pad": 1, "stride": (2, 1), "layout": layout, "workspace": workspace}
    case = as_operator(Case(arrays, params), operator)
    for place in real[: len(case.arrays) - 1]:
        case.arrays[place] = case.arrays[place].real.copy()
    results = [
        ("invoke", opreg.invoke(operator, *case.arrays, backend="via.real_parts", **case.params))
    ]
    names = ["data" if operator == BACKWARD_WEIGHT else "weight", "bias"]
    constants = dict(zip(names, case.arrays[1:], strict=False))
    bound = opreg.bind(operator, backend="via.real_parts", **constants, **case.params)
    assert_case(case, [*results, ("bind", bound(case.arrays[0]))])


@pytest.mark.parametrize("weight_dtype", ["float32", "complex128"])
def test_a_residual_is_added(weight_dtype):
    x, residual = random_arrays((1, 3, 20), (1, 4, 18), dtype="complex64")
    [w] = random_arrays((4, 3, 3), dtype=weight_dtype)
    result = opreg.nd.Convolution(x, w, residual=residual, backend="via.real_parts")
    assert_close(result, Case([x, w], {}).expected() + residual)


@pytest.mark.parametrize(
    ("data", "weight", "layout"),
    [((2, 5, 6), (40, 3, 3), "channels_last"), ((3, 6, 2), (40, 3, 1), "channels_first")],
)
def test_data_that_is_smaller_than_the_weight(data, weight, layout):
    arrays = random_arrays(data, weight, weight[:1], dtype="complex64")
    case = Case(arrays, {"num_group": 2, "pad": 1, "layout": layout})
    assert_case(
        case, [("via", opreg.nd.Convolution(*arrays, backend="via.real_parts", **case.params))]
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, complex(0, -np.inf)])
def test_a_value_that_is_not_finite_spoils_only_its_windows(value):
    x, w = random_arrays((1, 16, 24, 24), (16, 16, 3, 3), dtype="complex64")
    x[0, 3, 10, 12] = value
    assert opreg.explain("Convolution", x, w).chosen == "via.real_parts"
    assert_close(opreg.nd.Convolution(x, w), Case([x, w], {}).expected())


@pytest.mark.parametrize("weight_dtype", ["float32", "complex64"])
def test_the_parts_stay_within_the_workspace(weight_dtype):
    [x], [w] = (
        random_arrays((1, 2, 400, 400), dtype="complex64"),
        random_arrays((2, 2, 3, 3), dtype=weight_dtype),
    )
    result, held = temporary_bytes(x, w, workspace=1)
    assert held <= 2**20
    assert_close(result, Case([x, w], {}).expected())


@pytest.mark.parametrize("image", [(1100,), (3, 1100)])
def test_a_gradient_of_few_taps_on_long_rows_is_not_split(image):
    taps = (1,) * (len(image) - 1) + (2,)
    arrays = [each + 1j * each[::-1] for each in random_arrays((2, 6, *image), (4, 3, *taps))]
    case = as_operator(Case(arrays, {"num_group": 2, "pad": 1, "dilate": 3}), BACKWARD_WEIGHT)
    with opreg.trace() as calls:
        result = opreg.invoke(BACKWARD_WEIGHT, *case.arrays, **case.params)
    assert calls[0].kernel.startswith("numpy.")
    assert_case(case, [("invoke", result)])


@pytest.mark.parametrize("operator", ["Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT])
def test_one_channel_that_is_last(operator):
    shapes = (2, 9, 7, 1), (1, 3, 2, 1), (1,)
    arrays = [each * (1 + 1j) + 0.5j for each in random_arrays(*shapes)]
    case = as_operator(Case(arrays, {"layout": "channels_last", "stride": 2, "pad": 1}), operator)
    result = opreg.invoke(operator, *case.arrays, backend="via.real_parts", **case.params)
    assert_case(case, [("invoke", result)])
