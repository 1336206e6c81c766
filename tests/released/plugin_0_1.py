"""A plugin as it was written for release 0.1. Never update it: it stands for other people's code.

Its convolution kernel opts in with a bare `when.activation()` and `when.pad_mode()`, and would be
wrong on any value that 0.1 did not have. Its operator `Pooling` is only for stored pickles.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import opreg
from opreg import when

PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def convolve(
    data, weight, bias=None, *, kernel, num_filter, stride, dilate, data_dilate, pad, pad_mode,
    num_group, layout, activation, no_bias, workspace,
):  # fmt: skip
    padded = np.pad(data, ((0, 0), (0, 0), *pad), PAD_MODES.get(pad_mode, "constant"))
    result = np.einsum("ncit,fct->nfi", sliding_window_view(padded, kernel, axis=(2,)), weight)
    if bias is not None:
        result += bias[:, None]
    return np.clip(result, 0, 6 if activation == "relu6" else None) if activation else result


def create_convolution(problem):
    return lambda *inputs: convolve(*inputs, **problem.params)


def is_padded_outwards(problem):
    return min(map(min, problem.params.pad)) >= 0


def infer_pooling(inputs, params):
    return opreg.TensorSpec(inputs["data"].shape[:-1], inputs["data"].dtype)


def pool(data, *, how):
    return data.max(-1) if how == "max" else data.min(-1)


def create_pooling(problem):
    return lambda data: pool(data, **problem.params)


POOLING = opreg.Operator(
    "Pooling",
    "Reduce the last axis.",
    [opreg.Input("data", "The values.")],
    [opreg.Param("how", str, "What is kept.", default="max", choices=("max", "min"), opt_in=True)],
    infer_pooling,
    reference=pool,
)
REQUIRES = [
    when.rank(1) & when.dtype("float32", "float64"),
    when.stride(1) & when.dilate(max=1) & ~when.num_group(min=2),
    when.that("no negative pad", is_padded_outwards),
    when.activation(),
    when.pad_mode(),
]
KERNELS = [
    opreg.Kernel(
        "early.windows", "Convolution", create_convolution, priority=500, requires=REQUIRES
    ),
    opreg.Kernel("early.reduce", "Pooling", create_pooling, requires=[when.how()]),
]


@opreg.hookimpl
def opreg_kernels():
    return KERNELS[:1]
