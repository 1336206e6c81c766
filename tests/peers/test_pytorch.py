"""The reference and every kernel against PyTorch."""

import numpy as np
import pytest
import torch
from conv_cases import PAD_MODES, assert_close, cases, on_every_kernel, random_arrays
from hypothesis import given, settings
from torch.nn import functional

import opreg
from opreg.testing import reference


def assert_all_match(expected, arrays, params):
    assert_close(reference.convolution(*arrays, **params), expected.numpy(), "the reference")
    for kernel, result in on_every_kernel(*arrays, **params):
        assert_close(result, expected.numpy(), kernel)


@settings(max_examples=100)
@given(cases(dtypes=("float32", "float64", "complex128"), plain=True))
def test_drawn_problems(case):
    wide = np.result_type(case.arrays[0], np.float64)
    x, *constants = (torch.from_numpy(array.astype(wide)) for array in case.arrays)
    # PyTorch has no uneven pad in a convolution. ONNX Runtime checks the pads of "same".
    p = opreg.infer("Convolution", *case.arrays, **case.params).params
    x = functional.pad(x, [side for pair in reversed(p.pad) for side in pair])
    convolve = getattr(functional, f"conv{x.ndim - 2}d")
    expected = convolve(x, *constants, stride=p.stride, dilation=p.dilate, groups=p.num_group)
    assert_all_match(expected, case.arrays, case.params)


@pytest.mark.parametrize("mode", PAD_MODES)
def test_pad_modes_and_the_activation(mode):
    arrays = x, w, b = random_arrays((2, 4, 9, 8), (6, 2, 3, 3), (6,), dtype="float64")
    layer = torch.nn.Conv2d(4, 6, 3, padding=(3, 1), padding_mode=mode, groups=2).double()
    layer.load_state_dict({"weight": torch.from_numpy(w), "bias": torch.from_numpy(b)})
    expected = functional.relu6(layer(torch.from_numpy(x))).detach()
    params = {"pad": (3, 1), "pad_mode": mode, "num_group": 2, "activation": "relu6"}
    assert_all_match(expected, arrays, params)


def test_data_dilation_and_cropping_are_a_transposed_convolution():
    x, w = random_arrays((2, 3, 6, 5), (4, 3, 3, 3), dtype="float64")
    flipped = torch.from_numpy(w).flip(2, 3).transpose(0, 1)
    expected = functional.conv_transpose2d(
        torch.from_numpy(x), flipped, stride=(2, 3), padding=(0, 3)
    )
    assert_all_match(expected, [x, w], {"data_dilate": (2, 3), "pad": (2, -1)})


def test_cpu_tensors_are_taken_as_arrays():
    x, w = map(torch.from_numpy, random_arrays((2, 3, 6, 5), (4, 3, 3, 3)))
    result = opreg.invoke("Convolution", x.to(memory_format=torch.channels_last), w)
    assert_close(result, functional.conv2d(x, w).numpy())
