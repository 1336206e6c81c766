"""Rewrites let the narrowest forward kernel serve the whole family, once it is forced."""

import numpy as np
import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    REARRANGING,
    REFERENCES,
    Case,
    as_operator,
    assert_case,
    assert_close,
    cases,
    channels_last,
    random_arrays,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from registering import registered

import opreg
from opreg import when

TRANSPOSES = ["Deconvolution", BACKWARD_DATA, BACKWARD_WEIGHT]
OPERATORS = ["Convolution", "GroupConvolution", *TRANSPOSES]
FORWARD = "state as a forward convolution"
NARROW = [when.dtype("float32"), when.num_group(1), when.pad(0)]

pytestmark = pytest.mark.usefixtures("tiny_pieces")

packed = []


class Packing(opreg.Op):
    """Boxes its constants, so that an input that is packed twice or never is an error."""

    def __init__(self, problem):
        self.problem = problem

    def pack(self, name, array):
        packed.append(name)
        return {name: array}

    def compute(self, out, *inputs):
        problem, arrays = self.problem, []
        for (name, spec), value in zip(problem.inputs.items(), inputs, strict=True):
            arrays.append(value[name] if name in problem.constants else value)
            assert opreg.TensorSpec(arrays[-1].shape, arrays[-1].dtype) == spec
            assert arrays[-1].flags.c_contiguous
        assert out.flags.c_contiguous
        out[...] = REFERENCES[problem.operator](*arrays, **problem.params)


@pytest.fixture(scope="module", autouse=True)
def plugin():
    last = [*NARROW, when.layout("channels_last")]
    declared = [
        ("first.plain", "Convolution", NARROW),
        ("last.plain", "Convolution", last),
        ("undilated.plain", "Convolution", [*NARROW, when.dilate(1)]),
        ("both.forward", "Convolution", [when.layout(), when.activation()]),
        *(("both.native", op, NARROW) for op in [BACKWARD_DATA, BACKWARD_WEIGHT, "Adder"]),
        ("both.native", "Deconvolution", [*NARROW, when.adj(0), when.activation()]),
    ]
    kernels = [opreg.Kernel(name, op, Packing, requires=needs) for name, op, needs in declared]
    with registered(*kernels):
        yield


def draw_case(drawn, operator, dtypes=("float32", "float16")):
    case = drawn.draw(cases(dtypes=dtypes, operator=operator))
    case.params.pop("activation", None)
    # This splits a case into a few pieces. Thousands would be slow on the reference.
    few_pieces = sum(array.nbytes for array in case.arrays) * 2 / 2**20
    case.params["workspace"] = drawn.draw(st.sampled_from([64, few_pieces]))
    return case


def run_bound(case, backend, bound):
    names = opreg.infer(case.operator, *case.arrays, **case.params).inputs
    free = dict(zip(names, case.arrays, strict=True))
    constants = {name: free.pop(name) for index, name in enumerate(names) if index in bound}
    return opreg.bind(case.operator, backend=backend, **constants, **case.params)(**free)


@pytest.mark.parametrize(
    ("backend", "operator"),
    [(backend, operator) for backend in ("first", "last") for operator in OPERATORS]
    + [("both.native", operator) for operator in [*TRANSPOSES, "Adder"]],
)
@settings(max_examples=15)
@given(drawn=st.data(), bound=st.sets(st.integers(0, 2)))
def test_a_narrow_kernel_serves_drawn_calls(backend, operator, drawn, bound):
    case = draw_case(drawn, operator)
    invoked = opreg.invoke(operator, *case.arrays, backend=backend, **case.params)
    assert_case(case, [("invoke", invoked), ("bind", run_bound(case, backend, bound))])


@pytest.mark.parametrize("operator", TRANSPOSES)
@settings(max_examples=25)
@given(drawn=st.data(), value=st.sampled_from([np.nan, np.inf]))
def test_a_nan_reaches_only_its_taps(operator, drawn, value):
    case = draw_case(drawn, operator, ("float32",))
    data = case.arrays[operator == BACKWARD_WEIGHT]
    data.flat[drawn.draw(st.integers(0, data.size - 1))] = value
    assert_case(case, [("first", run_bound(case, "first", ()))])


@pytest.mark.parametrize("operator", ["Convolution", *TRANSPOSES])
@settings(max_examples=40)
@given(drawn=st.data(), bound=st.sets(st.integers(0, 2)))
def test_the_smallest_pieces_give_the_whole_result(operator, drawn, bound):
    case = drawn.draw(cases(ranks=(1, 2), dtypes=("float16",), operator=operator))
    case.params["workspace"] = 0
    assert_case(case, [("pieces", run_bound(case, "numpy", bound))])


@pytest.mark.parametrize("bound", [(), (0, 1, 2)])
@pytest.mark.parametrize("activation", [None, "relu6"])
def test_an_infinite_weight_meets_none_of_the_strides_holes(activation, bound):
    x, w, b = random_arrays((2, 4, 3, 5), (4, 3, 2, 3), (6,))
    w[1, 2, 0, 1], w[3, 0, 1, 2] = np.inf, np.nan
    params = {"stride": (3, 2), "dilate": (1, 2), "pad": ((1, 0), (2, 3)), "num_group": 2}
    params |= {"layout": "channels_last", "activation": activation}
    case = Case(list(map(channels_last, (x, w, b))), params, "Deconvolution")
    assert_case(case, [("forward", run_bound(case, "both.forward", bound))])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("mode", ["zeros", "reflect"])
