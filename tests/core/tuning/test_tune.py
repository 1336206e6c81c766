"""`tune`, and how dispatch follows it."""

import json
from pathlib import Path

import numpy as np
import pytest

import opreg
from opreg import when
from opreg.testing import reference

DATA, GAIN = np.zeros((2, 3), np.float32), np.ones(3, np.float32)
CALL = ("Affine", DATA, GAIN)


def kernel_of(function, *arguments, **keywords):
    with opreg.trace() as calls:
        function(*arguments, **keywords)
    return calls[0].kernel


def test_the_fastest_right_kernel_runs_at_once_unless_another_is_forced(rivals, offer, clock):
    offer("a.right_on_zeros", clock.taking(0.1, np.zeros_like))
    assert kernel_of(opreg.invoke, *CALL) == "usual.slow"
    tuning = opreg.tune(*CALL)
    assert (tuning.chosen, tuning.stored) == ("shy.fast", True)
    assert kernel_of(opreg.invoke, *CALL) == "shy.fast"
    assert opreg.explain(*CALL).tuned
    assert "chosen: shy.fast (tuned)" in str(opreg.explain(*CALL))
    assert kernel_of(opreg.invoke, *CALL, backend="usual") == "usual.slow"
    opreg.tunings.clear()
    assert kernel_of(opreg.invoke, *CALL) == "usual.slow"


def test_a_bound_operator_follows(rivals):
    bound = opreg.bind("Affine", gain=GAIN)
    assert kernel_of(bound, DATA) == "usual.slow"
    opreg.tune(*CALL, constants=["gain"])
    assert kernel_of(bound, DATA) == "shy.fast"


def test_a_choice_holds_for_its_key_alone(rivals, monkeypatch):
    with opreg.config(num_threads=3):
        opreg.tune(*CALL)
        assert opreg.explain(*CALL, exponent="1").tuned
        assert not opreg.explain(*CALL, power=2).tuned
        assert not opreg.explain(*CALL, constants=["gain"]).tuned
        assert not opreg.explain("Affine", DATA[:1], GAIN).tuned
        assert not opreg.explain("Affine", DATA.astype(float), GAIN).tuned
        for setting in ({"num_threads": 4}, {"accuracy": "strict"}):
            with opreg.config(**setting):
                assert not opreg.explain(*CALL).tuned
        monkeypatch.setattr("opreg._dispatch.stored.files.cpu_model", lambda: "another")
        assert not opreg.explain(*CALL).tuned


def test_nothing_is_stored_if_no_kernel_is_right(offer, clock, store):
    offer("a.wrong", clock.taking(1, np.negative))
    with pytest.raises(opreg.NoKernelError, match="wrong result"):
        opreg.tune(*CALL)
    assert not store.exists()


@pytest.mark.parametrize(
    ("kernel", "why"),
    [("a.gone", "is not installed"), ("shy", "is not installed"), ("a.narrow", "needs power 2")],
)
def test_an_entry_that_cannot_run_is_skipped(rivals, offer, store, kernel, why):
    offer("a.narrow", requires=[when.power(2)])
    opreg.tune(*CALL)
    store.write_text(store.read_text().replace("shy.fast", kernel))
    assert f"skipped: {kernel} {why}" in str(opreg.explain(*CALL))
    assert kernel_of(opreg.invoke, *CALL) == "usual.slow"


def test_a_tuned_kernel_is_not_sent_back_to_itself(rivals, offer, store):
    opreg.tune(*CALL)
    offer("a.wrapper", lambda problem: lambda *inputs: opreg.invoke("Affine", *inputs))
    store.write_text(store.read_text().replace("shy.fast", "a.wrapper"))
    assert kernel_of(opreg.invoke, *CALL) == "a.wrapper"


def test_a_narrow_winner_gets_its_rewrites(plug, store, clock):
    def create_op(problem):
        return lambda *inputs: reference.convolution(*inputs, **problem.params)

    # The clock stands still, so all tie, and the first in order of priority wins.
    narrow = {"priority": 500, "requires": [when.pad(0)]}
    plug(opreg.Kernel("a.unpadded", "Convolution", create_op, **narrow))
    call = ("Convolution", np.ones((1, 1, 3), int), np.ones((1, 1, 3), int))
    assert opreg.explain(*call, pad=1).chosen != "a.unpadded"
    opreg.tune(*call, pad=1)
    assert kernel_of(opreg.invoke, *call, pad=1) == "a.unpadded"
    assert opreg.invoke(*call, pad=1).tolist() == [[[2, 3, 2]]]


def test_a_version_1_file_still_decides(store, monkeypatch):
    monkeypatch.setattr("opreg._dispatch.stored.files.cpu_model", lambda: "Example CPU x86_64")
    opreg.tunings.load(Path(__file__).parent / "data" / "tunings-v1.json")
    with opreg.config(num_threads=2):
        found = opreg.explain(
            "Convolution", (1, 4, 8, 8), (4, 4, 3, 3), stride=(2, 1), pad=1, constants=["weight"]
        )
    assert (found.chosen, found.tuned) == ("scipy.direct", True)


def test_the_commands(cli, rivals, tmp_path):
    call = "Affine --data 2x3 --gain 3 power=2 --bound"
    assert "chosen: shy.fast (stored)" in cli(f"tune {call}")[1]
    assert "bound gain 3 float32, power=2" in cli("tunings show")[1]
    assert cli(f"tunings export {tmp_path}/team.json")[0] == cli("tunings clear")[0] == 0
    assert json.loads(cli("tunings show --json")[1]) == []
    assert cli(f"tunings load {tmp_path}/team.json")[0] == 0
    assert json.loads(cli(f"explain {call} --json")[1])["tuned"]
    assert cli(f"tunings load {tmp_path}/absent.json")[0] == 1
