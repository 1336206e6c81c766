"""The residual and the activation are right after any kernel, whichever rewrites lead to it."""

import tracemalloc

import numpy as np
import pytest
from registering import registered

import opreg
from opreg import when
from opreg.testing import reference

REFERENCES = {
    "Convolution": reference.convolution,
    "GroupConvolution": reference.group_convolution,
    "Deconvolution": reference.deconvolution,
}
NARROW = [when.dtype("float32"), when.num_group(1), when.pad(0)]
FUSING = [when.residual(), when.activation(None, "leaky_relu"), when.slope()]


def plugin(operator, requires):
    def create_op(problem):
        def compute(*arrays):
            return REFERENCES[operator](*arrays, **problem.params).astype(problem.output.dtype)

        return compute

    kernel = opreg.Kernel("mine.plain", operator, create_op, priority=200, requires=requires)
    return registered(kernel)


@pytest.mark.usefixtures("tiny_pieces")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("workspace", [64, 0.001])
@pytest.mark.parametrize("is_fusing", [False, True])
@pytest.mark.parametrize(
    ("operator", "of_kernel", "weight", "window"),
    [
        ("Convolution", "Convolution", (6, 3, 2), {"pad": 2, "pad_mode": "reflect"}),
        ("GroupConvolution", "Convolution", (2, 3, 3, 2), {"pad": 1}),
        ("Deconvolution", "Convolution", (4, 3, 3), {"pad": 1, "adj": 1}),
        ("Deconvolution", "Deconvolution", (4, 3, 3), {"pad": ((-3, 2),)}),
        ("Deconvolution", "Deconvolution", (4, 1, 3), {}),
    ],
)
def test_a_narrow_kernel_gives_the_whole_result(
    operator, of_kernel, weight, window, is_fusing, workspace, dtype
):
    params = {"stride": 2, "num_group": 2, "layout": "channels_last", "workspace": workspace}
    params |= window | {"activation": "leaky_relu", "slope": 0.5}
    result = opreg.infer(operator, (2, 40, 4), weight, **params).output.shape
    random = np.random.default_rng(0)
    x, w, b, r = (random.integers(-3, 4, s).astype(dtype) for s in ((2, 40, 4), weight, 6, result))
    with plugin(of_kernel, NARROW + FUSING * is_fusing), opreg.config(backend="mine"):
        for bias in (b, None):
            want = REFERENCES[operator](x, w, bias, r, **params)
            np.testing.assert_array_equal(opreg.invoke(operator, x, w, bias, r, **params), want)
            bound = opreg.bind(operator, weight=w, bias=bias, residual=r, **params)
            np.testing.assert_array_equal(bound(x), want)


@pytest.mark.parametrize(
    ("requires", "call"),
    [
        ([], {"activation": "relu"}),
        ([when.activation()], {"residual": (1, 3, 5)}),
        ([when.activation()], {"activation": "gelu"}),
        ([when.activation("leaky_relu", None)], {"activation": "leaky_relu", "slope": 0.5}),
    ],
)
def test_only_a_forced_kernel_runs_what_it_does_not_name(requires, call):
    with plugin("Convolution", requires):
        assert opreg.explain("Convolution", (1, 2, 5), (3, 2, 1), **call).chosen != "mine.plain"
        found = opreg.explain("Convolution", (1, 2, 5), (3, 2, 1), backend="mine", **call)
    assert (found.chosen, found.rewrites) == ("mine.plain", ("finish separately",))


def test_half_precision_is_finished_before_it_is_rounded():
    x, w, r = (np.full((1, 1, 1), value, np.float16) for value in (300, 300, -60000))
    with plugin("Convolution", NARROW):
        assert opreg.invoke("Convolution", x, w, residual=r, backend="mine").item() == 30000


def test_finishing_copies_no_whole_array(plug):
    x, w = np.ones((1, 1, 500_000), np.float32), np.ones((1, 1, 1), np.float32)
    out = np.empty_like(x)

    class Copy(opreg.Op):
        def compute(self, out, data, weight):
            out[...] = data

    plug(opreg.Kernel("mine.copy", "Convolution", lambda problem: Copy(), priority=200))
    opreg.invoke("Convolution", x, w, residual=x, activation="tanh", out=out, backend="mine")
    tracemalloc.start()
    try:
        opreg.invoke("Convolution", x, w, residual=x, activation="tanh", out=out, backend="mine")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < out.nbytes / 4
    np.testing.assert_allclose(out, np.tanh(2), atol=2e-6)
