import numpy as np
import pytest

import opreg

TRANSPOSE = {"shape": (3, 2), "pieces": [(0, (3, 2), 0, (1, 3), 0, (2, 1))]}


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "f2", "bfloat16", "f4", "i8", "c16", "longdouble", "U3", "O"]
)
def test_any_dtype_is_moved(dtype):
    data = np.array([0, 1, 2, 0, 4, 5]).astype(opreg.TensorSpec((), dtype).dtype)
    result = opreg.invoke("Assemble", data, **TRANSPOSE)
    assert result.dtype == data.dtype
    assert result.tolist() == data.reshape(2, 3).T.tolist()


def test_many_pieces_of_many_axes():
    ones = (1,) * 31
    pieces = [(0, (*ones, 2), 199 - 2 * n, (*ones, -1), 2 * n, (*ones, 1)) for n in range(100)]
    result = opreg.invoke("Assemble", np.arange(200.0), shape=200, pieces=pieces)
    np.testing.assert_array_equal(result, np.arange(200.0)[::-1])


def test_pieces_may_be_text():
    pieces = "((0, (), 2, (), 0, ()),)"
    assert opreg.invoke("Assemble", np.arange(3.0), pieces=pieces).tolist() == 2


@pytest.mark.parametrize(
    ("piece", "message"),
    [
        ((0, (6,), 1, (1,), 0, (1,)), "elements 1 to 6 of x0, which has 6"),
        ((0, (6,), 4, (-1,), 0, (1,)), "elements -1 to 4 of x0"),
        ((0, (6,), 0, (1,), 0, (2,)), "elements 0 to 10 of the output"),
        ((0, (6,), 0, (1,), 2, (0,)), "overlap in the output"),
        ((0, (2, 3), 0, (3, 1), 1, (1, 1)), "overlap in the output"),
        ((0, (5,), 0, (1,), 0, (1,)), "hold 5 elements, but the output has 6"),
        ((1, (6,), 0, (1,), 0, (1,)), "call for x1, but none was passed"),
        ((8, (6,), 0, (1,), 0, (1,)), "reads input 8, but the last is 7"),
        ((0, (6,), 0, (1, 1), 0, (1,)), "two strides for each size"),
        ((0, (-2, -3), 0, (0, 0), 0, (0, 0)), "negative size"),
        ((0, (6,), 0.5, (1,), 0, (1,)), "in integers"),
        ((0, (6,)), "must each be"),
    ],
)
def test_a_bad_piece_is_refused(piece, message):
    with pytest.raises(opreg.OpregError, match=message):
        opreg.invoke("Assemble", np.zeros(6), shape=6, pieces=[piece])


def test_inputs_may_have_any_shape_but_one_dtype():
    data = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    np.testing.assert_array_equal(opreg.invoke("Assemble", data, **TRANSPOSE), data.T)
    with pytest.raises(opreg.DTypeError, match="one dtype, got float32, float64"):
        opreg.invoke("Assemble", np.zeros(6), np.zeros(6, np.float32), **TRANSPOSE)
