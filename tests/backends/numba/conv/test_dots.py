"""The dots kernel, at sizes below, at and above its tiles'."""

import pytest
from tile_cases import around, check_convolution


@pytest.mark.parametrize(("pixels", "filters"), [(1, 3), (1, 17), (3, 9), (9, 3), (300, 1)])
def test_each_tile_around_a_vector_of_channels(cpu, dtype, pixels, filters):
    for channels in (1, *around(cpu.vector_bytes // dtype.itemsize), 70):
        shapes = (pixels, 2 * channels, 1, 1), (2 * filters, channels, 1, 1)
        check_convolution("row.dots", dtype, *shapes, num_group=2)
