import numpy as np
import pytest

import opreg
from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import CPUS


@pytest.fixture(params=CPUS, ids=lambda cpu: cpu.name, scope="module")
def cpu(request):
    """Register the kernels for each row of the CPU table in turn, as the backend "row"."""

    class Plugin:
        @opreg.hookimpl
        def opreg_kernels(self):
            return kernels_for(request.param, "row")

    plugin = Plugin()
    opreg.register(plugin)
    yield request.param
    opreg.unregister(plugin)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)
