"""The backend on array-api-strict's devices. The tests of all convolution kernels run it too."""

import array_api_strict as xp
import numpy as np
import pytest
from conv_cases import assert_case, held_by, random_arrays
from device_cases import FLOAT_OPERATORS, check_example
from processes import assert_quiet_success
from processes import run as run_apart
from scipy import ndimage, special
from workspace_cases import large_case

import opreg
import opreg.testing
from opreg import nd
from opreg.extend import device_of

DEVICE, NARROW = (device_of(xp.ones(1, device=xp.Device(n))) for n in ("device1", "no_float64"))


def run(operator, *arrays, on=DEVICE, **params):
    return on.to_numpy(opreg.invoke(operator, *map(on.from_numpy, arrays), **params))


@pytest.mark.parametrize("operator", FLOAT_OPERATORS)
def test_every_float_operator_runs_on_a_device_with_no_float64(operator):
    check_example(NARROW, operator)


@pytest.mark.parametrize(
    ("operator", "name", "layout"),
    [
        ("Convolution", "a large image", "channels_first"),
        ("Deconvolution", "many filters", "channels_last"),
        ("ConvolutionBackwardWeight", "a deep sum", "channels_first"),
    ],
)
def test_a_call_keeps_to_its_workspace(operator, name, layout):
    case = large_case(operator, name, layout, workspace=1)
    given = list(map(DEVICE.from_numpy, case.arrays))
    result, held = held_by(lambda: np.from_dlpack(opreg.invoke(operator, *given, **case.params)))
    assert held <= 2**20
    assert_case(case, [(name, result)])


@pytest.mark.parametrize(
    ("operator", "shapes", "params"),
    [
        ("Attention", [(2, 4, 9, 3), *[(2, 2, 11, 3)] * 2, (4, 9, 11)], {"causal": True}),
        ("Pooling", [(2, 3, 9, 8)], {"kernel": 3, "pad": 1, "stride": 2, "pool_type": "avg"}),
        ("PoolingBackward", [(2, 3, 7, 6), (2, 3, 9, 8)], {"kernel": 3}),
        ("Pooling", [(2, 3, 90)], {"kernel": 50, "pad": 9, "stride": 4}),
        ("Convolution", [(2, 3, 90), (2, 3, 50)], {"pad": 9, "stride": 4, "dilate": 2}),
        ("Polyphase", [(3, 40), (3, 4)], {"down": 2, "first": 4}),
    ],
)
def test_small_tiles_give_the_result_of_the_whole(operator, shapes, params, monkeypatch):
    for module in ("_filters", "_pooling", "_products"):
        monkeypatch.setattr(f"opreg_array_api.{module}.USUAL_BYTES", 1000)
    arrays = random_arrays(*shapes, dtype="float64")
    expected = opreg.invoke(operator, *arrays, **params, backend="numpy")
    np.testing.assert_allclose(run(operator, *arrays, **params), expected, atol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_a_library_with_no_erf_keeps_the_digits_of_tiny_results(dtype, tolerance):
    x = np.concatenate([np.linspace(-8, 8, 999), [1e-9, np.inf, -np.inf, np.nan]]).astype(dtype)
    found = run("SpecialFunction", x, function="normal_cdf")
    np.testing.assert_allclose(found, special.ndtr(x.astype(float)), rtol=tolerance)
    found = run("Elementwise", x, program="v0 = erf(x0)")
    np.testing.assert_allclose(found, special.erf(x.astype(float)), rtol=tolerance)


def test_a_filter_keeps_its_digits_with_no_float64():
    field = (101325 + 30 * np.sin(np.arange(50) / 9)).astype(np.float32)
    weights = np.float32([0.3, 0.7, -2, 0.7, 0.3])
    found = run("Filter", field, weights, start=-2, modes="replicate", on=NARROW)
    expected = ndimage.correlate1d(field, weights, mode="nearest")
    np.testing.assert_allclose(found, expected, rtol=3e-7)


@pytest.mark.parametrize("scale", [1e-30, 1e37])
def test_no_square_overflows_or_vanishes_with_no_float64(scale):
    x = np.float32([[3, 4] * 32]) * np.float32(scale)
    np.testing.assert_allclose(run("Reduce", x, kind="mean", on=NARROW), 3.5 * scale, rtol=1e-6)
    np.testing.assert_allclose(run("Reduce", x[:, :2], kind="norm", on=NARROW), 5 * scale, 1e-6)
    np.testing.assert_allclose(run("LayerNorm", x, eps=0, on=NARROW), [[-1, 1] * 32], rtol=1e-5)


@pytest.mark.parametrize("dtypes", ["Ff", "fF", "FF"])
@pytest.mark.parametrize(("operator", "shape"), [("Filter", (2, 3)), ("Polyphase", (3, 2))])
def test_complex_filters_are_split_into_real_parts(operator, shape, dtypes):
    arrays = [random_arrays(s, dtype=d)[0] for s, d in zip([(4, 9), shape], dtypes, strict=True)]
    expected = opreg.invoke(operator, *arrays, backend="numpy")
    np.testing.assert_allclose(run(operator, *arrays), expected, atol=1e-5)


def test_a_constant_keeps_the_sign_of_its_zero():
    assert run("Elementwise", np.float32([1]), program="v0 = div(x0, -0.0)") == [-np.inf]


def test_cupys_arrays_stay_on_their_device_and_no_call_waits():
    script = """import pretended_cupy, cupy, device_cases, opreg.testing
with cupy.cuda.Device(1):
    x = cupy.ones((2, 2, 5), "float32")
y = opreg.nd.Convolution(x, x, pad=2, pad_mode="reflect", activation="gelu")
opreg.backward("Softmax", y, opreg.nd.LayerNorm(y, out=y, accumulate=True))
assert y.device.id == 1 and not pretended_cupy.waits
for operator in device_cases.FLOAT_OPERATORS:
    device_cases.check_example(opreg.extend.device_of(x), operator)
opreg.testing.check("array_api.softmax", device="cupy:cuda:1", cases=1)
assert opreg.compare("Softmax", x)[0].ok"""
    assert_quiet_success(run_apart(script))


def test_a_result_that_the_device_cannot_hold_is_refused():
    with pytest.raises(opreg.DTypeError, match=r"needs float64, which .*no_float64 does not"):
        nd.Cast(NARROW.from_numpy(np.float32([1])), to="float64")
