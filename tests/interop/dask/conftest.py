"""Runs Dask's tasks in the test's own thread, on kernels that need no compiling."""

import dask
import pytest

import opreg

CONV = "Convolution"


@pytest.fixture(autouse=True, scope="module")
def _in_this_thread_and_without_compiling():
    with dask.config.set(scheduler="synchronous"), opreg.config(backend="numpy"):
        yield


@pytest.fixture
def spy():
    """The problems that reach a kernel named spy.direct."""
    problems = []

    def create_op(problem):
        problems.append(problem)
        return lambda *arrays: opreg.invoke(CONV, *arrays, backend="numpy", **problem.params)

    class Plugin:
        @opreg.hookimpl
        def opreg_kernels(self):
            return [opreg.Kernel("spy.direct", CONV, create_op, priority=-1)]

    opreg.register(Plugin)
    yield problems
    opreg.unregister(Plugin)
