"""The conformance kit on every CPU row. It takes an hour, so only `make test-rows` runs it."""

import pytest

import opreg.testing


@pytest.mark.filterwarnings("error::UserWarning")  # the rows are registered as a plugin is
@pytest.mark.parametrize("seed", range(3))
def test_the_kit(cpu, seed):
    opreg.testing.check("row", seed=seed)
