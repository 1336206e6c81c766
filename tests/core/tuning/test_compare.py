"""`compare`: a row for each eligible kernel, whatever it does."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

import opreg
from opreg import when

CALL = ("Affine", (2, 3), (3,))


def never_ending(*arrays, **params):
    while True:
        np.zeros(1)


def redeclared(**changes):
    return replace(opreg._registry.current().operator("Affine"), name="Other", **changes)


def test_rows_tell_the_right_from_the_wrong_and_the_broken(offer, clock):
    offer("a.slow", clock.taking(2))
    offer("a.fast", clock.taking(1), prefers=[when.power(8)])
    offer("a.wrong", clock.taking(0.5, lambda y: y * 1.01))
    offer("a.nan", clock.taking(0.6, lambda y: y * np.nan))
    offer("a.raises", lambda problem: lambda data, gain: 1 / 0)
    offer("a.writes", lambda problem: lambda data, gain: np.multiply(data, gain, out=data))
    offer("a.narrow", requires=[when.power(2)])
    data = np.ones((2, 3), np.float32)
    found = opreg.compare("Affine", data, (3,))
    rows = {row.kernel: row for row in found}
    assert [row.kernel for row in found if row.ok] == ["a.fast", "a.slow"]
    assert (len(found), found[0].seconds) == (6, pytest.approx(1))
    assert rows["a.wrong"].error == pytest.approx(0.01, rel=1e-3)
    assert rows["a.nan"].error == rows["a.raises"].seconds == math.inf
    assert "ZeroDivisionError" in rows["a.raises"].reason
    assert rows["a.writes"].reason == "wrote to its input data"
    assert (data == 1).all()
    assert "needs power 2, got 1" in str(found)


def test_plugin_text_stays_text(offer):
    def create_op(problem):
        raise ValueError("<script>\x1b[2J")

    offer("a.<b>", create_op)
    found = opreg.compare(*CALL)
    assert "\x1b" not in str(found)
    assert "&lt;script&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()


def test_contenders_take_turns_and_a_straggler_is_not_repeated(offer, clock):
    for seconds in (0.01, 0.02, 5):
        offer(f"a.takes{seconds}", clock.taking(seconds))
    opreg.compare(*CALL)
    assert clock.calls.count(5) == 2
    assert clock.calls[-8:] == [0.01, 0.01, 0.02, 0.02] * 2


def test_a_hopeless_kernel_is_stopped(offer, clock, monkeypatch):
    monkeypatch.setattr("opreg._tuning.trials.FIRST_CALL_SECONDS", 0.05)
    offer("a.quick", clock.taking(1e-6), priority=1)
    offer("a.endless", lambda problem: never_ending)
    quick, endless = opreg.compare(*CALL)
    assert (quick.ok, endless.ok) == (True, False)
    assert "stopped" in endless.reason


@pytest.mark.parametrize(
    ("reference", "why"), [(None, "no reference"), (never_ending, "takes over")]
)
def test_most_kernels_decide_without_a_reference(offer, plug, clock, monkeypatch, reference, why):
    monkeypatch.setattr("opreg._tuning.judging.REFERENCE_SECONDS", 0.05)
    plug(
        redeclared(reference=reference),
        opreg.Kernel("a.wrong", "Other", clock.taking(1, np.negative), priority=9),
        opreg.Kernel("a.one", "Other", clock.taking(2)),
        opreg.Kernel("a.two", "Other", clock.taking(3)),
    )
    found = opreg.compare("Other", (2, 3), (3,))
    assert [row.kernel for row in found if not row.ok] == ["a.wrong"]
    assert why in found.against


def test_a_faulty_reference_is_named(offer, plug, clock):
    faulty = redeclared(reference=lambda data, gain, **_: gain)
    plug(faulty, opreg.Kernel("a.one", "Other", clock.taking(1)))
    with pytest.raises(opreg.PluginError, match="Other: its reference returned shape"):
        opreg.compare("Other", (2, 3), (3,))


def test_constants_are_packed_once(log):
    assert opreg.compare(*CALL, constants=["gain"])[0].ok
    assert log.packed == ["gain"]


def test_a_problem_beyond_memory_is_refused(rivals):
    with pytest.raises(opreg.ShapeError, match="this machine has"):
        opreg.compare("Affine", (2**50, 3), (3,))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex128", "int64"])
def test_every_eligible_built_in_kernel_is_right(dtype, monkeypatch):
    monkeypatch.setattr("opreg._tuning.trials.MAX_ROUNDS", 1)
    call = ("Convolution", opreg.TensorSpec((1, 2, 3, 3, 3, 3), dtype), (2, 2, 2, 2, 2, 2))
    eligible = {each.kernel for each in opreg.explain(*call).candidates if each.eligible}
    assert {row.kernel for row in opreg.compare(*call) if row.ok} == eligible


def test_the_command(cli, rivals):
    status, output, _ = cli("compare Affine --data 2x3 --gain 3 --json")
    assert status == 0
    assert [row["kernel"] for row in json.loads(output)["kernels"]] == ["shy.fast", "usual.slow"]
    assert cli("compare Affine --data 2x3 --gain 3 sign=minus")[0] == 1


def test_only_the_kernels_that_are_named_run(offer):
    ran = []
    offer("a.one")
    offer("a.two")
    offer("b.one")
    offer("b.two", ran.append)
    assert [row.kernel for row in opreg.compare(*CALL, backend="b.one")] == ["b.one"]
    found = opreg.compare(*CALL, backend=["a", "b.one"])
    assert {row.kernel for row in found} == {"a.one", "a.two", "b.one"}
    assert not ran


@pytest.mark.parametrize(
    ("backend", "message"),
    [("a.onne", "did you mean 'a.one'"), ("scipy", "has no kernel"), ([], "names"), (3, "names")],
)
def test_names_that_would_compare_nothing_are_refused(offer, backend, message):
    offer("a.one")
    with pytest.raises(opreg.OpregError, match=message):
        opreg.compare(*CALL, backend=backend)


def test_without_a_reference_a_lone_kernel_is_judged_by_the_others(offer, plug):
    ways = {"a.one": np.multiply, "a.two": np.multiply, "b.wrong": np.add}
    kernels = (opreg.Kernel(name, "Other", lambda _, f=f: f) for name, f in ways.items())
    plug(redeclared(reference=None), *kernels)
    (row,) = opreg.compare("Other", *CALL[1:], backend="b")
    assert not row.ok


def test_a_reason_of_several_lines_prints_as_one(offer):
    def create_op(problem):
        raise ValueError("first\n  second")

    offer("a.raises", create_op)
    found = opreg.compare(*CALL)
    assert "first second" in str(found)
    assert "first second" in found._repr_html_()
