"""Rewrites keep their copies within `workspace`, around kernels that take very little."""

import math

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    Case,
    as_operator,
    assert_case,
    channels_last,
    held_by,
    random_arrays,
)
from registering import registered

import opreg
from opreg import when

WORKSPACE_MB = 1
FAMILY = ["Convolution", "Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT]

# In each, whole copies of the data and the result would take several times the workspace.
LARGE = {
    "a batch": ((301, 4, 20, 20), (6, 2, 3, 3), {"pad": 1, "num_group": 2}),
    "an image": ((1, 2, 501, 500), (2, 1, 3, 3), {"pad": 1, "num_group": 2}),
    "a stride": ((1, 2, 601, 500), (3, 2, 3, 3), {"pad": 2, "stride": (2, 3)}),
    "a signal": ((1, 1, 600_011), (1, 1, 5), {"pad": 3, "dilate": 2}),
    "a reflected batch": ((99, 2, 50, 50), (2, 2, 3, 3), {"pad": 1, "pad_mode": "reflect"}),
}


def _on_numpy(problem):
    """Return the NumPy kernel's Op, which keeps to whatever workspace the rewrites leave it."""
    from opreg_numpy import opreg_kernels

    wanted = ("numpy.im2col", problem.operator)
    return next(k for k in opreg_kernels() if (k.name, k.operator) == wanted).create_op(problem)


@pytest.fixture(scope="module", autouse=True)
def plugin():
    narrow = [when.dtype("float32"), when.num_group(1), when.pad(0)]
    declared = [
        ("forward.plain", "Convolution", narrow),
        *(("native.plain", name, narrow) for name in FAMILY if name != "Deconvolution"),
        ("native.plain", "Deconvolution", [*narrow, when.adj(0)]),
        ("padded.plain", "Convolution", [when.pad(1)]),
    ]
    kernels = [opreg.Kernel(name, op, _on_numpy, requires=needs) for name, op, needs in declared]
    with registered(*kernels):
        yield


def large_case(name, operator, dtype):
    *shapes, params = LARGE[name]
    arrays = list(map(channels_last, random_arrays(*shapes, shapes[1][:1], dtype=dtype)))
    params = params | {"layout": "channels_last", "workspace": WORKSPACE_MB}
    return as_operator(Case(arrays, params), operator)


def measure(case, backend):
    """Check the result, and return the bytes held beside it and the rewrites that were used."""
    call = case.params | {"backend": backend}
    result, held = held_by(lambda: opreg.invoke(case.operator, *case.arrays, **call))
    assert_case(case, [(backend, result)])
    return held, opreg.explain(case.operator, *case.arrays, **call).rewrites


@pytest.mark.parametrize(
    ("name", "operator", "backend"),
    [
        (name, operator, backend)
        for name, (*_, params) in LARGE.items()
        for operator in FAMILY
        for backend in ("native", "forward")
        if (operator, backend) != ("Convolution", "forward")
        and not (operator == "Deconvolution" and "pad_mode" in params)
    ],
)
def test_a_chain_of_rewrites_stays_within_the_workspace(name, operator, backend):
    held, rewrites = measure(large_case(name, operator, "float32"), backend)
    batch, channels, *image = LARGE[name][0]
    padded = 4 * batch * channels * math.prod(size + 2 * LARGE[name][2]["pad"] for size in image)
    may_pad_whole = rewrites[0] in ("pad explicitly", "pad by mode")
    assert held <= WORKSPACE_MB * 2**20 + padded * may_pad_whole, rewrites


@pytest.mark.parametrize("operator", [*FAMILY, "Adder"])
@pytest.mark.parametrize("name", ["a batch", "an image", "a stride", "a signal"])
def test_widening_stays_within_the_workspace(name, operator):
    held, _ = measure(large_case(name, operator, "float16"), "numpy")
    assert held <= WORKSPACE_MB * 2**20


@pytest.mark.parametrize("operator", FAMILY)
def test_widening_shares_the_workspace_with_the_rewrites_after_it(operator):
    held, rewrites = measure(large_case("an image", operator, "float16"), "forward")
    assert {"widen to float32", "split the groups"} <= set(rewrites)
    assert held <= WORKSPACE_MB * 2**20


def test_the_products_of_an_infinite_weight_stay_within_the_workspace():
    case = large_case("a stride", "Deconvolution", "float32")
    case.arrays[1][0, 1, 1, 0] = np.inf
    assert measure(case, "forward")[0] <= WORKSPACE_MB * 2**20


def test_a_kernel_that_refuses_the_pieces_is_given_the_whole_problem():
    _, rewrites = measure(large_case("an image", "Convolution", "float32"), "padded")
    assert rewrites == ("transpose the layout",)
