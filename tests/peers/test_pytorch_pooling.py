"""Pooling and its gradient against PyTorch, on the calls that both take."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import opreg


def by_pytorch(data, pool_type, kernel, stride, pad, dilate, pooling_convention, count_include_pad):
    name = f"{pool_type}_pool{data.ndim - 2}d"
    more = {"dilation": dilate} if pool_type == "max" else {"count_include_pad": count_include_pad}
    pool = getattr(torch.nn.functional, name)
    return pool(data, kernel, stride, pad, ceil_mode=pooling_convention == "full", **more)


@pytest.mark.parametrize("pool_type", ["max", "avg"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_drawn_calls_agree(rank, pool_type):
    random = np.random.default_rng(rank)
    for _ in range(30):
        kernel, stride = random.integers(1, 5, (2, rank))
        params = {
            "pool_type": pool_type,
            "kernel": kernel.tolist(),
            "stride": stride.tolist(),
            "pad": random.integers(kernel // 2 + 1).tolist(),
            "dilate": random.integers(1, 3, rank).tolist() if pool_type == "max" else 1,
            "pooling_convention": str(random.choice(["valid", "full"])),
            "count_include_pad": bool(random.integers(2)),
        }
        # Whole numbers, so that there are ties.
        data = random.integers(-5, 5, (2, 3, *random.integers(7, 12, rank))).astype(float)
        tensor = torch.tensor(data, requires_grad=True)
        expected, found = by_pytorch(tensor, **params), opreg.nd.Pooling(data, **params)
        # When it rounds up, PyTorch leaves out a last window that starts after the data.
        common = tuple(map(slice, expected.shape))
        assert set(np.subtract(found.shape, expected.shape)) <= {0, 1}
        assert params["pooling_convention"] == "full" or found.shape == expected.shape
        assert_allclose(found[common], expected.detach(), atol=1e-12, err_msg=params)
        grad = random.normal(size=found.shape)
        expected.backward(torch.tensor(grad[common]))
        gradient = opreg.backward("Pooling", grad, data, **params)["data"]
        assert_allclose(gradient, tensor.grad, atol=1e-12, err_msg=params)
