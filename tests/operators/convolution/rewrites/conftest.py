import pytest

from opreg._operators.convolution.rewrites import piece_size


@pytest.fixture(scope="module")
def tiny_pieces():
    """Let a tiny `workspace` split even the small problems that tests draw."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(piece_size, "_SMALLEST_BUDGET_BYTES", 0)
        yield
