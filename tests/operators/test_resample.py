import numpy as np
import pytest

import opreg

DATA = np.array([10.0, 20.0, 40.0]).reshape(1, 3, 1)


@pytest.mark.parametrize("backend", ["numpy", None])
def test_an_index_outside_the_axis_means_its_nearest_end(backend):
    indices = np.array([[-(2**63)], [-4], [-3], [-1], [1], [3], [2**63 - 1]])
    for weights in (None, np.ones(indices.shape)):
        result = opreg.invoke("Resample", DATA, indices, weights, backend=backend)
        assert result.ravel().tolist() == [10, 10, 10, 40, 20, 40, 40]


def test_rows_are_blended():
    result = opreg.invoke("Resample", DATA, [[0, 1], [1, 2]], [[0.5, 0.5], [0.75, 0.25]])
    assert result.ravel().tolist() == [15, 25]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((DATA[0], [[0]]), r"data must have the axes \(outer, length, inner\)"),
        ((DATA[:, :0], [[0]]), "no rows to pick from"),
        ((DATA, [[0, 1]]), "without weights, each row takes one index"),
        ((DATA, [[0, 1]], [[1.0]]), "weights must have the shape of indices"),
        ((DATA.astype(int), [[0]], [[0.5]]), "weights need real or complex data"),
        ((DATA, [[1j]]), "indices must be whole numbers"),
    ],
)
def test_a_bad_call_is_refused(inputs, message):
    with pytest.raises(opreg.OpregError, match=message):
        opreg.invoke("Resample", *inputs)
