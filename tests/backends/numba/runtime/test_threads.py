import threading

import numpy as np
import pytest
from conv_cases import assert_close, random_arrays

import opreg
from opreg.testing import reference


@pytest.mark.parametrize(
    ("kernel", "data", "weight", "groups"),
    [
        ("numba.direct", (19, 32, 6, 6), (32, 32, 3, 3), 1),  # by batch
        ("numba.direct", (1, 16, 40, 41), (16, 16, 3, 3), 1),  # by pixels
        ("numba.direct", (1, 128, 3, 3), (200, 128, 3, 3), 1),  # by filters
        ("numba.winograd4", (1, 32, 40, 41), (32, 32, 3, 3), 1),
        ("numba.winograd4", (1, 128, 6, 6), (200, 128, 3, 3), 1),
        ("numba.depthwise", (1, 70, 40, 41), (70, 1, 3, 3), 70),
        ("numba.rows", (1, 70, 40, 41), (70, 1, 3, 3), 70),
        ("numba.rows", (1, 1, 301, 403), (1, 1, 5, 5), 1),
    ],
)
def test_any_number_of_threads_gives_the_right_result_each_time(kernel, data, weight, groups):
    arrays = random_arrays(data, weight, weight[:1])
    expected = reference.convolution(*arrays, num_group=groups)
    for threads in (1, 2, 5):
        with opreg.config(backend=kernel, num_threads=threads):
            first, *later = (
                opreg.invoke("Convolution", *arrays, num_group=groups) for _ in range(5)
            )
        assert_close(first, expected)
        for result in later:
            np.testing.assert_array_equal(result, first)
    assert any(thread.name.startswith("opreg-") for thread in threading.enumerate())
