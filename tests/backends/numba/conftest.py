import numpy as np
import pytest
from cpu_rows import emulated

from opreg_numba._target.cpu import CPUS


@pytest.fixture(params=CPUS, ids=lambda cpu: cpu.name, scope="module")
def cpu(request):
    """Register the kernels for each row of the CPU table in turn, as the backend "row"."""
    with emulated(request.param):
        yield request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)
