"""Calls on Dask arrays are lazy, and give what calls on NumPy arrays do, however they are cut."""

import math
import pickle
import sys
from itertools import pairwise

import dask
import dask.array as da
import numpy as np
import pytest
from conv_cases import DTYPES, REFERENCES, Case, assert_case, assert_close, cases, random_arrays
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import assert_quiet_success, run

import opreg

CONV = "Convolution"


@pytest.fixture(autouse=True, scope="module")
def _in_this_thread_and_without_compiling():
    with dask.config.set(scheduler="synchronous"), opreg.config(backend="numpy"):
        yield


def lazily(function, *arguments, **keywords):
    def refuse(*_, **__):
        pytest.fail("something was computed")

    with dask.config.set(scheduler=refuse):
        return function(*arguments, **keywords)


def chunked(arrays, seed):
    """Cut a few axes at random, into chunks that may be empty, and leave some arrays NumPy's."""
    rng = np.random.default_rng(seed)
    certain = rng.integers(len(arrays))

    def cut(array):
        counts = rng.multinomial(4, [1 / array.ndim] * array.ndim)
        cuts = (
            np.sort(rng.integers(0, n + 1, k)) for n, k in zip(array.shape, counts, strict=True)
        )
        sizes = (np.diff([0, *at, n]).tolist() for at, n in zip(cuts, array.shape, strict=True))
        return da.from_array(array, tuple(map(tuple, sizes)))

    return [cut(a) if at == certain or rng.random() < 0.6 else a for at, a in enumerate(arrays)]


def computed(lazy):
    """Compute an array, and hold each block to the shape and the dtype that it promised."""
    blocks = lazy.to_delayed(optimize_graph=False)
    whole, *found = dask.compute(lazy, *blocks.flat, optimize_graph=False)
    for index, block in zip(np.ndindex(blocks.shape), found, strict=True):
        assert block.shape == tuple(sizes[at] for sizes, at in zip(lazy.chunks, index, strict=True))
        assert block.dtype == lazy.dtype
    return whole


@pytest.fixture
def spy():
    """The problems that reach a kernel named spy.direct."""
    problems = []

    def create_op(problem):
        problems.append(problem)
        return lambda *arrays: opreg.invoke(CONV, *arrays, backend="numpy", **problem.params)

    class Plugin:
        @opreg.hookimpl
        def opreg_kernels(self):
            return [opreg.Kernel("spy.direct", CONV, create_op, priority=-1)]

    opreg.register(Plugin)
    yield problems
    opreg.unregister(Plugin)


@pytest.mark.parametrize("operator", REFERENCES)
@settings(max_examples=15)
@given(data=st.data(), seed=st.integers(0, 999))
def test_drawn_calls_match_the_reference(operator, data, seed):
    case = data.draw(cases(dtypes=DTYPES, operator=operator))
    params = case.params | {"workspace": 64}
    lazy = lazily(opreg.invoke, operator, *chunked(case.arrays, seed), **params)
    assert lazy.dtype == opreg.infer(operator, *case.arrays, **params).output.dtype
    assert_case(case, [("dask", computed(lazy))])


@pytest.mark.parametrize("operator", REFERENCES)
@settings(max_examples=6)
@given(data=st.data(), seed=st.integers(0, 999))
def test_drawn_gradients_match_those_of_numpy_arrays(operator, data, seed):
    case = data.draw(cases(ranks=(1, 2), dtypes=("float64", "complex128"), operator=operator))
    params = case.params | {"workspace": 64}
    output = opreg.infer(operator, *case.arrays, **params).output
    arrays = [*random_arrays(output.shape, dtype=output.dtype, seed=7), *case.arrays]
    lazy = lazily(opreg.backward, operator, *chunked(arrays, seed), **params)
    expected = opreg.backward(operator, *arrays, **params)
    assert list(lazy) == list(expected)
    for name, gradient in expected.items():
        assert lazy[name].dtype == gradient.dtype
        assert_close(lazy[name].compute(), gradient, name, max(np.abs(gradient).max(), 1))


