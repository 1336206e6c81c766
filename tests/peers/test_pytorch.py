"""The reference and every kernel against PyTorch."""

import numpy as np
import pytest
import torch
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    PAD_MODES,
    Case,
    as_operator,
    assert_all_give,
    assert_close,
    cases,
    random_arrays,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import opreg

DTYPES = ("float32", "float64", "complex128")
TORCH_MODES = [mode for mode in PAD_MODES if mode != "symmetric"]


def assert_all_match(expected, arrays, params, operator="Convolution"):
    expected = expected.detach().numpy()
    assert_close(Case(arrays, params, operator).expected(), expected, "the reference")
    assert_all_give(expected, *arrays, operator=operator, **params)


def padded(x, pairs):
    """PyTorch has no uneven pad in a convolution. ONNX Runtime checks the pads of "same"."""
    return functional.pad(x, [side for pair in reversed(pairs) for side in pair])


def convolve(p, x, w):
    function = getattr(functional, f"conv{x.ndim - 2}d")
    return function(padded(x, p.pad), w, stride=p.stride, dilation=p.dilate, groups=p.num_group)


def convolve_in_groups(p, x, w):
    function = getattr(functional, f"conv{x.ndim - 2}d")
    flat = w.flatten(0, 1)
    return function(padded(x, p.pad), flat, stride=p.stride, dilation=p.dilate, groups=len(w))


def deconvolve(p, x, w):
    function = getattr(functional, f"conv_transpose{x.ndim - 2}d")
    even = [max(min(pair), 0) for pair in p.pad]
    y = function(x, w, None, p.stride, even, p.adj, p.num_group, p.dilate)
    return padded(y, [(done - a, done - b) for done, (a, b) in zip(even, p.pad, strict=True)])


def negated_distances(p, x, w):
    x, rank = padded(x, p.pad), x.ndim - 2
    for axis, (taps, stride, step) in enumerate(zip(p.kernel, p.stride, p.dilate, strict=True), 2):
        x = x.unfold(axis, (taps - 1) * step + 1, stride)[..., ::step]
    pixels, filters = x.shape[2 : 2 + rank], w.reshape(p.num_group, -1, w[0].numel())
    patches = x.unflatten(1, (p.num_group, -1)).movedim(2, 2 + rank).flatten(2 + rank)
    distances = torch.cdist(filters, patches.flatten(2, 1 + rank), p=1)
    return -distances.reshape(len(x), -1, *pixels)


FUNCTIONS = {
    "Convolution": convolve,
    "GroupConvolution": convolve_in_groups,
    "Deconvolution": deconvolve,
    "Adder": negated_distances,
}


def run_in_torch(case):
    """Return the result in double precision, and the inputs that its gradients go to."""
    wide = np.result_type(case.arrays[0], np.float64)
    x, w, *bias = leaves = [torch.from_numpy(a.astype(wide)).requires_grad_() for a in case.arrays]
    params = opreg.infer(case.operator, *case.arrays, **case.params).params
    y = FUNCTIONS[case.operator](params, x, w)
    return y + sum(b.reshape(-1, *[1] * (y.ndim - 2)) for b in bias), leaves


def draw_case(data, operator):
    dtypes = DTYPES[:2] if operator == "Adder" else DTYPES  # cdist takes no complex numbers
    return data.draw(cases(dtypes=dtypes, plain=True, operator=operator))


@pytest.mark.parametrize("operator", FUNCTIONS)
@settings(max_examples=60)
@given(data=st.data())
def test_drawn_problems(operator, data):
    case = draw_case(data, operator)
    assert_all_match(run_in_torch(case)[0], case.arrays, case.params, operator)


@pytest.mark.parametrize("operator", FUNCTIONS)
@settings(max_examples=40)
@given(data=st.data())
def test_backward_gives_what_autograd_does(operator, data):
    case = draw_case(data, operator)
    y, leaves = run_in_torch(case)
    (dy,) = random_arrays(y.shape, dtype=case.arrays[0].dtype, seed=100)
    expected = torch.autograd.grad(y, leaves, torch.from_numpy(dy).to(y.dtype))
    gradients = opreg.backward(operator, dy, *case.arrays, **case.params)
    for name, gradient in zip(("data", "weight", "bias"), expected, strict=False):
        assert_close(gradients[name], gradient.resolve_conj().numpy(), name)


def assert_gradient_operators_match(case, y, leaves):
    for operator, leaf in zip((BACKWARD_DATA, BACKWARD_WEIGHT), leaves, strict=False):
        arrays, params, _ = as_operator(case, operator)
        dy = torch.from_numpy(arrays[0]).to(y.dtype)
        (expected,) = torch.autograd.grad(y, leaf, dy, retain_graph=True)
        assert_all_match(expected, arrays, params, operator)


@settings(max_examples=60)
@given(cases(plain=True))
def test_the_gradient_operators_on_drawn_problems(case):
    assert_gradient_operators_match(case, *run_in_torch(case))


@pytest.mark.parametrize("mode", TORCH_MODES)
def test_the_gradient_operators_under_each_pad_mode(mode):
    arrays = random_arrays((2, 4, 9, 8), (6, 2, 3, 3), dtype="float64")
    x, w = leaves = [torch.from_numpy(array).requires_grad_() for array in arrays]
    image = functional.pad(x, (0, 2, 3, 1), "constant" if mode == "zeros" else mode)
    y = functional.conv2d(image, w, stride=(2, 1), groups=2)
    params = {"pad": ((3, 1), (0, 2)), "pad_mode": mode, "stride": (2, 1), "num_group": 2}
    assert_gradient_operators_match(Case(arrays, params), y, leaves)


@pytest.mark.parametrize("mode", TORCH_MODES)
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


def test_bfloat16_and_lazily_conjugated_tensors_are_taken():
    x, w = torch.tensor([[[1.5, 2.0]]]), torch.tensor([[[2.0]]])
    narrow = opreg.invoke("Convolution", x.bfloat16(), w.bfloat16(), backend="numpy")
    assert (narrow.dtype.name, narrow.tolist()) == ("bfloat16", [[[3, 4]]])
    assert opreg.invoke("Convolution", (x * 1j).conj(), w).tolist() == [[[-3j, -4j]]]
