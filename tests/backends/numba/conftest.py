import numpy as np
import pytest
from cpu_rows import optimise_only_if_native
from registering import registered

from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import CPUS


@pytest.fixture(params=CPUS, ids=lambda cpu: cpu.name, scope="module")
def registered_cpu(request):
    with registered(*kernels_for(request.param, "row")):
        yield request.param


@pytest.fixture
def cpu(registered_cpu, monkeypatch):
    """Register the kernels for each row of the CPU table in turn, as the backend "row"."""
    optimise_only_if_native(registered_cpu, monkeypatch)
    return registered_cpu


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)
