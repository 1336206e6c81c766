"""The overlap-add kernel: one matrix product, whose rows are added to their windows."""

import numpy as np
import pytest
from conv_cases import assert_close, random_arrays
from tile_cases import check_operator

import opreg
from opreg.testing import reference

KERNEL = "numba.overlap_add"


@pytest.mark.parametrize("workspace", [0, 0.3, 64])
@pytest.mark.parametrize(
    ("data", "weight", "params"),
    [
        ((1, 9, 301), (9, 1, 100), {"stride": 37, "pad": 60, "adj": 3}),
        ((7, 4, 5, 6), (4, 3, 9, 5), {"stride": (2, 1), "pad": (4, -1), "num_group": 2}),
        ((3, 2, 4, 1, 7), (2, 5, 2, 3, 3), {"stride": (3, 1, 2), "dilate": (1, 2, 3), "pad": 1}),
        ((2, 3, 1, 1), (3, 17, 6, 21), {}),
    ],
)
def test_frames_reach_their_windows(data, weight, params, workspace):
    bias = (weight[1] * params.get("num_group", 1),)
    params = params | {"workspace": workspace, "activation": "relu"}
    check_operator("Deconvolution", KERNEL, "float32", data, weight, bias, **params)


def test_an_inverse_stft_takes_it_and_keeps_a_nan_in_its_window():
    data, weight = random_arrays((1, 66, 40), (66, 1, 1024))
    data[0, 5, 20] = np.nan
    with opreg.trace() as trace:
        result = opreg.bind("Deconvolution", weight=weight, stride=512)(data)
    assert trace[0].kernel == KERNEL
    assert_close(result, reference.deconvolution(data, weight, stride=512))
