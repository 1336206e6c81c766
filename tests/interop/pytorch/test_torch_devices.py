"""PyTorch's tensors as a device's arrays. `meta` has no values, so reading one there raises."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from device_cases import FLOAT_OPERATORS, WIDE_CALLS, check_example, check_widened
from torch.utils._python_dispatch import TorchDispatchMode

import opreg
from opreg import nd, when
from opreg.activation import ACT_TYPES, ACTIVATIONS
from opreg.extend import device_of

CPU, META = (device_of(torch.ones(1, device=kind)) for kind in ("cpu", "meta"))


class OnlyMeta(TorchDispatchMode):
    """Fails if a step takes or makes a tensor on the host, which on a GPU would be a copy."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        tensors = [each for each in (*arguments, result) if isinstance(each, torch.Tensor)]
        assert all(each.is_meta for each in tensors), function
        return result


@pytest.mark.parametrize("device", [CPU, META], ids=["cpu", "meta"])
@pytest.mark.parametrize("operator", FLOAT_OPERATORS)
def test_every_float_operator(operator, device):
    check_example(device, operator)


@pytest.mark.parametrize(("operator", "name"), WIDE_CALLS)
def test_a_narrow_kernel_is_widened_from_bfloat16(operator, name):
    check_widened(CPU, operator, name, "bfloat16")


def test_a_layer_and_its_gradients_move_nothing_from_the_host():
    x, w = torch.ones(2, 4, 9, 9, device="meta"), torch.ones(4, 2, 3, 3, device="meta")
    params = {"pad": 2, "pad_mode": "reflect", "num_group": 2, "activation": "gelu"}
    with opreg.config(backend="array_api"), OnlyMeta():
        y = nd.Convolution(x, w, **params)
        grads = opreg.backward("Convolution", y, x, w, **params)
        nd.Pooling(nd.LayerNorm(y), kernel=2, pool_type="avg")
        nd.Elementwise(y, program="v0 = max(x0, 0.5); v1 = relu6(v0)")
    assert (grads["data"].shape, grads["weight"].shape) == (x.shape, w.shape)


def gradients(function, *tensors):
    leaves = [each.clone().requires_grad_() for each in tensors]
    result = function(*leaves)
    return torch.autograd.grad(result, leaves, torch.arange(result.numel()).reshape(result.shape))


@pytest.mark.parametrize("name", ACT_TYPES)
def test_autograd_follows_an_activation_at_its_kinks_and_far_out(name):
    x, one = torch.tensor([[[-200, -12, -3, 0, 0.5, 6, 200]]]), torch.ones(1, 1, 1)
    call = ("Convolution", one) if name in ACTIVATIONS else ("Activation",)
    params = {"activation" if name in ACTIVATIONS else "act_type": name}
    (found,) = gradients(
        lambda x: opreg.invoke(call[0], x, *call[1:], **params, backend="array_api"), x
    )
    grad = np.float32([[range(7)]])
    expected = opreg.backward("Activation", grad, x, act_type=name, backend="numpy")["data"]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_leaky_relu_keeps_0_under_an_infinite_slope():
    x = torch.tensor([-1.0, 0, 1])
    found = nd.Activation(x, act_type="leaky_relu", slope=1e300, backend="array_api")
    assert found.tolist() == [-np.inf, 0, 1]


def test_autograd_follows_a_layer_that_was_bound_and_first_called_in_inference_mode():
    x, w = torch.ones(1, 2, 5).half(), torch.ones(2, 2, 3).half()
    with torch.inference_mode():
        layer = opreg.bind("Convolution", weight=w, backend="array_api")
        layer(x, out=layer(x), accumulate=True)
    torch.testing.assert_close(gradients(layer, x), gradients(lambda x: torch.conv1d(x, w), x))


def test_autograd_follows_a_flat_row_and_a_query_that_sees_no_key():
    x, mask = torch.arange(12.0).reshape(1, 1, 3, 4) % 5, torch.ones(3, 3, dtype=bool).tril(-1)
    x[..., 0, :] = 0

    def model(norm, attend):
        return gradients(lambda x: attend(x, norm(x), x, mask), x)

    with opreg.config(backend="array_api"):
        found = model(nd.LayerNorm, nd.Attention)
    own = torch.nn.functional
    expected = model(lambda x: own.layer_norm(x, [4]), own.scaled_dot_product_attention)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)


def test_tensors_on_the_cpu_still_give_numpys_arrays_unless_a_backend_is_forced():
    x = torch.ones(2, 3)
    for _ in range(2):
        assert type(nd.Softmax(x)) is np.ndarray
        assert type(nd.Softmax(x, backend="array_api")) is torch.Tensor
        with pytest.raises(opreg.DTypeError, match="Softmax: data cannot be read"):
            nd.Softmax(x.clone().requires_grad_())


def test_a_kernel_gets_contiguous_tensors_and_its_result_is_fresh(plug):
    def identity(data):
        assert data.is_contiguous()
        return data.view(data.shape)

    plug(opreg.Kernel("a.b", "Softmax", lambda _: identity, requires=when.library("torch")))
    for x in (torch.ones(2, 3), torch.ones(3, 2).T):
        nd.Softmax(x, backend="a").zero_()
        assert x.all()


@pytest.mark.parametrize("is_transform", [False, True])
def test_only_a_transform_sees_lowered_precision_and_none_sees_autocast(is_transform, plug):
    seen = set()

    def product(a, b):
        seen.add((torch.get_float32_matmul_precision(), torch.backends.cuda.matmul.allow_tf32))
        return a @ b

    def call(_):
        with torch.autocast("cpu"):
            return nd.MatMul(x, x, backend="a").dtype

    needs, x = [when.library("torch")], torch.ones(2, 2)
    plug(opreg.Kernel("a.b", "MatMul", lambda _: product, requires=needs, transform=is_transform))
    torch.set_float32_matmul_precision("high")
    try:
        assert set(ThreadPoolExecutor(3).map(call, range(30))) == {torch.float32}
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {("high", True) if is_transform else ("highest", False)}


def test_compare_on_meta_says_that_it_saw_no_values():
    rows = opreg.compare("Softmax", (2, 3), device=torch.device("meta"))
    assert [row.ok for row in rows] == [True]
    assert "torch:meta has no values" in rows.against


def test_pytorchs_general_switch_is_overruled_and_then_still_followed(plug, monkeypatch):
    def product(a, b):
        return a @ b * (torch.backends.mkldnn.matmul.fp32_precision == "ieee")

    plug(opreg.Kernel("a.b", "MatMul", lambda _: product, requires=when.library("torch")))
    for owner in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        owner.fp32_precision = "none"
    # Importing PyTorch's own test cases freezes its flags.
    monkeypatch.setattr(torch.backends.m, "flags_frozen", lambda: False)
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    assert nd.MatMul(torch.eye(2), torch.eye(2), backend="a").any()
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"
