"""The plugin opreg-pooling 0.1 declared `Pooling` before opreg did. Both must serve its users."""

import importlib
import pickle

import numpy as np
import processes
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import one_node
from record_pooling_plugin import CPU, DATA, FOLDER, WHOLE

import opreg
from opreg.interop.onnx import Session


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("opreg_pooling")


@pytest.fixture
def registered(plugin):
    opreg.register(plugin)
    yield plugin
    opreg.unregister(plugin)


def drawn_calls():
    random = np.random.default_rng(0)
    for _ in range(150):
        rank = random.integers(1, 4)
        kernel, stride = random.integers(1, 5, (2, rank))
        pad = random.integers(kernel)
        params = {
            "kernel": str(tuple(kernel.tolist())),
            "stride": stride,
            "pad": pad,
            "pool_type": str(random.choice(["max", "avg"])),
            "global_pool": random.random() < 0.2,
            "count_include_pad": bool(random.integers(2)),
        }
        shape = (*random.integers(0, 4, 2), *random.integers(np.maximum(kernel - 2 * pad, 1), 9))
        # Whole numbers tie, and their sums are exact in any order.
        data = random.integers(-4, 5, shape).astype(random.choice(["float16", "float32"]))
        if data.size:
            data.flat[random.integers(data.size, size=2)] = np.nan, -np.inf
        yield data, params


def results_and_gradients():
    for data, params in drawn_calls():
        result = opreg.nd.Pooling(data, **params)
        grad = np.arange(result.size).reshape(result.shape) % 5
        yield result, opreg.backward("Pooling", grad, data, **params)["data"]


def test_the_built_in_operator_gives_what_the_plugin_gave(plugin):
    built_in = list(results_and_gradients())
    opreg.register(plugin)
    try:
        for found, expected in zip(built_in, results_and_gradients(), strict=True):
            assert_array_equal(found[0], expected[0], strict=True)
            assert_allclose(found[1], expected[1], 4 * np.finfo(found[1].dtype).eps, strict=True)
    finally:
        opreg.unregister(plugin)


def test_installed_it_keeps_its_name_and_passes_the_kit(tmp_path):
    processes.publish_entry_points(tmp_path, "opreg-pooling", {"pooling": "opreg_pooling"})
    script = f"""
        import sys
        sys.path.append({str(FOLDER)!r})
        import opreg, opreg.testing
        opreg.testing.check("pooling", cases=3)
        print(*(kernel.name for kernel in opreg.kernels("Pooling")))
        print(opreg.infer("Pooling", (1, 1, 4), kernel=3, pad=1).params.pad)
    """
    process = processes.run(script, cwd=tmp_path)
    processes.assert_quiet_success(process)
    assert process.stdout.splitlines() == ["pooling.reduce pooling.taps", "(1,)"]


def test_a_session_still_reaches_the_built_in_operator(registered):
    model, feeds = one_node("MaxPool", [np.float32([[[1, 5, 2]]])], kernel_shape=[2], dilations=[2])
    with opreg.trace() as calls:
        assert Session(model).run(None, feeds)[0].tolist() == [[[2]]]
    assert [call.kernel.partition(".")[2] for call in calls] == ["pool"]


@pytest.mark.parametrize("is_installed", [True, False])
def test_its_pickled_calls_run_with_it_or_without(is_installed, request):
    if is_installed:
        request.getfixturevalue("registered")
    for bound, problem, expected in pickle.loads((FOLDER / "calls.pickle").read_bytes()):
        assert_array_equal(bound(DATA), expected, strict=True)
        assert_array_equal(opreg.invoke(problem.operator, DATA, **problem.params), expected)


def test_its_pickled_declaration_opens(plugin):
    stored = pickle.loads((FOLDER / "operator.pickle").read_bytes())
    assert (stored.params, stored.infer) == (plugin.POOLING.params, plugin.POOLING.infer)


@pytest.mark.parametrize("is_installed", [True, False])
def test_its_tuning_decides_as_long_as_it_is_there(is_installed, request, tmp_path, monkeypatch):
    if is_installed:
        request.getfixturevalue("registered")
    monkeypatch.setenv("OPREG_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("opreg._dispatch.stored.entries.cpu_model", lambda: CPU)
    opreg.tunings.load(FOLDER / "tunings.json")
    with opreg.config(num_threads=1):
        found = opreg.explain("Pooling", DATA, **WHOLE)
    assert (found.chosen, found.tuned) == (
        ("pooling.taps", True) if is_installed else ("numba.pool", False)
    )
