"""Takes the place of PyTorch's two CPU convolution kernels, and hands back what opreg declines.

Autograd, autocast, `vmap` and the compilers all work above these kernels, so they see no change.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from opreg.extend import ForkSafeLock, on_change
from opreg.interop.torch import _modules
from opreg.interop.torch._layers import Backward, forward
from opreg.interop.torch._steps import forget_plans, planned
from opreg.interop.torch._weights import forget, is_worth_keeping

on_change(forget)

_LARGEST_HEAP_BLOCK = 2**25 - 2**17

_library: Any = None
_lock = ForkSafeLock()


def _window(
    stride: Any, pad: Any, dilate: Any, is_transposed: bool, adj: Any, groups: int
) -> tuple[Any, ...]:
    return tuple(stride), tuple(pad), tuple(dilate), is_transposed, tuple(adj), groups


def _forward(pytorchs_own: Any) -> Callable[..., Any]:
    def convolution(keys: Any, *arguments: Any) -> Any:
        tensors, window = arguments[:3], _window(*arguments[3:9])
        if layer := planned("convolution", forward, tensors, window, is_worth_keeping(tensors[1])):
            return layer(*tensors)
        return pytorchs_own.call_boxed(keys, *arguments)

    return convolution


def _backward(pytorchs_own: Any) -> Callable[..., Any]:
    def convolution_backward(keys: Any, *arguments: Any) -> Any:
        tensors, window = arguments[:3], _window(*arguments[4:10])
        if layer := planned("gradients", Backward, tensors, window, *arguments[10]):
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


def _keep_freed_memory() -> None:
    """Have glibc reuse the memory of a model's activations, and not fault it in at each run.

    It gives the heap's free end back to the system once that is twice the largest block ever freed,
    of up to 32 MB. PyTorch's convolutions raise that limit by their copies, and opreg's make none.
    So this frees one such block, untouched. A limit that the user has set stays as it is.
    """
    with suppress(MemoryError):
        np.empty(_LARGEST_HEAP_BLOCK, np.uint8)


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
        _modules.redirect()
        _keep_freed_memory()
        _library = library


def remove() -> None:
    global _library
    with _lock:
        if _library is not None:
            _library._destroy()
            _modules.restore()
            _library = None
        forget_plans()
        forget()
