"""Recurrent against PyTorch's layers, with the gates reordered as its docs say."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import opreg


@pytest.mark.parametrize(
    ("mode", "order"), [("lstm", [0, 3, 1, 2]), ("gru", [1, 0, 2]), ("rnn", [0])]
)
def test_a_layer_is_pytorchs(mode, order):
    torch.manual_seed(0)
    layer = getattr(torch.nn, mode.upper())(5, 7, batch_first=True, bidirectional=True)
    x, trained = torch.randn(3, 6, 5), layer.state_dict()

    def both_ways(name):
        ways = [trained[f"{name}_l0{suffix}"].numpy() for suffix in ("", "_reverse")]
        return np.stack([np.concatenate([np.split(w, len(order))[n] for n in order]) for w in ways])

    bias = np.concatenate([both_ways("bias_ih"), both_ways("bias_hh")], 1)
    inputs = x.numpy(), both_ways("weight_ih"), both_ways("weight_hh"), bias
    params = {
        "direction": "bidirectional",
        "batch_first": True,
        "linear_before_reset": mode == "gru",
    }
    with torch.no_grad():
        every, last = layer(x)
    wanted = every, *(last if mode == "lstm" else [last])
    for found, each in zip(opreg.nd.Recurrent(*inputs, mode=mode, **params), wanted, strict=True):
        assert_allclose(found, each, atol=1e-6)
