"""Kernels that call opreg, lack their library or fail."""

import numpy as np
import pytest

import opreg

ONES = np.ones(2)


def answering(value):
    return lambda problem: lambda data, gain: np.full_like(data, value)


def answer(**options):
    return opreg.invoke("Affine", ONES, ONES, **options)[0]


def test_a_kernel_may_invoke_without_being_forced_back_to_itself(offer):
    offer("base.plain", answering(3), priority=5)
    offer("outer.twice", lambda problem: lambda data, gain: 2 * opreg.invoke("Affine", data, gain))
    with opreg.config(backend="outer"):
        assert answer() == 6


def test_a_missing_library_warns_once_and_another_kernel_runs(offer):
    def create_op(problem):
        raise ImportError("no module named heavy")

    offer("base.plain", answering(1))
    offer("heavy.fast", create_op, priority=5)
    with pytest.raises(opreg.NoKernelError, match="no module named heavy"):
        answer(backend="heavy")
    with pytest.warns(RuntimeWarning, match=r"heavy\.fast") as warned:
        assert (answer(), answer(power=2)) == (1, 1)
    assert len(warned) == 1


@pytest.mark.parametrize(
    ("create_op", "message"),
    [
        (lambda problem: 1 / 0, "raised ZeroDivisionError"),
        (lambda problem: None, "not an Op or function"),
        (lambda problem: lambda data, gain: 1 / 0, "raised ZeroDivisionError"),
        (lambda problem: lambda data, gain: data[:1], r"returned shape \(1,\)"),
        (lambda problem: lambda data, gain: np.float32(data), "returned dtype float32"),
    ],
)
def test_a_faulty_kernel_is_named(offer, create_op, message):
    offer("mine.faulty", create_op)
    with pytest.raises(opreg.PluginError, match=rf"kernel mine\.faulty.*{message}"):
        answer()
