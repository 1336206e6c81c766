"""The graph is lazy, carries the settings, and stays small in tasks and in memory."""

import math
import pickle
import sys
from itertools import pairwise

import dask.array as da
import numpy as np
import pytest
from conv_cases import Case, assert_case, random_arrays
from dask.callbacks import Callback
from lazy_arrays import lazily
from processes import assert_quiet_success, run

import opreg

CONV = "Convolution"


def test_a_bound_operator_is_lazy_and_outlives_its_release():
    case = Case(random_arrays((1, 2, 20), (3, 2, 3), (3,)), {"stride": 2})
    x, w, b = case.arrays
    with opreg.bind(CONV, weight=w, bias=b, stride=2) as conv:
        lazy = lazily(conv, da.from_array(x, 6))
    assert_case(case, [("bound", lazy.compute())])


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


def test_interior_chunks_share_one_problem(spy):
    x = da.ones((1, 1, 400), chunks=20)
    y = opreg.invoke(CONV, x, np.ones((1, 1, 5)), pad="same", backend="spy")
    y.compute()
    assert y.chunks == x.chunks
    assert len(spy) == 3


@pytest.mark.parametrize("pad_mode", ["zeros", "circular"])
def test_a_task_is_given_its_receptive_field_and_no_more(pad_mode):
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
