"""The NumPy backend. Between them and the rewrites, its kernels take every problem."""

import opreg
from opreg import when

# float16 and bfloat16 arrive widened to float32.
_ANY_PROBLEM = [
    when.dtype("float32", "float64", "complex64", "complex128", "int64"),
    when.layout(),
    when.activation(),
]


def _im2col(problem: opreg.Problem) -> opreg.Op:
    from opreg_numpy._forward import Im2col

    return Im2col(problem)


def _depthwise(problem: opreg.Problem) -> opreg.Op:
    from opreg_numpy._forward import Depthwise

    return Depthwise(problem)


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return [
        opreg.Kernel(
            "numpy.im2col",
            "Convolution",
            _im2col,
            priority=10,
            requires=_ANY_PROBLEM,
            rewrites=["pad explicitly"],
        ),
        opreg.Kernel(
            "numpy.depthwise",
            "Convolution",
            _depthwise,
            priority=11,
            requires=[*_ANY_PROBLEM, when.group_channels(1)],
            prefers=[when.group_filters(1), when.layout("channels_last"), when.num_group(min=8)],
            rewrites=["pad explicitly"],
        ),
    ]
