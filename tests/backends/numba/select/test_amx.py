"""Where AMX is chosen, and what happens where it is missing. No test here needs it."""

import logging

import numpy as np
import pytest
from conv_cases import random_arrays

import opreg
from opreg_numba._jit.matrices import _Twin
from opreg_numba._micro import matrix_tile
from opreg_numba._select.kernels import kernels_for
from opreg_numba._target import amx
from opreg_numba._target.cpu import AMX, CPUS, host, with_caches

BOUND = {"constants": ["weight"], "backend": "row"}
LAYER = "FullyConnected", (128, 384), (1536, 384)


@pytest.fixture
def system(monkeypatch):
    """Return a function that sets the system's answer to a request for AMX."""
    amx.why_refused.cache_clear()
    yield lambda error: monkeypatch.setattr(amx, "_arch_prctl", lambda *_: error)
    amx.why_refused.cache_clear()


@pytest.mark.parametrize(
    ("operator", "data", "weight", "params", "is_chosen"),
    [
        (*LAYER, {}, True),
        ("FullyConnected", (8, 256), (256, 256), {}, False),
        *(("FullyConnected", (rows, 576), (192, 576), {}, True) for rows in (1, 8, 12)),
        ("FullyConnected", (500, 8), (8, 8), {}, False),
        ("Convolution", (1, 128, 30, 30), (256, 128, 3, 3), {"stride": 2}, True),
        ("Convolution", (1, 256, 56, 56), (256, 256, 3, 3), {}, True),
        ("Convolution", (1, 256, 14, 14), (1024, 256, 1, 1), {}, True),
        ("Convolution", (1, 64, 30, 30), (64, 1, 3, 3), {"num_group": 64}, False),
    ],
)
def test_the_choice(plug, system, operator, data, weight, params, is_chosen):
    system(None)
    plug(*kernels_for(AMX, "row"))
    chosen = opreg.explain(operator, data, weight, **params, **BOUND).chosen
    assert ("split" in chosen) == is_chosen
    with opreg.config(accuracy="strict"):
        assert "split" not in opreg.explain(operator, data, weight, **params, **BOUND).chosen


@pytest.mark.parametrize(
    ("operator", "shapes", "is_chosen"),
    [
        ("MatMul", [(200, 300), (300, 400)], True),
        ("MatMul", [(4, 3000), (3000, 4000)], False),
        ("MatMul", [(99, 12, 12), (99, 12, 12)], False),
        ("Attention", [(1, 6, 400, 64)] * 3, True),
        ("Attention", [(1, 6, 20, 32)] * 3, False),
        ("Attention", [(1, 32, 1, 64), (1, 1, 900, 64), (1, 1, 900, 64)], False),
    ],
)
def test_the_choice_for_two_fresh_factors(plug, system, operator, shapes, is_chosen):
    system(None)
    plug(*kernels_for(AMX, "row"))
    assert ("split" in opreg.explain(operator, *shapes, backend="row").chosen) == is_chosen


@pytest.mark.parametrize(
    ("channels", "kernel", "is_chosen"), [(256, 1, True), (16, 1, False), (64, 3, False)]
)
def test_the_choice_for_a_weights_gradient(plug, system, channels, kernel, is_chosen):
    system(None)
    plug(*kernels_for(AMX, "row"))
    shapes, params = [(8, channels, 28, 28)] * 2, {"kernel": kernel, "pad": kernel // 2}
    chosen = opreg.explain("ConvolutionBackwardWeight", *shapes, **params, backend="row").chosen
    assert ("split" in chosen) == is_chosen


@pytest.mark.parametrize(
    ("cpu", "error", "flags", "reason"),
    [
        (CPUS[0], None, None, "a CPU without it"),
        (AMX, "Linux refuses it", None, "since Linux refuses it"),
        (AMX, None, "-amx-tile", "since Numba's settings leave it out"),
    ],
)
def test_without_it_the_other_kernels_run(
    plug, system, monkeypatch, caplog, cpu, error, flags, reason
):
    system(error)
    monkeypatch.setattr("opreg_numba._target.features._numba_flags", lambda: ([flags], True))
    plug(*kernels_for(cpu, "row"))
    with caplog.at_level(logging.INFO, "opreg"):
        explanation = opreg.explain(*LAYER, **BOUND)
    assert "split" not in explanation.chosen
    assert reason in next(row.reason for row in explanation.candidates if row.kernel == "row.split")
    assert caplog.text.count(reason) == (cpu is AMX)


def test_a_wrong_trial_product_leaves_the_work_to_the_other_kernels(plug, monkeypatch):
    def add_product(self, instruction, sums, left, right):
        right_way(self, instruction, sums, right, left)

    right_way = _Twin.add_product
    monkeypatch.setattr(_Twin, "add_product", add_product)
    monkeypatch.setattr(matrix_tile._one_step, "_compiled", {})
    monkeypatch.setattr("opreg_numba._jit.code_cache.load", lambda path: None)
    monkeypatch.setattr("opreg_numba._jit.code_cache.save", lambda *_, **__: None)
    matrix_tile.why_broken.cache_clear()
    cpu = host()._replace(matrix=amx.Unit.TWIN, hertz=1e15)  # so that it underbids the built-in row
    plug(*(kernel for kernel in kernels_for(cpu, "row") if kernel.name == "row.split"))
    x, w = random_arrays((64, 64), (64, 64))
    try:
        with pytest.warns(match="a trial product on AMX came out wrong"), opreg.trace() as calls:
            result = opreg.nd.FullyConnected(x, w)
    finally:
        matrix_tile.why_broken.cache_clear()
    assert calls[0].kernel != "row.split"
    np.testing.assert_allclose(result, x @ w.T, atol=1e-3)


def test_the_caches_are_read_from_the_machine(tmp_path):
    assert with_caches(AMX, tmp_path) == AMX
    caches = (
        (1, "Data", "64K"),
        (1, "Instruction", "32K"),
        (2, "Unified", "?"),
        (3, "Unified", "327680K"),
    )
    for index, cache in enumerate(caches):
        (folder := tmp_path / f"index{index}").mkdir()
        for name, value in zip(("level", "type", "size"), cache, strict=True):
            (folder / name).write_text(f"{value}\n")
    assert with_caches(AMX, tmp_path) == AMX._replace(l1=2**16)
