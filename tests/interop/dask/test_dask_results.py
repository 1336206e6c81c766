"""Convolutions of Dask arrays give what those of NumPy arrays do, however they are chunked."""

import dask.array as da
import numpy as np
import pytest
from conv_cases import DTYPES, REFERENCES, Case, assert_case, assert_close, cases, random_arrays
from hypothesis import given, settings
from hypothesis import strategies as st
from lazy_arrays import chunked, computed, lazily

import opreg

CONV = "Convolution"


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


@pytest.mark.parametrize("pad_mode", ["reflect", "replicate", "circular", "symmetric"])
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


@pytest.mark.parametrize("helper", ["AdderBackwardData", "AdderBackwardWeight"])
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


def test_groups_of_no_filters_have_an_empty_bias_gradient():
    inputs = da.ones((1, 4, 1, 1), chunks=1), np.ones((0, 2, 1, 1)), np.ones(0)
    found = opreg.backward(CONV, np.ones((1, 0, 1, 1)), *inputs, num_group=2, activation="relu")
    assert computed(found["bias"]).shape == (0,)


def test_chunks_that_were_halved_are_right():
    case = Case(random_arrays((3, 1, 9001), (64, 1, 3)), {"pad": 1})
    y = opreg.invoke(CONV, da.from_array(case.arrays[0], -1), case.arrays[1], pad=1)
    assert y.numblocks == (3, 1, 4)
    assert_case(case, [("dask", computed(y))])
