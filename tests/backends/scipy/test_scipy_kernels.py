"""Where the SciPy kernels apply, and the FFT kernel across its blocks."""

import numpy as np
import pytest
import scipy.fft
from conv_cases import Case, assert_case, eligible_kernels, random_arrays, temporary_bytes
from processes import assert_quiet_success, run

import opreg
from opreg import TensorSpec


@pytest.mark.parametrize(
    ("data", "weight", "dtype", "is_chosen"),
    [
        ((1, 1, 900, 700), (1, 1, 41, 41), "float64", True),
        ((1, 1, 900, 700), (1, 1, 7, 7), "float64", False),
        ((1, 1, 500_000), (1, 1, 2000), "float32", True),
        ((1, 1, 500_000), (1, 1, 40), "float32", False),
        ((1, 1, 500_000), (1, 1, 400), "complex64", True),
        ((1, 1, 500_000), (1, 1, 40), "complex64", False),
        ((1, 1, 2010), (1, 1, 2000), "float32", False),
        ((8, 96, 40, 40), (96, 96, 3, 3), "float32", False),
        ((1, 1, 500_000), (1, 1, 2000), "int64", False),
    ],
)
def test_the_fft_is_chosen_for_long_kernels(data, weight, dtype, is_chosen):
    with opreg.config(num_threads=1):
        chosen = opreg.explain("Convolution", TensorSpec(data, dtype), weight).chosen
    assert (chosen == "scipy.fft") == is_chosen


def test_direct_takes_every_undilated_float_problem_and_says_why_not_others():
    shapes = (2, 9, 9, 4), (6, 3, 3, 2)
    params = {"groups": 2, "stride": 2, "pad": 1, "pad_mode": "reflect", "layout": "NHWC"}
    assert "scipy.direct" in eligible_kernels(*shapes, activation="relu", **params)
    with pytest.raises(opreg.NoKernelError, match=r"needs dilate \(1, 1\), got \(2, 2\)"):
        opreg.invoke(
            "Convolution", *random_arrays(*shapes), dilate=2, backend="scipy.direct", **params
        )


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("workspace", [64, 0.5])
@pytest.mark.parametrize(
    ("data", "weight", "params"),
    [
        ((1, 1, 30_001), (1, 1, 130), {"pad": "same_upper"}),
        ((3, 4, 5000), (6, 2, 33), {"num_group": 2, "stride": 3, "dilate": 2, "pad": ((70, -5),)}),
        ((1, 2, 260, 131), (2, 2, 9, 6), {"stride": (1, 2), "pad": 4}),
        ((1, 1, 5100), (1, 1, 5000), {}),
    ],
)
def test_the_fft_joins_its_blocks_within_the_workspace(data, weight, params, workspace, dtype):
    case = Case(random_arrays(data, weight, weight[:1], dtype=dtype), params)
    result, held = temporary_bytes(*case.arrays, backend="scipy.fft", workspace=workspace, **params)
    assert_case(case, [("scipy.fft", result)])
    assert held <= workspace * 2**20


def test_each_channel_is_transformed_once_on_the_configured_threads(monkeypatch):
    planes, workers, rfft = [], set(), scipy.fft.rfft

    def counting(samples, *axis, **options):
        planes.append(samples[..., 0, 0].size)
        workers.add(options["workers"])
        return rfft(samples, *axis, **options)

    monkeypatch.setattr(scipy.fft, "rfft", counting)
    with opreg.config(num_threads=3, backend="scipy.fft"):
        opreg.invoke("Convolution", *random_arrays((2, 3, 16, 16), (5, 3, 9, 9)))
    assert (sum(planes), workers) == (2 * 3 + 5 * 3, {3})


def test_a_nan_in_the_last_block_is_recomputed_with_the_bias_added_once():
    case = Case(random_arrays((1, 1, 100_000), (1, 1, 50), (1,)), {"activation": "relu6"})
    case.arrays[0][0, 0, -3] = np.nan
    with opreg.config(backend="scipy.fft"):
        result = opreg.invoke("Convolution", *case.arrays, workspace=1, **case.params)
    assert_case(case, [("scipy.fft", result)])


def test_choosing_the_fft_imports_no_scipy_and_running_it_no_scipy_signal():
    script = """
import sys, numpy, opreg
x, w = numpy.ones((1, 1, 100_000)), numpy.ones((1, 1, 4000))
with opreg.config(num_threads=1):
    print(opreg.explain("Convolution", x, w).chosen, "scipy" in sys.modules)
    opreg.invoke("Convolution", x, w)
print("scipy.fft" in sys.modules, "scipy.signal" in sys.modules)
"""
    process = run(script)
    assert_quiet_success(process)
    assert process.stdout.split() == ["scipy.fft", "False", "True", "False"]


def test_direct_holds_nothing_for_each_image_of_a_batch():
    arrays = random_arrays((6000, 1, 3), (1, 1, 3))
    result, held = temporary_bytes(*arrays, backend="scipy.direct", workspace=0.1)
    assert held <= 0.1 * 2**20
    assert_case(Case(arrays, {}), [("scipy.direct", result)])


@pytest.mark.parametrize(("taps", "is_chosen"), [(16_000, True), (16, False)])
def test_a_long_kernel_reaches_the_fft_in_deconvolution_and_both_gradients(taps, is_chosen):
    data, weight, grad = (1, 1, 200_000), (1, 1, taps), (1, 1, 200_001 - taps)
    with opreg.config(num_threads=1):
        choices = [
            opreg.explain("Deconvolution", data, weight),
            opreg.explain("Deconvolution", data, weight, stride=2),
            opreg.explain("ConvolutionBackwardData", grad, weight, data_shape=data),
            opreg.explain("ConvolutionBackwardWeight", grad, data, kernel=taps),
        ]
    assert [each.chosen == "scipy.fft" for each in choices] == [is_chosen] * 4
