"""Takes the place of PyTorch's two CPU convolution kernels, and hands back what opreg declines.

Autograd, autocast, `vmap` and the compilers all work above these kernels, so they see no change.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch

from opreg.extend import ForkSafeLock, PlanCache, Settings, current_settings, on_change
from opreg.interop.torch._layers import Backward, Window, forward
from opreg.interop.torch._steps import Declined
from opreg.interop.torch._weights import forget, is_worth_keeping

_logger = logging.getLogger("opreg")

# What runs each kind of call that has been seen. False means PyTorch.
_layers: PlanCache[Any] = PlanCache()
on_change(_layers.clear)
on_change(forget)

_library: Any = None
_lock = ForkSafeLock()
_has_onednn_on = torch._C._get_mkldnn_enabled


def _layer(plan: Callable[..., Any], tensors: tuple[Any, ...], window: Any, *options: Any) -> Any:
    """Return the planned layer for a call, or False if the call is PyTorch's to run."""
    settings = current_settings()
    if not settings.follows_tunings:
        return False  # one of opreg's kernels is calling PyTorch, and would get its own call back
    stride, pad, dilate, is_transposed, adj, groups = window
    window = (tuple(stride), tuple(pad), tuple(dilate), is_transposed, tuple(adj), groups)
    threads = torch.get_num_threads()
    # Whether oneDNN is on bears on the memory format that PyTorch would give.
    parts = [settings, threads, _has_onednn_on(), window, options]
    for tensor in tensors:
        if tensor is not None:
            parts += (tensor.shape, tensor.stride(), tensor.dtype)
    layer: Any = _layers.get(key := tuple(parts))
    if layer is None:
        settings = Settings(settings.backend, settings.accuracy, threads, threads_are_set=True)
        try:
            layer = plan(tensors, Window(*window), settings, *options)
        except Declined as reason:
            shapes = [tuple(tensor.shape) for tensor in tensors if tensor is not None]
            what = "gradients" if plan is Backward else "convolution"
            _logger.info("PyTorch keeps the %s of %s: %s", what, shapes, reason)
            layer = False
        _layers.put(key, layer, layer.nbytes if layer else 0)
    return layer


def _forward(pytorchs_own: Any) -> Callable[..., Any]:
    def convolution(keys: Any, *arguments: Any) -> Any:
        tensors = arguments[:3]
        if layer := _layer(forward, tensors, arguments[3:9], is_worth_keeping(tensors[1])):
            return layer(*tensors)
        return pytorchs_own.call_boxed(keys, *arguments)

    return convolution


def _backward(pytorchs_own: Any) -> Callable[..., Any]:
    def convolution_backward(keys: Any, *arguments: Any) -> Any:
        tensors = arguments[:3]
        if layer := _layer(Backward, tensors, arguments[4:10], *arguments[10]):
            return layer(*tensors)
        return pytorchs_own.call_boxed(keys, *arguments)

    return convolution_backward


# `convolution` calls `_convolution`, and only the latter is recorded by `torch.jit.trace`.
_OVERRIDES = {"_convolution": _forward, "convolution_backward": _backward}


def _hide_from_compiler(function: Callable[..., Any]) -> None:
    """Keep `torch.compile` out of a kernel that it meets in the parts of a model that it skips.

    `torch.compiler.disable` would too, but it imports the compiler and slows every call.
    """
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def install() -> None:
    global _library
    with _lock:
        if _library is not None:
            return
        library = torch.library.Library("aten", "IMPL")
        for name, override in _OVERRIDES.items():
            kernel = override(torch.library.get_kernel(f"aten::{name}", "CPU"))
            _hide_from_compiler(kernel)
            library.impl(name, kernel, "CPU", with_keyset=True)
        _library = library


def remove() -> None:
    global _library
    with _lock:
        if _library is not None:
            _library._destroy()
            _library = None
        _layers.clear()
        forget()
