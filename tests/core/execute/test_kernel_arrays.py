"""A kernel gets plain arrays, and the caller gets a fresh one."""

import numpy as np
from numpy.testing import assert_array_equal

import opreg


def test_a_kernel_is_given_plain_arrays_of_the_output_dtype(offer):
    seen = []
    offer("mine.spy", lambda problem: lambda data, gain: seen.extend([data, gain]) or data * gain)
    unaligned = np.zeros(49, np.uint8)[1:].view(np.float64).reshape(2, 3)
    unaligned[...] = np.arange(6).reshape(2, 3)
    odd_unit_axis = np.lib.stride_tricks.as_strided(np.arange(3.0), (1, 3), (-800, 8))
    gain = np.int8([1, 2, 3])
    for data in (unaligned, unaligned.copy()[:, ::-1], unaligned.astype(">f8"), odd_unit_axis):
        assert_array_equal(opreg.invoke("Affine", data, gain), data * gain)
    assert len(seen) == 8
    for array in seen:
        assert array.dtype == np.dtype("=f8")
        assert array.flags.aligned
        assert array.strides == np.empty(array.shape).strides


def test_the_result_is_fresh_even_if_the_kernel_returns_an_input(offer):
    offer("mine.lazy", lambda problem: lambda data, gain: data)
    data = np.ones(2)
    assert not np.shares_memory(opreg.invoke("Affine", data, data), data)
