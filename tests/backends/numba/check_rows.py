"""The kit on every CPU row, optimised. It takes an hour, so only `make test-rows` runs it."""

import pytest

import opreg.testing
from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import CPUS


@pytest.mark.filterwarnings("error::UserWarning")  # the rows are registered as a plugin is
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("row", CPUS, ids=lambda row: row.name)
def test_the_kit(row, seed, plug):
    plug(*kernels_for(row, "row"))
    opreg.testing.check("row", seed=seed)
