"""Hands convolutions to PyTorch's CPU kernels. Nothing here imports torch before a call runs."""

import functools
import importlib.util

import opreg
from opreg import when

__all__ = ["opreg_kernels"]

# oneDNN works out offsets in 32 bits, from products of these parameters.
_LARGEST_STEP = 2**15


@functools.cache
def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _largest_step(problem: opreg.Problem) -> int:
    params = problem.params
    return int(max(*params.stride, *params.dilate, *map(max, params.pad)))


# float16 and bfloat16 arrive widened, since PyTorch does not promise to sum them in float32.
_COMMON = [
    when.that("PyTorch installed (pip install torch)", lambda problem: _has_torch()),
    when.rank(1, 2, 3),
    when.dtype("float32", "float64"),
    when.that(
        f"a stride, dilate and pad of at most {_LARGEST_STEP}",
        lambda problem: _largest_step(problem) <= _LARGEST_STEP,
        _largest_step,
    ),
    when.layout(),
]
_EVEN_PAD = [
    when.pad(min=0),
    when.that(
        "the same pad on both sides",
        lambda problem: all(before == after for before, after in problem.params.pad),
        lambda problem: problem.params.pad,
    ),
]
_REQUIRES = {
    "Convolution": [*_COMMON, *_EVEN_PAD, when.activation()],
    "Deconvolution": [*_COMMON, when.activation()],
    "ConvolutionBackwardData": _COMMON,
    "ConvolutionBackwardWeight": [*_COMMON, *_EVEN_PAD],
}

# The priority alone would take over whatever is left to NumPy, and import torch unasked.
_ONLY_ON_REQUEST = when.that("to be forced or tuned", lambda problem: False)


def _create_op(problem: opreg.Problem) -> opreg.Op:
    from opreg_torch._ops import OPS

    return OPS[problem.operator](problem)


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return [
        opreg.Kernel(
            "torch.aten",
            operator,
            _create_op,
            priority=20,
            requires=requires,
            prefers=[_ONLY_ON_REQUEST],
        )
        for operator, requires in _REQUIRES.items()
    ]