@pytest.mark.parametrize("pad_mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("data_dilate", [1, 3])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_pads_longer_than_the_data(pad_mode, data_dilate, size):
    params = {"pad": [(17, 14)], "pad_mode": pad_mode, "data_dilate": data_dilate, "stride": 2}
    x, w = random_arrays((1, 1, size), (2, 1, 3), dtype="int64")
    y = Case([x, w], params).expected()
    np.testing.assert_array_equal(opreg.invoke(CONV, da.from_array(x, 2), w, **params), y)
    back = Case([y, w], params | {"data_shape": x.shape}, "ConvolutionBackwardData")
    lazy = opreg.invoke(back.operator, da.from_array(y, 2), w, **back.params)
    np.testing.assert_array_equal(lazy, back.expected())


@pytest.mark.parametrize("helper", ["_AdderBackwardData", "_AdderBackwardWeight"])
def test_adders_second_order(helper):
    params = {"pad": 1, "pad_mode": "circular", "num_group": 2}
    dy, x, w = random_arrays((2, 4, 9), (2, 4, 9), (4, 2, 3), dtype="float64")
    (change,) = random_arrays((x if "Data" in helper else w).shape, dtype="float64", seed=1)
    lazy = opreg.backward(helper, *chunked([change, dy, x, w], 0), **params)
    for name, expected in opreg.backward(helper, change, dy, x, w, **params).items():
        assert_close(lazy[name].compute(), expected, name)


def test_stride_and_dilation_over_uneven_chunks():
    case = Case(random_arrays((1, 1, 50), (1, 1, 3)), {"stride": 2, "dilate": 2})
    x = da.from_array(case.arrays[0], (1, 1, (7, 1, 0, 20, 3, 19)))
    assert_case(case, [("dask", computed(opreg.nd.Convolution(x, case.arrays[1], **case.params)))])


def test_float16_is_summed_in_float32_across_chunks():
    x = da.from_array(np.float16([2048, 1, 1, 1, 1]).reshape(1, 5, 1), 1)
    y = opreg.invoke(CONV, x, np.ones((1, 5, 1), np.float16)).compute()
    assert (y.dtype, y.item()) == (np.float16, 2052)


def test_a_nan_reaches_only_the_outputs_with_a_tap_on_it():
    x, w = np.ones((1, 2, 20)), np.ones((1, 2, 2))
    x[0, 1, 10] = np.nan
    y = opreg.invoke(CONV, da.from_array(x, (1, 1, 5)), w, dilate=3, activation="relu")
    assert np.flatnonzero(np.isnan(y.compute())).tolist() == [7, 10]


@pytest.mark.parametrize(
    "shapes", [[(0, 4, 5), (2, 3, 2, 3)], [(2, 0, 5), (2, 3, 0, 3)], [(2, 4, 0), (2, 3, 2, 3)]]
)
def test_empty_arrays(shapes):
    operator, arrays = "GroupConvolution", random_arrays(*shapes, (6,))
    y = opreg.invoke(operator, *arrays, pad=2)
    np.testing.assert_array_equal(computed(opreg.invoke(operator, *chunked(arrays, 1), pad=2)), y)
    lazy = opreg.backward(operator, *chunked([y, *arrays], 1), pad=2)
    for name, expected in opreg.backward(operator, y, *arrays, pad=2).items():
        assert_close(lazy[name].compute(), expected, name)


@pytest.mark.parametrize(
    ("data", "keywords", "error", "words"),
    [
        (lambda x: x[:, :1], {}, opreg.ShapeError, "input channels"),
        (lambda x: x, {"stride": 0}, opreg.ParamError, "stride"),
        (lambda x: x, {"out": np.empty((2, 1, 6))}, opreg.ParamError, "out= and accumulate="),
        (lambda x: x, {"accumulate": True}, opreg.ParamError, "out= and accumulate="),
        (lambda x: x, {"backend": "nunpy"}, opreg.NoKernelError, "did you mean 'numpy'"),
        (lambda x: x[x[:, 0, 0] > 0], {}, opreg.ShapeError, "data.compute_chunk_sizes"),
        (lambda x: da.ma.masked_less(x, 0), {}, opreg.DTypeError, "masked"),
    ],
)
def test_errors_come_at_once(data, keywords, error, words):
    with pytest.raises(error, match=f"^Convolution: .*{words}"):
        lazily(
            opreg.invoke, CONV, data(da.ones((2, 2, 8), chunks=2)), np.ones((1, 2, 3)), **keywords
        )


@pytest.mark.parametrize("chunks", [-1, 2])
@pytest.mark.parametrize(
    ("block", "words"),
    [
        (np.ma.masked_greater([[[1, 999, 1, 1]]], 5), "masked"),
        (np.full((1, 1, 4), 0.5), "declares"),
    ],
)
def test_a_chunk_that_is_not_as_declared_is_refused_at_compute(block, words, chunks):
    data = da.from_delayed(dask.delayed(block), block.shape, np.int64).rechunk(chunks)
    lazy = opreg.invoke(CONV, data, np.ones((1, 1, 2), np.int64))
    with pytest.raises(opreg.DTypeError, match=f"data .*{words}"):
        lazy.compute()


def test_groups_of_no_filters_have_an_empty_bias_gradient():
    inputs = da.ones((1, 4, 1, 1), chunks=1), np.ones((0, 2, 1, 1)), np.ones(0)
    found = opreg.backward(CONV, np.ones((1, 0, 1, 1)), *inputs, num_group=2, activation="relu")
    assert computed(found["bias"]).shape == (0,)


def test_a_bound_operator_is_lazy_and_outlives_its_release():
    case = Case(random_arrays((1, 2, 20), (3, 2, 3), (3,)), {"stride": 2})
    x, w, b = case.arrays
    with opreg.bind(CONV, weight=w, bias=b, stride=2) as conv:
        lazy = lazily(conv, da.from_array(x, 6))
    assert_case(case, [("bound", lazy.compute())])


def test_an_operator_without_a_window_rule_is_one_lazy_task():
    class Plugin:
        @opreg.hookimpl
        def opreg_operators(self):
            data = opreg.Input("data", "Any array.")
            return [opreg.Operator("Sort", "Sort.", [data], [], lambda inputs, _: inputs["data"])]

        @opreg.hookimpl
        def opreg_kernels(self):
            return [opreg.Kernel("mine.sort", "Sort", lambda problem: np.sort)]

    opreg.register(Plugin)
    try:
        lazy = lazily(opreg.invoke, "Sort", da.from_array(np.array([3, 1, 2]), 2), backend="mine")
        assert lazy.compute().tolist() == [1, 2, 3]
    finally:
        opreg.unregister(Plugin)


def test_weights_enter_the_graph_once_and_as_they_were():
    w = np.ones((64, 64, 9))
    y = opreg.invoke(CONV, da.ones((1, 64, 400), chunks=(1, 64, 20)), w)
    w[:] = 0
    tasks = dict(y.dask).values()
    assert sum(len(pickle.dumps(task)) > w.nbytes for task in tasks) == 1
    assert (y.compute() == 64 * 9).all()


@pytest.mark.parametrize(("asked", "threads"), [(None, 1), (2, 2)])
def test_the_settings_travel_with_the_tasks(spy, asked, threads):
    with opreg.config(accuracy="strict", num_threads=asked):
        y = opreg.invoke(CONV, da.ones((1, 1, 9), chunks=3), np.ones((1, 1, 2)), backend="spy")
    with opreg.config(accuracy="standard", num_threads=5):
        y.compute()
    assert {(problem.accuracy, problem.num_threads) for problem in spy} == {("strict", threads)}


def test_names_follow_from_the_inputs_the_parameters_and_the_settings():
    def name(fill=1, pad=0, **config):
        with opreg.config(**config):
            x = da.ones((1, 1, 9), chunks=3)
            return opreg.invoke(CONV, x, np.full((1, 1, 2), fill), pad=pad).name

    assert name() == name(pad="valid")
    others = [name(2), name(pad=1), name(accuracy="strict"), name(num_threads=2), name(backend="")]
    assert len({name(), *others}) == 6


def test_interior_tiles_share_one_problem(spy):
    x = da.ones((1, 1, 400), chunks=20)
    y = opreg.invoke(CONV, x, np.ones((1, 1, 5)), pad="same", backend="spy")
    y.compute()
    assert y.chunks == x.chunks
    assert len(spy) == 3


@pytest.mark.parametrize("pad_mode", ["zeros", "circular"])
def test_a_task_is_given_its_window_and_no_more(pad_mode):
    x, w = da.ones((1, 1, 120, 120), chunks=30), np.ones((1, 1, 3, 3))
    given = []

    def count(key, graph, state):
        if key[0].startswith(CONV):
            given.append(sum(state["cache"][need].size for need in state["dependencies"][key]))

    with Callback(pretask=count):
        opreg.invoke(CONV, x, w, pad=1, pad_mode=pad_mode).compute(optimize_graph=False)
    assert max(given) == 32 * 32 + w.size


@pytest.mark.parametrize(("operator", "weight"), [(CONV, (64, 1)), ("Deconvolution", (1, 1))])
def test_output_chunks_stay_near_the_size_of_the_inputs(operator, weight):
    x = da.ones((2, 1, 4096, 4096), chunks=(2, 1, 1024, 1024))
    y = opreg.invoke(operator, x, np.ones((*weight, 4, 4)), stride=4)
    assert 0.5 <= math.prod(y.chunksize) / math.prod(x.chunksize) <= 2


def test_tiles_that_were_halved_are_right():
    case = Case(random_arrays((3, 1, 9001), (64, 1, 3)), {"pad": 1})
    y = opreg.invoke(CONV, da.from_array(case.arrays[0], -1), case.arrays[1], pad=1)
    assert y.numblocks == (3, 1, 4)
    assert_case(case, [("dask", computed(y))])


@pytest.mark.parametrize("pad_mode", ["zeros", "circular"])
def test_the_graph_and_the_work_to_build_it_grow_linearly(pad_mode):
    def cost(chunks):
        x, w, calls = da.ones((1, 1, 8 * chunks), chunks=8), np.ones((1, 1, 3)), []
        sys.setprofile(lambda frame, event, _: calls.append(event))
        try:
            y = opreg.invoke(CONV, x, w, pad=1, pad_mode=pad_mode)
            gradients = opreg.backward(CONV, y, x, w, pad=1, pad_mode=pad_mode)
        finally:
            sys.setprofile(None)
        graph = dict(gradients["data"].dask) | dict(gradients["weight"].dask)
        assert max(len(getattr(task, "dependencies", ())) for task in graph.values()) <= 4
        return np.array([len(graph), len(calls)])

    cost(2)  # the first call imports
    first, second = (more - less for less, more in pairwise(map(cost, (16, 64, 256))))
    assert (second <= 4.1 * first).all()


def test_dask_is_not_imported_for_numpy_arrays():
    code = (
        "import sys, opreg; opreg.invoke('Convolution', [[[1]]], [[[1]]], backend='numpy');"
        "sys.exit('dask' in sys.modules)"
    )
    assert_quiet_success(run(code))
