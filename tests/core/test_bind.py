"""A bound operator copies its constants, packs them once, and gives them back."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opreg

DATA, GAIN = np.array([[1.0, 2.0]]), np.array([10.0, 100.0])


def test_constants_and_parameters_are_copied():
    weight, stride = np.ones((1, 1, 2)), [2]
    bound = opreg.bind("Convolution", weight=weight, stride=stride, backend="numpy")
    weight[...], stride[0] = 0, 1
    assert bound([[[1.0, 2.0, 3.0, 4.0]]]).tolist() == [[[3, 7]]]


def test_constants_are_packed_at_first_use_and_once_for_all_sizes(log):
    bound = opreg.bind("Affine", gain=GAIN, shift=GAIN)
    assert log.packed == []
    for rows in (1, 2, 3, 1):
        assert_array_equal(bound(np.ones((rows, 2))), [2 * GAIN] * rows)
    assert log.packed == ["gain", "shift"]
    assert len(log.created) == 3


def test_an_empty_first_call_does_not_spoil_the_packing(log):
    bound = opreg.bind("Affine", gain=GAIN)
    assert bound(np.ones((0, 2))).shape == (0, 2)
    assert bound(DATA).tolist() == [[10, 200]]


def test_each_dtype_has_its_own_packing(offer):
    offer("mine.plain", lambda problem: lambda data, gain: np.full_like(data, gain.itemsize))
    bound = opreg.bind("Affine", gain=np.float32([1]))
    assert [bound(np.ones(1, dtype))[0] for dtype in ("f4", "f8")] == [4, 8]


def test_any_input_may_be_the_constant(log):
    bound = opreg.bind("Affine", data=DATA)
    assert bound(GAIN).tolist() == bound(gain=GAIN).tolist() == [[10, 200]]
    assert bound(GAIN, GAIN).tolist() == bound(GAIN, shift=GAIN).tolist() == [[20, 300]]


def test_the_config_is_captured(log):
    with opreg.config(accuracy="strict", num_threads=3):
        bound = opreg.bind("Affine", gain=GAIN)
    with opreg.config(num_threads=5, backend="numpy"):
        bound(DATA)
    assert [(problem.accuracy, problem.num_threads) for problem in log.created] == [("strict", 3)]


def test_leaving_the_block_releases_each_op_once(log):
    with opreg.bind("Affine", gain=GAIN) as bound:
        bound(DATA)
        assert log.released == []
    bound.release()
    assert log.released == log.created
    with pytest.raises(opreg.OpregError, match=r"Affine: .* released"):
        bound(DATA)


def test_it_pickles(log):
    bound = opreg.bind("Affine", gain=GAIN, power=2)
    bound(DATA)
    assert pickle.loads(pickle.dumps(bound))(DATA).tolist() == [[10, 400]]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"stride": 0}, opreg.ParamError),
        ({"bias": np.ones(3)}, opreg.ShapeError),
        ({"backend": "nonesuch"}, opreg.NoKernelError),
    ],
)
def test_what_no_input_could_mend_is_refused_at_once(arguments, error):
    with pytest.raises(error):
        opreg.bind("Convolution", weight=np.ones((2, 1, 3)), **arguments)


@pytest.mark.parametrize("named", [{"power": 2}, {"gain": GAIN}, {"data": DATA}])
def test_a_call_takes_only_the_free_inputs(log, named):
    with pytest.raises(opreg.ParamError, match=r"takes only \(data, shift\)"):
        opreg.bind("Affine", gain=GAIN)(DATA, **named)
