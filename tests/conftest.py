"""Keeps the run apart from the user's settings and cache, and makes property tests repeatable."""

import gc
import os
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from packaging.version import Version
from processes import make_cache

# BLAS's threads would spin on the cores of the other workers. test_blas_threads.py gives it some.
# This is read as NumPy is imported, which another conftest.py may do before `pytest_configure`.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile(
    "opreg",
    derandomize=True,
    deadline=None,  # a kernel's first call may compile
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("opreg")


def pytest_configure(config):
    """Set the environment before any test module is imported. Subprocesses inherit it."""
    config.addinivalue_line("markers", "judged_by(package, oldest): skip if it is too old to judge")
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    for name in list(os.environ):
        if name.startswith("OPREG_") and name != "OPREG_TEST_CACHE_DIR":
            patch.delenv(name)
    folder = tempfile.TemporaryDirectory(prefix="opreg-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    # xdist's workers start later, and so find the folder that their controller has named here.
    patch.setenv("OPREG_TEST_CACHE_DIR", os.getenv("OPREG_TEST_CACHE_DIR") or folder.name)
    patch.setenv("OPREG_CACHE_DIR", str(make_cache(Path(folder.name, "own"))))
    # Without bytecode, each of some hundred subprocesses would parse all of opreg again.
    patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    patch.setenv("ORT_DISABLE_TELEMETRY", "1")
    gc.set_threshold(20_000)  # at the usual one, the collector takes a twentieth of the run


def pytest_collection_finish():
    """Spare the garbage collector the modules and the tests, which all live to the end."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    for mark in item.iter_markers("judged_by"):
        package, oldest = mark.args
        if Version(version(package)) < Version(oldest):
            pytest.skip(f"before {oldest}, {package} lacks these cases or gets them wrong")


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Give the test a tuning store of its own, and return its path."""
    monkeypatch.setenv("OPREG_CACHE_DIR", str(make_cache(tmp_path / "cache")))
    return tmp_path / "cache" / "tunings.json"


@pytest.fixture
def plug():
    """Register kernels and operators as one plugin."""
    from registering import registered  # it imports opreg, so not before `pytest_configure`

    with ExitStack() as plugins:
        yield lambda *parts: plugins.enter_context(registered(*parts))


@pytest.fixture
def weights_on_the_heap(monkeypatch):
    """Let tracemalloc see packed weights, which otherwise have pages of their own."""
    monkeypatch.setattr("opreg_numba._runtime.scratch._MIN_MAPPED_BYTES", sys.maxsize)
