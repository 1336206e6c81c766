"""A problem is frozen and hashable, and survives pickling."""

import pickle

import pytest
from processes import assert_quiet_success

import opreg
from opreg import TensorSpec


def test_a_problem_is_frozen_hashable_and_has_one_spelling(offer):
    specs = TensorSpec((None, 2), "float32"), TensorSpec((2,), "float64")
    problem = opreg.infer("Affine", *specs, exponent="3", sign="MINUS")
    assert problem.output == TensorSpec((None, 2), "float64")
    assert (problem.params.power, problem.params.sign) == (3, "Minus")
    again = opreg.infer("Affine", *specs, **problem.params)
    assert len({problem, again, pickle.loads(pickle.dumps(problem))}) == 1
    with pytest.raises(AttributeError, match="frozen"):
        problem.params.power = 1


def test_a_pickled_problem_hashes_like_its_equal_in_another_process(run_python):
    problem = opreg.infer("Convolution", (1, 2, 9), (4, 2, 3))
    hash(problem)
    process = run_python(f"""
        import pickle, opreg
        loaded = pickle.loads({pickle.dumps(problem)})
        assert hash(loaded) == hash(opreg.infer("Convolution", (1, 2, 9), (4, 2, 3)))
    """)
    assert_quiet_success(process)
