"""Priority, preference, forcing, and what `explain` says of them."""

import numpy as np
import pytest

import opreg
from opreg import when

ONES = np.ones(2)


def answering(value):
    return lambda problem: lambda data, gain: np.full_like(data, value)


def answer(**options):
    return opreg.invoke("Affine", ONES, ONES, **options)[0]


@pytest.mark.parametrize("names", [("a.one", "b.one"), ("b.one", "a.one")])
def test_the_highest_priority_wins_and_ties_go_by_name(offer, names):
    offer("a.low", answering(0), priority=1)
    for name in names:
        offer(name, answering(name == "a.one"), priority=2)
    assert answer() == 1
    assert [kernel.name for kernel in opreg.kernels("Affine")] == ["a.one", "b.one", "a.low"]


def test_forcing_skips_prefers_but_not_requires(offer):
    offer("slow.any", answering(1))
    offer(
        "fast.wide", answering(2), priority=5, requires=[when.power(1)], prefers=[when.width(min=8)]
    )
    assert (answer(), answer(backend="fast"), answer(backend="fast.wide")) == (1, 2, 2)
    assert opreg.invoke("Affine", np.ones(8), np.ones(8))[0] == 2
    with pytest.raises(opreg.NoKernelError) as caught:
        answer(backend="fast", power=2)
    assert "fast.wide needs power 1, got 2" in str(caught.value)
    assert "can run it: slow.any" in str(caught.value)


def test_a_forced_backend_picks_its_preferred_kernel(offer):
    offer("mine.wide", answering(1), priority=5, prefers=[when.width(min=8)])
    offer("mine.any", answering(2))
    offer("other.top", answering(3), priority=9)
    assert answer(backend="mine") == 2


def test_a_kernel_that_is_not_preferred_runs_if_no_other_can(offer):
    offer("mine.wide", answering(1), prefers=[when.width(min=8)])
    assert answer() == 1


def test_a_parameter_added_later_never_reaches_an_older_kernel(offer):
    offer("mine.old")
    with pytest.raises(opreg.NoKernelError, match="needs sign Plus, got Minus"):
        answer(sign="minus")


def test_transforms_take_neither_strict_calls_nor_integers(offer):
    offer("mine.direct", answering(1))
    offer("mine.fft", answering(2), priority=5, transform=True)
    assert answer() == 2
    with opreg.config(accuracy="strict"):
        assert answer() == 1
    assert opreg.invoke("Affine", [1], [1]) == [1]


def test_explain_gives_every_kernels_standing_and_creates_nothing(offer, log):
    offer("mine.square", priority=9, requires=[when.power(2)])
    offer("mine.wide", priority=5, prefers=[when.width(min=8)])
    offer("mine.last", priority=-1)
    explanation = opreg.explain("Affine", (3, 2), [0.5, 2.0], constants=["gain"])
    assert explanation.chosen == "logged.full"
    assert explanation.problem.constants == ("gain",)
    others = [row for row in explanation.candidates if row.kernel != "logged.full"]
    assert [(row.kernel, row.eligible, row.reason) for row in others] == [
        ("mine.square", False, "needs power 2, got 1"),
        ("mine.wide", True, "prefers width at least 8, got 2"),
        ("mine.last", True, "ranks below logged.full"),
    ]
    assert all(row.reason in str(explanation) for row in explanation.candidates)
    assert opreg.explain("Affine", (2,), (2,), backend="mine.square").chosen is None
    assert log.created == []
