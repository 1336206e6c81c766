"""Single convolutions: their memory, their weights, their threads, and those left to PyTorch."""

import logging
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from both_ways import assert_same, both_ways, operators, with_gradients
from processes import assert_quiet_success, run
from torch.nn import functional as F

import opreg
from opreg.interop.torch import disable, enable


def laid_out(shape, how, dtype):
    tensor = torch.randn(shape, dtype=dtype)
    if how == "last":
        tensor = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    elif how == "strided":
        tensor = tensor.repeat_interleave(2, -1)[..., ::2]
    return tensor.requires_grad_()


@pytest.mark.parametrize("seed", range(60))
def test_any_layer_in_any_memory_format(seed):
    draw = random.Random(seed).choice
    rank, groups, is_transposed = draw([1, 2, 2, 3]), draw([1, 1, 3]), draw([False, True])
    dtype, ways = draw([torch.float32, torch.float64]), ["first", "last", "strided"]
    channels, filters = draw([1, 4]), draw([1, 2])
    taps, stride, dilate, pad = ([draw(n) for _ in range(rank)] for n in [[1, 2, 3]] * 3 + [[0, 1]])
    adj = [draw(range(max(each))) * is_transposed for each in zip(stride, dilate, strict=True)]
    leading = (channels * groups, filters) if is_transposed else (filters * groups, channels)
    data = laid_out((draw([1, 2]), channels * groups, *[draw([7, 9])] * rank), draw(ways), dtype)
    weight = laid_out((*leading, *taps), draw(ways), dtype)
    inputs = data, weight, laid_out((filters * groups,), "strided", dtype)
    window = stride, pad, dilate, is_transposed, adj, groups
    assert len(both_ways(lambda: with_gradients(torch.convolution(*inputs, *window), inputs))) == 3


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_neither_memory_format_is_copied(memory_format):
    layer = torch.nn.Conv2d(4, 6, 3).to(memory_format=memory_format)
    data = torch.randn(2, 4, 8, 8).contiguous(memory_format=memory_format).requires_grad_()
    grad = layer(data).detach()
    enable()
    layer(data)
    with torch.profiler.profile() as profile:
        torch.autograd.grad(layer(data), [data, layer.weight], grad)
    names = {event.name for event in profile.events()}
    assert "aten::convolution_backward" in names
    assert not names & {"aten::copy_", "aten::mkldnn_convolution", "aten::thnn_conv2d"}


def test_a_tensor_that_is_not_aligned():
    data = torch.frombuffer(bytearray(401), dtype=torch.float32, offset=1).view(1, 1, 100)
    data.numpy()[:] = 1
    enable()
    assert F.conv1d(data, torch.ones(1, 1, 3)).unique().tolist() == [3]


def test_tensors_can_still_be_resized():
    enable()
    data = torch.ones(1, 1, 4)
    for tensor in F.conv1d(data, torch.ones(1, 1, 2)), data:
        assert tensor.resize_(1000).numel() == 1000


def test_enable_and_disable_may_be_repeated():
    for switch, count in [(disable, 0), (enable, 1), (enable, 1), (disable, 0), (enable, 1)]:
        switch()
        with opreg.trace() as calls:
            assert F.conv1d(torch.ones(1, 3), torch.ones(1, 1, 2)).tolist() == [[2, 2]]
        assert len(calls) == count


def test_complex_tensors_arrive_as_real_ones():
    data, weight = (torch.randn(2, 2, size, dtype=torch.complex64) for size in (9, 3))
    assert operators(both_ways(lambda: [F.conv1d(data, weight.conj())])) == {"Convolution"}


@pytest.mark.parametrize(
    ("data", "reason"),
    [(torch.ones(1, 2, 5, dtype=torch.int64), "float dtype"), (torch.ones(0, 2, 5), "empty")],
)
def test_what_opreg_does_not_take_stays_with_pytorch_and_is_logged(data, reason, caplog):
    with caplog.at_level(logging.INFO, "opreg"):
        assert not both_ways(lambda: [F.conv1d(data, data.new_ones(3, 2, 2))])
    assert reason in caplog.text


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: F.conv1d(x, w.double()),
        lambda x, w: F.conv1d(x, w, torch.ones(3)),
        lambda x, w: F.conv1d(x, w, padding=-1),
        lambda x, w: F.conv1d(x, w, stride=(1, 1)),
        lambda x, w: F.conv1d(x, w, groups=0),
        lambda x, w: F.conv_transpose1d(x, w, output_padding=1),
        lambda x, w: F.conv_transpose1d(x, w, padding=9),
        lambda x, w: torch.nn.grad.conv1d_weight(x, w.shape, torch.ones(1, 2, 4).double()),
    ],
)
def test_a_bad_call_gets_pytorchs_own_error(call):
    messages = []
    for switch in disable, enable:
        switch()
        with pytest.raises(RuntimeError) as caught:
            call(torch.ones(1, 2, 5), torch.ones(2, 2, 2))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_the_config_applies():
    data, weight = torch.randn(1, 2, 9), torch.randn(2, 2, 3)
    with opreg.config(backend="numpy", accuracy="strict"):
        (call,) = both_ways(lambda: [F.conv1d(data, weight)])
    assert (call.kernel.partition(".")[0], call.problem.accuracy) == ("numpy", "strict")
    with opreg.config(backend="nunba"), pytest.raises(opreg.NoKernelError, match="numba"):
        F.conv1d(data, weight)


def test_the_pytorch_backend_does_not_get_its_own_calls_back():
    pytest.importorskip("opreg_torch")
    inputs = torch.randn(2, 2, 9, requires_grad=True), torch.randn(2, 2, 3, requires_grad=True)
    with opreg.config(backend="torch"):
        calls = both_ways(lambda: with_gradients(F.conv1d(*inputs), inputs))
    assert [(call.kernel, call.nested) for call in calls] == [("torch.aten", ())] * 3


def helpers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("opreg-")]


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_the_kernels_run_on_pytorchs_threads(threads):
    torch.set_num_threads(threads)
    inputs = [laid_out(s, "first", torch.float32) for s in [(2, 32, 48, 48), (32, 32, 3, 3)]]
    before = helpers()
    calls = both_ways(lambda: with_gradients(F.conv2d(*inputs), inputs))
    assert {call.problem.num_threads for call in calls} == {threads}
    assert helpers() == before or not torch.backends.openmp.is_available()


def test_threads_may_call_at_once():
    layer, batches = torch.nn.Conv2d(32, 32, 3), torch.randn(12, 2, 32, 48, 48)
    theirs = list(map(layer, batches))
    enable()
    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(layer, batches)), theirs)


def test_a_forked_worker_convolves_after_its_parent_has():
    script = """
        import torch, opreg, opreg.interop.torch

        torch.set_num_threads(2)
        layer, images = torch.nn.Conv2d(32, 32, 3).requires_grad_(False), torch.randn(4, 32, 48, 48)
        theirs = layer(images)
        opreg.interop.torch.enable()
        layer(images)

        def collate(items):
            with opreg.trace() as calls:
                return layer(torch.stack(items)), len(calls)

        options = {"collate_fn": collate, "num_workers": 1, "multiprocessing_context": "fork"}
        [(ours, calls)] = torch.utils.data.DataLoader(images, 4, **options)
        assert calls == 1 and torch.allclose(ours, theirs, atol=1e-4)
    """
    assert_quiet_success(run(script, PYTHONWARNINGS="ignore::DeprecationWarning"))
