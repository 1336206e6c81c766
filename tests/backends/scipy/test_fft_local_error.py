"""The FFT kernel's error is small beside each output's own sum of abs(x w)."""

import numpy as np
import pytest
from conv_cases import temporary_bytes

import opreg


def fill_value(x, w):
    x.flat[x.size // 3] = 1e20


def causal_mask(x, w):
    x[..., x.shape[-1] // 2 :] *= 1e9
    w[0, ..., w.shape[-1] // 2 :] = 0


def single_point(x, w):
    x[...], w[...] = 0, 1
    x.flat[x.size // 2] = 1


def silence(x, w):
    x[..., x.shape[-1] // 4 : -20] = 0


def sparse_and_positive(x, w):
    x[...], w[...] = abs(x) * (abs(x) > 3), abs(w) * (abs(w) > 1)


def fading(x, w):
    x *= np.logspace(0, -12, x.shape[-1])


def narrow_bell(x, w):
    single_point(x, w)
    w *= np.exp(-(np.linspace(-7, 7, w.shape[-1]) ** 2))


def one_tap(x, w):
    w[...] = 0
    w[-1].flat[5] = 1


def chirp_in_faint_noise(x, w):
    taps = w.shape[-1]
    w[...] = np.cos(np.arange(taps) ** 2 * 1.5 / taps)
    x *= 1e-4
    x[..., :taps] += w.reshape(-1, taps)[0]


KINDS = [
    *(fill_value, causal_mask, single_point, silence, sparse_and_positive),
    *(fading, narrow_bell, one_tap, chirp_in_faint_noise),
]
CALLS = {
    "long": ("Convolution", (1, 1, 12_000), (1, 1, 2500), {"pad": 2499}),
    "image": ("Convolution", (1, 1, 90, 140), (1, 1, 41, 41), {"pad": 20}),
    "groups": (
        "Convolution",
        (2, 4, 3000),
        (6, 2, 150),
        {"num_group": 2, "stride": 2, "dilate": 3},
    ),
    "tiles": ("Convolution", (1, 3, 4000), (2, 3, 700), {"workspace": 0.1}),
    "transposed": ("Deconvolution", (1, 2, 2000), (2, 2, 600), {"stride": 3}),
    "gradient": (
        "ConvolutionBackwardData",
        (1, 1, 3001),
        (1, 1, 1000),
        {"data_shape": (1, 1, 4000)},
    ),
}


def operands(kind, data, weight, dtype):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=data), rng.normal(size=weight)
    kind(x, w)
    if np.dtype(dtype).kind == "c":
        x, w = x * (0.6 + 0.8j), w * (1 - 1j)
    return x.astype(dtype), w.astype(dtype)


def exact_and_scale(operator, x, w, params):
    wide = [each.astype(np.result_type(each, np.float64)) for each in (x, w)]
    params = params | {"backend": "numpy.im2col", "workspace": 16}
    return [opreg.invoke(operator, *pair, **params) for pair in (wide, map(abs, wide))]


def assert_local(kind, call, dtype, tolerance):
    operator, data, weight, params = CALLS[call]
    x, w = operands(kind, data, weight, dtype)
    exact, scale = exact_and_scale(operator, x, w, params)
    result = opreg.invoke(operator, x, w, backend="scipy.fft", **params)
    assert (abs(result - exact) <= tolerance * scale).all()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", KINDS)
def test_error_is_local_in_float32(kind, call):
    assert_local(kind, call, "float32", 1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("complex64", 1e-3)])
@pytest.mark.parametrize("kind", KINDS)
def test_error_is_local_in_other_dtypes(kind, dtype, tolerance):
    assert_local(kind, "gradient", dtype, tolerance)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_window_of_zeros_gives_exactly_the_finished_bias_channels_last(dtype):
    x, w = np.zeros((1, 120, 120, 2), dtype), np.ones((2, 41, 41, 2), dtype)
    x[0, 60, 60, 1] = 1000
    bias, residual = np.array([0, 0.25], dtype), np.full((1, 120, 120, 2), 0.5, dtype)
    params = {"pad": 20, "layout": "NHWC", "activation": "relu6", "backend": "scipy.fft"}
    expected = residual + bias
    expected[0, 40:81, 40:81] = 6
    np.testing.assert_array_equal(opreg.nd.Convolution(x, w, bias, residual, **params), expected)


@pytest.mark.parametrize("kind", [silence, one_tap, single_point])
def test_silence_and_chance_zeros_need_no_direct_kernel(kind):
    x, w = operands(kind, (1, 1, 100_000), (1, 1, 4000), "float32")
    with opreg.config(num_threads=1), opreg.trace() as calls:
        opreg.invoke("Convolution", x, w)
    assert [call.kernel for call in calls] == ["scipy.fft"]


@pytest.mark.parametrize("workspace", [0.5, 4])
@pytest.mark.parametrize("kind", [fill_value, silence, fading])
def test_mending_keeps_to_the_workspace(kind, workspace):
    arrays = operands(kind, (1, 1, 60_000), (1, 1, 3000), "float32")
    _, held = temporary_bytes(*arrays, backend="scipy.fft", workspace=workspace)
    assert held <= workspace * 2**20
