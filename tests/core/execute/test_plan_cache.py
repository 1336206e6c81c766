"""Plans are reused, bounded, and dropped when the registry changes."""

import numpy as np
import pytest

import opreg

GAIN = np.ones(2)


def live_plans(log):
    return len(log.created) - len(log.released)


def test_spellings_of_one_problem_share_a_plan(log):
    for params in ({"power": 2}, {"power": 2}, {"exponent": "2"}, {"power": np.int64(2)}):
        opreg.invoke("Affine", GAIN, GAIN, **params)
    opreg.invoke("Affine", [1.0, 2.0], gain=GAIN, shift=None, power=2)
    assert len(log.created) == 1


def test_every_setting_is_part_of_the_key(log):
    for settings in (
        {"num_threads": 1},
        {"num_threads": 3},
        {"num_threads": 3, "accuracy": "strict"},
    ):
        with opreg.config(**settings):
            opreg.invoke("Affine", GAIN, GAIN)
    seen = [(problem.num_threads, problem.accuracy) for problem in log.created]
    assert seen == [(1, "standard"), (3, "standard"), (3, "strict")]


@pytest.mark.parametrize("equal_to_one", [True, 1.0])
def test_a_cached_plan_does_not_excuse_a_bad_parameter(log, equal_to_one):
    opreg.invoke("Affine", GAIN, GAIN, power=1)
    with pytest.raises(opreg.ParamError):
        opreg.invoke("Affine", GAIN, GAIN, power=equal_to_one)


def test_invoke_reads_its_inputs_afresh(log):
    gain = np.ones(2)
    opreg.invoke("Affine", GAIN, gain)
    gain[:] = 5
    assert opreg.invoke("Affine", GAIN, gain).tolist() == [5, 5]


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize(("nbytes", "calls", "most"), [(0, 600, 512), (2**23, 20, 4)])
def test_plans_are_bounded_in_number_and_bytes(log, is_bound, nbytes, calls, most):
    log.nbytes = nbytes
    run = opreg.bind("Affine", gain=GAIN) if is_bound else lambda x: opreg.nd.Affine(x, GAIN)
    for rows in range(1, calls + 1):
        run(np.ones((rows, 2)))
    assert len(log.created) == calls
    assert live_plans(log) == most


def test_register_clears_the_plans(offer, log):
    bound = opreg.bind("Affine", gain=GAIN)
    assert opreg.invoke("Affine", GAIN, GAIN)[0] == bound(GAIN)[0] == 1
    offer("mine.new", lambda problem: lambda data, gain: data * 7, priority=5)
    assert opreg.invoke("Affine", GAIN, GAIN)[0] == bound(GAIN)[0] == 7
    assert live_plans(log) == 0
