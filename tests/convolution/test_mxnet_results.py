"""Results computed by MXNet, with its string attributes passed as they are."""

import numpy as np
import pytest
from conv_cases import assert_close, mxnet_cases, on_every_kernel

import opreg
from opreg.testing import reference

CASES = mxnet_cases("Convolution")


def test_all_the_stored_cases_are_found():
    assert len(CASES) == 12


@pytest.mark.parametrize(("attrs", "arrays"), CASES)
def test_the_kernels_and_the_reference_give_mxnets_result(attrs, arrays):
    inputs = [arrays[name] for name in ("data", "weight", "bias") if name in arrays]
    params = opreg.infer("Convolution", *inputs, **attrs).params
    np.testing.assert_array_equal(reference.convolution(*inputs, **params), arrays["output"])
    for kernel, result in on_every_kernel(*inputs, **attrs):
        assert_close(result, arrays["output"], kernel)
