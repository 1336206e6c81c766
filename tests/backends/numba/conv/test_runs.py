"""The kernel for dynamically quantised products, whose sums must be exact for any data."""

import itertools

import numpy as np
import pytest
from cpu_rows import optimise_only_if_native
from registering import registered

import opreg
import opreg.testing
from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import CPUS
from opreg_numba._target.dots import PLAIN_PAIRS

NAME = "DynamicQuantizedConvolution"
ROWS = {cpu.name: cpu for cpu in CPUS}
INSTRUCTIONS = {
    "saturating": (ROWS["avx2"], ROWS["avx2"].saturating[0]),
    "unsigned": (ROWS["avx512"], ROWS["avx512"].dots[0]),
    "signed": (ROWS["neon"], ROWS["neon"].dots[0]),
}
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(params=[*INSTRUCTIONS, "this machine's"])
def backend(request, monkeypatch):
    """Yield a backend that runs a twin of each instruction, which does the same on any CPU."""
    if request.param not in INSTRUCTIONS:
        yield "numba"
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
    """Every choice of a few channels meets every sum around the limit, in the worst weights."""
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    weight = random.choice([limits.min, limits.max], (19, 16)).astype(dtype)
    weight[0], weight[1] = limits.min, limits.max
    places = [*itertools.combinations(range(16), 2), *np.argsort(random.random((99, 16)))[:, :5]]
    for low in (0, -128, -255):
        rows = [np.full(16, low), np.full(16, low + 255), np.resize([low, low + 255], 16)]
        for total, place in itertools.product((-130, -129, -127, 127, 128, 129, 135), places):
            rows.append(np.zeros(16, int))
            rows[-1][[*place]] = (total + np.arange(len(place))) // len(place)
        check(backend, np.clip(rows, low, low + 255), weight, dtype(limits.max))


@pytest.mark.parametrize("threads", [1, 2])
def test_sizes_around_a_run_a_panel_and_a_box(backend, threads):
    random = np.random.default_rng(0)
    for rows, depth, filters in [
        (1, 2, 1),
        (3, 15, 17),
        (2, 200, 2000),
        (9, 17, 63),
        (261, 48, 65),
    ]:
        steps = (random.standard_t(2, (rows, depth)) * 8).astype(int).clip(-100, 155)
        steps[0, 0], steps[-1, -1] = -100, 155
        weight = random.integers(0, 256, (filters, depth), np.uint8)
        added = {
            "bias": np.arange(filters),
            "residual": random.integers(9, size=(1, rows, filters)),
        }
        with opreg.config(num_threads=threads):
            check(backend, steps, weight, weight[:, 0], **added)
            check(backend, steps, np.asfortranarray(weight.view(np.int8)), np.int8(0))


@pytest.mark.parametrize("backend", ["saturating"], indirect=True)
def test_the_kernel_conforms(backend):
    opreg.testing.check(backend, operator=NAME, cases=3)
