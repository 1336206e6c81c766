"""Packed weights are reused only while they are right, and in bounded memory."""

import copy
import gc
import tracemalloc

import pytest
import torch
from both_ways import assert_same, both_ways

import opreg
from opreg.interop.torch import _weights, disable, enable

CHANGES = {
    "data": lambda weight: weight.data.mul_(2),
    "numpy": lambda weight: weight.detach().numpy().__setitem__((-1, -1, -1, -1), weight.max() + 9),
    "replaced": lambda weight: setattr(weight, "data", weight.flip(0)),
    "transposed": lambda weight: setattr(weight, "data", weight.data.mT),
}


@pytest.fixture
def layer():
    return torch.nn.Conv2d(64, 64, 3)


@pytest.fixture
def data():
    return torch.randn(1, 64, 16, 16)


def is_kept(layer, data):
    with opreg.trace() as calls:
        layer(data)
    return "weight" in calls[0].problem.constants


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@torch.no_grad()
def test_a_weight_is_never_stale(layer, data, change):
    def run():
        own, results = copy.deepcopy(layer), []
        for calls in (3, 2, 1, 1, 20, 1):
            results += [own(data) for _ in range(calls)]
            change(own.weight)
        return results

    assert any(call.problem.constants for call in both_ways(run))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
@torch.no_grad()
def test_one_weight_serves_other_sizes_strides_and_formats(kind, dtype):
    layer = kind(32, 32, 3, dtype=dtype)
    batches = [torch.randn(1, 32, size, size, dtype=dtype) for size in (5, 24)]
    batches.append(batches[1].contiguous(memory_format=torch.channels_last))

    def run():
        for layer.stride in (1, 1), (2, 2), (1, 1):
            yield from map(layer, batches)

    assert len(both_ways(lambda: [*run()])) == 9


@torch.no_grad()
def test_the_first_call_and_later_ones_agree_to_the_bit(layer, data):
    enable()
    assert torch.equal(layer(data), layer(data))


@torch.no_grad()
def test_a_weight_gives_the_same_bits_whether_or_not_it_is_kept(monkeypatch):
    layer, data = torch.nn.Conv2d(256, 256, 3), torch.randn(1, 256, 14, 14)
    enable()
    kept = layer(data)
    monkeypatch.setattr(_weights, "MAX_BYTES", 0)
    assert not is_kept(twin := copy.deepcopy(layer), data)
    assert torch.equal(twin(data), kept)


@pytest.mark.parametrize("is_training", [False, True])
def test_a_weight_that_becomes_whole_gives_exact_sums(layer, data, is_training):
    def run():
        own, x = copy.deepcopy(layer), data.mul(9).round().requires_grad_()
        with torch.set_grad_enabled(is_training):
            own(x)
            for parameter in own.parameters():
                parameter.data.mul_(100).round_()
            y = own(x)
        return [y, *(torch.autograd.grad(y, [x, own.weight], y.sign()) if is_training else ())]

    disable()
    theirs = run()
    enable()
    assert all(map(torch.equal, run(), theirs))


def test_only_a_parameter_that_is_not_being_trained_is_kept(layer, data):
    enable()
    assert not is_kept(layer, data)
    with torch.inference_mode():
        assert is_kept(layer, data)
        assert not is_kept(lambda x: torch.conv2d(x, layer.weight * 2), data)
    assert is_kept(layer.requires_grad_(False), data)
    torch.use_deterministic_algorithms(True)
    try:
        assert not is_kept(layer, data)
    finally:
        torch.use_deterministic_algorithms(False)


@torch.no_grad()
def test_a_weight_that_keeps_changing_is_seldom_packed_ahead(layer, data):
    enable()
    kept = []
    for _ in range(100):
        kept.append(is_kept(layer, data))
        layer.weight.data += 1
    assert 1 < sum(kept) <= 5


@torch.no_grad()
def test_the_memory_is_bounded_and_goes_with_the_model(
    layer, data, monkeypatch, weights_on_the_heap
):
    monkeypatch.setattr(_weights, "MAX_BYTES", limit := 20 * layer.weight.nbytes)
    enable()
    for mode in torch.no_grad(), torch.enable_grad():  # so that both plans exist
        with mode:
            copy.deepcopy(layer)(data)
    layers = [copy.deepcopy(layer) for _ in range(30)]
    layers[0](data)
    tracemalloc.start()
    try:
        ours = [each(data) for each in layers]
        assert limit / 4 < tracemalloc.get_traced_memory()[0] < 1.5 * limit
        assert is_kept(layers[0], data)
        assert not is_kept(layers[-1], data)
        del layers
        gc.collect()
        assert is_kept(layer, data)
    finally:
        tracemalloc.stop()
    disable()
    assert_same(ours, [layer(data)] * 30)