@pytest.mark.parametrize("stride", [1, 2, (3, 4)])
def test_a_kernel_without_dilation_serves_a_strided_layers_gradients(stride, mode, dtype):
    x, w, b = map(channels_last, random_arrays((2, 4, 9, 8), (6, 2, 3, 3), (6,), dtype=dtype))
    params = {"stride": stride, "pad": 1, "pad_mode": mode, "num_group": 2, "layout": "NHWC"}
    linear = REFERENCES["Convolution"](x, w, b, **params | {"layout": "channels_last"})
    (dy,) = random_arrays(linear.shape, dtype=dtype, seed=1)
    with opreg.config(backend="undilated"):
        found = opreg.backward("Convolution", dy, x, w, b, activation="relu", **params)
    masked, params["layout"] = np.where(linear > 0, dy, 0), "channels_last"
    assert_close(found["data"], REFERENCES[BACKWARD_DATA](masked, w, data_shape=x.shape, **params))
    assert_close(found["weight"], REFERENCES[BACKWARD_WEIGHT](masked, x, kernel=(3, 3), **params))


@pytest.mark.parametrize("shape", [(0, 4, 5), (2, 0, 5), (2, 4, 0)])
def test_empty_arrays_have_zero_gradients(shape):
    x, w, dy = random_arrays(shape, (6, shape[1] // 2, 2), (shape[0], 6, shape[2] + 1))
    found = opreg.backward("Convolution", dy, x, w, pad=1, num_group=2, backend="first")
    assert found["data"].shape == shape
    np.testing.assert_array_equal(found["weight"], np.zeros_like(w))


@pytest.mark.parametrize("operator", ["Convolution", "Deconvolution"])
def test_each_group_is_packed_once_for_all_sizes(operator):
    w, b = random_arrays((6, 3, 2), (6,), dtype="float16")
    params = {"num_group": 3, "stride": 2, "pad": 1, "layout": "channels_last"}
    run = opreg.bind(operator, weight=w, bias=b, backend="first", **params)
    packed.clear()
    for width in (5, 8, 5):
        (x,) = random_arrays((2, width, 6), dtype="float16")
        assert_case(Case([x, w, b], params, operator), [(width, run(x))])
    assert sorted(packed) == ["bias"] * 3 + ["weight"] * 3


def test_a_bound_weight_is_split_anew_when_the_groups_follow_the_data():
    (w,) = random_arrays((6, 1, 2))
    run = opreg.bind("Convolution", weight=w, num_group=0, backend="first")
    for groups in (2, 3):
        (x,) = random_arrays((1, groups, 5))
        assert_close(run(x), REFERENCES["Convolution"](x, w, num_group=groups))


@pytest.mark.parametrize("bound", [(), (1, 2)])
def test_an_extended_deconvolution_has_the_activated_bias_in_its_border(bound):
    x, w = random_arrays((2, 2, 4), (2, 3, 2))
    params = {"pad": ((-2, -1),), "stride": 2, "adj": 1, "activation": "relu6"}
    case = Case([x, w, np.float32([-1, 2, 7])], params, "Deconvolution")
    assert_case(case, [("cropped", run_bound(case, "both.native", bound))])


@pytest.mark.parametrize("operator", TRANSPOSES)
def test_a_built_in_forward_kernel_serves_the_transposed_operators(operator):
    case = awkward(operator)
    assert_case(
        case, [(name, run_bound(case, name, [1])) for name in ("scipy.direct", "scipy.fft")]
    )


def awkward(operator):
    arrays = map(channels_last, random_arrays((2, 4, 8, 8), (6, 2, 3, 3), dtype="float16"))
    params = {"num_group": 2, "pad": 1, "layout": "channels_last"}
    return as_operator(Case(list(arrays), params), operator)


def explained(case, backend=None):
    return opreg.explain(case.operator, *case.arrays, backend=backend, **case.params)


def test_explain_names_the_rewrites():
    wanted = ["widen to float32", "pad explicitly", "transpose the layout", "split the groups"]
    assert list(explained(awkward("Convolution"), "first").rewrites) == wanted
    wanted.insert(1, FORWARD)
    assert list(explained(awkward(BACKWARD_DATA), "first").rewrites) == wanted


@pytest.mark.parametrize("operator", TRANSPOSES)
def test_a_forced_backend_prefers_its_native_kernel_to_a_shorter_chain(operator):
    assert explained(awkward(operator), "both").chosen == "both.native"


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_unforced_call_is_not_rearranged(operator):
    rewrites = explained(awkward(operator)).rewrites
    assert REARRANGING.isdisjoint(rewrites)


def test_what_no_rewrite_removes_is_the_only_reason():
    case, reason = awkward("Convolution"), r"needs dilate \(1, 1\), got \(2, 2\)\n"
    with pytest.raises(opreg.NoKernelError, match=f"undilated.plain {reason}"):
        opreg.invoke("Convolution", *case.arrays, backend="undilated", dilate=2, **case.params)
