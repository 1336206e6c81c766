"""`out=` and `accumulate=`, by name and bound."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opreg

GAIN = np.array([10.0, 100.0])


@pytest.fixture(params=["invoke", "bind"])
def scale(request, log):
    if request.param == "bind":
        return opreg.bind("Affine", gain=GAIN)
    return lambda data, **options: opreg.invoke("Affine", data, GAIN, **options)


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize(
    "place",
    [
        pytest.param(lambda memory: memory[2:4], id="apart"),
        pytest.param(lambda memory: memory[5:1:-2], id="strided"),
        pytest.param(lambda memory: memory[2:4].astype(">f8"), id="big-endian"),
        pytest.param(lambda memory: memory[:2], id="the input"),
        pytest.param(lambda memory: memory[1:3], id="overlapping"),
    ],
)
def test_out_is_filled_and_returned(scale, place, accumulate):
    memory = np.arange(12.0).reshape(6, 2)
    data, out = memory[:2], place(memory)
    expected = data * GAIN + accumulate * out
    assert scale(data, out=out, accumulate=accumulate) is out
    assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros((2, 3)), opreg.ShapeError, r"\(2, 3\).*\(2, 2\)"),
        (np.zeros((2, 2), np.float32), opreg.DTypeError, "float32.*float64"),
        ([[0.0, 0.0], [0.0, 0.0]], opreg.DTypeError, "list"),
        (np.ma.zeros((2, 2)), opreg.DTypeError, "MaskedArray"),
        (np.frombuffer(bytes(32)).reshape(2, 2), opreg.ParamError, "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(2), (2, 2), (0, 8)), opreg.ParamError, "share"),
    ],
)
def test_an_unfit_out_is_refused_and_untouched(scale, out, error, message):
    with pytest.raises(error, match=f"Affine: .*{message}"):
        scale(np.ones((2, 2)), out=out)
    assert not np.any(out)


def test_accumulate_needs_out(scale):
    with pytest.raises(opreg.ParamError, match="needs out="):
        scale(np.ones(2), accumulate=True)
