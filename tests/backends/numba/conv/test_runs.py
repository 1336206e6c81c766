"""The kernel for runs of small bytes, whose sums must be exact for any data."""

import itertools

import numpy as np
import pytest
from cpu_rows import optimise_only_if_native
from registering import registered

import opreg
import opreg.testing
from opreg.testing import reference
from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import CPUS
from opreg_numba._target.dots import PLAIN_PAIRS

NAME = "DynamicQuantizedConvolution"
ROWS = {cpu.name: cpu for cpu in CPUS}
INSTRUCTIONS = {
    "saturating": (ROWS["avx2"], ROWS["avx2"].saturating[0]),
    "unsigned": (ROWS["avx2"], ROWS["avx2"].dots[0]),
    "signed": (ROWS["neon"], ROWS["neon"].dots[0]),
}
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(params=[*INSTRUCTIONS, "this machine's"])
def backend(request, monkeypatch):
    """Yield a backend that runs a twin of each instruction, which does the same on any CPU."""
    if request.param not in INSTRUCTIONS:
        yield "numba.runs"
        return
    cpu, dot = INSTRUCTIONS[request.param]
    twin = dot._replace(needs=(), intrinsic=None, widener=dot.widener and PLAIN_PAIRS)
    cpu = cpu._replace(dots=(PLAIN_PAIRS,), saturating=(twin,))
    optimise_only_if_native(cpu, monkeypatch)
    with registered(*kernels_for(cpu, "row")):
        yield "row.runs"


def check(backend, steps, weight, zero, **others):
    """The data is whole numbers that span 255, so its scale is 1, and all is exact."""
    assert np.ptp(np.append(steps, 0)) == 255
    data, filters = steps[None].astype(np.float32), weight[:, None]
    result = opreg.invoke(
        NAME, data, filters, 1, zero, **others, layout="channels_last", backend=backend
    )
    expected = steps @ (weight.T.astype(int) - zero) + sum(others.values())
    np.testing.assert_array_equal(result, expected.reshape(result.shape))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_no_run_saturates(backend, dtype):
    """Every choice of a few channels meets every sum around the limits, in the worst weights."""
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    weight = random.choice([limits.min, limits.max], (64, 16)).astype(dtype)
    weight[0], weight[1] = limits.min, limits.max
    places = [*itertools.combinations(range(16), 2), *([n, n + 1, n + 8, n + 9] for n in range(7))]
    totals = (-130, -129, -127, 127, 128, 129, 255, 256, 257, 259, -1020, 1020)
    for low in (0, -128, -255):
        rows = np.zeros((len(totals), len(places), 4, 16), int)  # few enough split to stay bytes
        for (at, total), (number, place) in itertools.product(enumerate(totals), enumerate(places)):
            rows[at, number, 0, [*place]] = (total + np.arange(len(place))) // len(place)
        check(backend, rows.reshape(-1, 16).clip(low, low + 255), weight, dtype(limits.max))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("spread", "low"), [(8, -100), (8, 0), (200, -100), (200, 0)])
def test_sizes_around_a_run_a_panel_and_a_box(backend, threads, spread, low):
    random = np.random.default_rng(0)
    for rows, depth, filters in [(1, 16, 64), (2, 200, 2000), (10, 17, 79), (261, 47, 65)]:
        steps = (random.standard_t(2, (rows, depth)) * spread).astype(int).clip(low, low + 255)
        steps[0, 0], steps[-1, -1] = low, low + 255
        weight = random.integers(0, 256, (filters, depth), np.uint8)
        residual = random.integers(9, size=(1, rows, filters))
        with opreg.config(num_threads=threads):
            check(backend, steps, weight, weight[:, 0], bias=np.arange(filters), residual=residual)
            check(backend, steps, np.asfortranarray(weight.view(np.int8)), np.int8(0))


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 9), (np.uint8, 130), (np.int8, -128)])
def test_bytes_in_a_window_that_meets_padding(backend, dtype, zero):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    data = zero + random.standard_t(2, (2, 3, 9, 11, 19)) * 8
    given = {
        "data": data.clip(limits.min, limits.max).astype(dtype),
        "data_scale": 1,
        "data_zero_point": dtype(zero),
        "weight": random.integers(0, 256, (65, 2, 3, 2, 19), np.uint8),
        "weight_scale": 2.0 ** random.integers(-3, 1, 65),
        "weight_zero_point": random.integers(120, 136, 65, np.uint8),
        "output_scale": 128,
        "output_zero_point": np.uint8(100),
        "bias": random.integers(-9000, 9000, 65, np.int32),
    }
    given |= {
        "stride": (1, 2, 3),
        "dilate": (2, 1, 2),
        "pad": (1, (2, -1), 3),
        "layout": "channels_last",
    }
    result = opreg.nd.QuantizedConvolution(**given, backend=backend)
    np.testing.assert_array_equal(result, reference.quantized_convolution(**given), strict=True)


@pytest.mark.parametrize("backend", ["saturating"], indirect=True)
def test_the_kernel_conforms(backend):
    opreg.testing.check(backend, cases=2)
