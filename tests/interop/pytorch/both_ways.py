"""Runs PyTorch code on PyTorch's own kernels and then on opreg's, and compares the results."""

import torch

import opreg
import opreg.interop.torch

# Of the largest value. PyTorch rounds some of its partial sums in the 16-bit dtypes.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 5e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def assert_same(ours, theirs):
    for mine, own in zip(ours, theirs, strict=True):
        assert (mine.dtype, mine.shape) == (own.dtype, own.shape)
        long_axes = [axis for axis, size in enumerate(own.shape) if size > 1]
        assert [*map(mine.stride, long_axes)] == [*map(own.stride, long_axes)]
        scale = own.abs().max().item() if own.numel() else 0
        tolerance = TOLERANCE.get(own.real.dtype, 0) * scale
        torch.testing.assert_close(mine, own, rtol=0, atol=tolerance)


def both_ways(function):
    """Check a function that returns tensors, and return the calls that opreg got."""
    opreg.interop.torch.disable()
    theirs = function()
    opreg.interop.torch.enable()
    with opreg.trace() as calls:
        ours = function()
    assert_same(ours, theirs)
    return calls


def with_gradients(output, inputs, order=1):
    """Return an output, its gradients, and at order 2 the gradients of their squares."""
    direction = torch.arange(output.numel()).cos().reshape(output.shape).to(output.dtype)
    if order == 1:
        return [output, *torch.autograd.grad(output, inputs, direction)]
    first = torch.autograd.grad(output.square(), inputs, direction, create_graph=True)
    return [output, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), inputs)]


def operators(calls):
    return {call.operator for call in calls}
