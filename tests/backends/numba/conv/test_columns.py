"""The columns kernel, at sizes below, at and above its tile's."""

import numpy as np
import pytest
from tile_cases import around, small_integers

import opreg
from opreg.testing import reference


@pytest.mark.parametrize("stride", [1, 3, 9])
def test_rows_of_every_width_and_stride(cpu, stride):
    dtype = np.dtype("float64" if stride == 3 else "float32")
    lanes = cpu.vector_bytes // dtype.itemsize
    params = {"num_group": 2, "stride": (2, stride), "dilate": (1, 2), "pad": "same_upper"}
    for width in (*around(lanes, 4 * lanes), 1100):
        arrays = small_integers((2, 4, 5, width * stride), (14, 2, 2, 3), (14,), dtype=dtype)
        result = opreg.invoke("Convolution", *arrays, backend="row.columns", **params)
        np.testing.assert_array_equal(result, reference.convolution(*arrays, **params))
