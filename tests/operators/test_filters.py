import numpy as np
import pytest

import opreg
from opreg.testing import check


def test_each_pass_is_cut_to_the_outputs_dtype():
    x, halves = np.uint8([[1, 2], [3, 6]]), np.array([0.5, 0.5, 2.0, 2.0])
    params = {"kernel": (2, 2), "shape": (1, 1), "passes": (1, 0)}
    assert opreg.invoke("Filter", x, halves, **params).item() == 2 * (1 + 4)
    assert opreg.invoke("Filter", x, halves, to="float32", **params).item() == 2 * (1.5 + 4.5)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"kernel": (2, 2, 2)}, "kernel needs one value for each of 2 axes"),
        ({"kernel": (2, 2), "passes": (0,)}, "passes must name each axis"),
        ({"kernel": (2, 3)}, r"weights must have the shape \(6,\)"),
        ({"modes": ("zeros", "zeros")}, "each must be one of constant"),
    ],
)
def test_a_filter_that_does_not_fit_is_refused(params, words):
    with pytest.raises(opreg.OpregError, match=words):
        opreg.invoke("Filter", np.ones((4, 4)), np.ones(4), **params)


def test_outputs_beyond_the_signal_are_refused():
    with pytest.raises(opreg.ShapeError, match="5 outputs read 9 samples"):
        opreg.invoke("Polyphase", np.ones((1, 8)), np.ones((2, 3)), count=5, down=3)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("operator", ["Filter", "Polyphase"])
def test_the_kernels_conform(backend, operator):
    check(backend, operator=operator, cases=30)
