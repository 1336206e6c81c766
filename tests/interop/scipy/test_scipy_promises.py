"""What docs/scipy.md promises beyond equal results: names, handing back, memory and NaN."""

import inspect
import logging
import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import opreg
from opreg.interop.scipy import ndimage, signal

IMAGE = np.random.default_rng(0).random((400, 500), np.float32)
LINE, KERNEL = IMAGE.ravel(), IMAGE[:3, :3]
PAIRS = [(ndimage, scipy.ndimage), (signal, scipy.signal)]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_each_function_takes_scipys_arguments_and_other_names_are_scipys(ours, theirs):
    for name in theirs.__all__:
        found, original = getattr(ours, name), getattr(theirs, name)
        if name in vars(ours):
            own = inspect.signature(found).parameters
            for each in inspect.signature(original).parameters.values():
                assert (own[each.name].default, own[each.name].kind) == (each.default, each.kind)
            assert pickle.loads(pickle.dumps(found)) is found
        else:
            assert found is original


@pytest.mark.parametrize(
    ("call", "operator"),
    [
        (lambda: ndimage.gaussian_filter(IMAGE, 2), "Filter"),
        (lambda: signal.convolve2d(IMAGE, KERNEL, boundary="symm"), "Filter"),
        (lambda: signal.fftconvolve(LINE, LINE[:3000]), "Convolution"),
        (lambda: signal.resample_poly(LINE[:50_000], 3, 2), "Polyphase"),
    ],
)
def test_a_call_is_one_operator_in_a_trace(call, operator):
    with opreg.trace() as calls:
        call()
    assert [each.operator for each in calls] == [operator]


@pytest.mark.parametrize(
    ("data", "reason"), [(IMAGE[:9, :9], "small"), (IMAGE.astype(np.float16), "float16")]
)
def test_a_call_that_is_handed_back_is_logged(data, reason, caplog):
    with caplog.at_level(logging.DEBUG, "opreg.interop.scipy"), opreg.trace() as calls:
        result = signal.fftconvolve(data, KERNEL)
    np.testing.assert_array_equal(result, scipy.signal.fftconvolve(data, KERNEL))
    (message,) = caplog.messages
    assert ("scipy.signal.fftconvolve" in message, reason in message, len(calls)) == (True, True, 0)


def test_a_forced_backend_gets_small_calls_too():
    with opreg.config(backend="numpy"), opreg.trace() as calls:
        ndimage.sobel(IMAGE[:9, :9])
    assert [each.kernel for each in calls] == ["numpy.filter"]


def test_a_bad_argument_gets_scipys_error_and_leaves_the_output_alone():
    out = np.zeros_like(IMAGE)
    with pytest.raises(RuntimeError, match="boundary mode not supported"):
        ndimage.correlate(IMAGE, KERNEL, output=out, mode="bounce")
    assert not out.any()


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_a_mean_keeps_nan_and_inf_in_their_windows(backend):
    x = IMAGE.round()
    x[50, 50] = x[200, 100] = x[200, 120] = 0
    want = scipy.ndimage.uniform_filter(x, 31)
    x[50, 50], x[200, 100], x[200, 120] = np.nan, np.inf, -np.inf
    want[185:216, 85:105], want[185:216, 116:136] = np.inf, -np.inf
    want[35:66, 35:66] = want[185:216, 105:116] = np.nan
    with opreg.config(backend=backend):
        np.testing.assert_allclose(ndimage.uniform_filter(x, 31), want, rtol=1e-6)


def test_a_gaussian_keeps_the_inside_of_a_mask():
    mask = np.pad(np.ones((200, 200), np.uint8), 100)
    assert ndimage.gaussian_filter(mask, 1.3)[120:280, 120:280].all()


def test_a_laplacian_keeps_its_digits_under_a_large_offset():
    field = 101325 + scipy.ndimage.gaussian_filter(IMAGE, 5) * 50
    stencil = np.array([[1, 4, 1], [4, -20, 4], [1, 4, 1]]) / 6
    want = scipy.ndimage.convolve(field, stencil)
    np.testing.assert_allclose(ndimage.convolve(field, stencil), want, rtol=1e-7, atol=1e-9)


def test_a_gaussian_of_the_lowest_float_is_finite():
    heights = IMAGE.copy()
    heights[100:200] = np.finfo(np.float32).min
    assert np.isfinite(ndimage.gaussian_filter(heights, 2)).all()


def test_integers_of_a_signal_wrap_as_in_scipy():
    x, w = (IMAGE * 30_000).astype(np.int16), (IMAGE[:5, :5] * 30_000).astype(np.int16)
    np.testing.assert_array_equal(signal.convolve2d(x, w), scipy.signal.convolve2d(x, w))


def test_nan_spreads_through_a_change_of_rate_as_in_scipy():
    x = LINE.copy()
    x[::997] = np.nan
    want = scipy.signal.resample_poly(x, 3, 7)
    np.testing.assert_allclose(signal.resample_poly(x, 3, 7), want, atol=1e-5)


def test_whole_numbers_are_exact_where_scipy_sums_directly():
    x, w = np.trunc(LINE.astype(float) * 1e5), np.trunc(LINE[:700] * 1e5)
    want = np.convolve(x, w)
    np.testing.assert_array_equal(signal.convolve(x, w, method="direct"), want)
    big = np.full(50_000, 2**55 + 1)
    np.testing.assert_array_equal(
        signal.convolve(big, [1, 2, 3] * 20), np.convolve(big, [1, 2, 3] * 20)
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: ndimage.gaussian_filter(
            x.reshape(40, 500, 500), 1.5, output=out.reshape(40, 500, 500)
        ),
        lambda x, out: ndimage.uniform_filter(x, 5, output=x),
        lambda x, out: ndimage.correlate(x.T, KERNEL, output=out.T),
    ],
)
def test_a_large_array_is_not_copied(call):
    x, out = np.ones((2, 2500, 4000), np.float32)
    call(x, out)
    tracemalloc.start()
    call(x, out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_whole_weights_on_integers_are_exact_in_a_float32_output():
    x, w = (IMAGE * 10 + 60_000).astype(np.uint16), [1001, -2002, 1001, 3, -3]
    want = scipy.ndimage.correlate1d(x, w, output=np.float32)
    np.testing.assert_array_equal(ndimage.correlate1d(x, w, output=np.float32), want)


@pytest.mark.parametrize("name", ["convolve", "fftconvolve", "oaconvolve"])
@pytest.mark.parametrize("shapes", [((30,), (7,)), ((2000,), (900,)), ((24, 24), (9, 9))])
def test_a_small_transform_keeps_whole_numbers_exact(name, shapes):
    data, kernel = (np.random.default_rng(0).integers(0, 9, shape) for shape in shapes)
    found = getattr(signal, name)(data.astype(float), kernel.astype(float))
    np.testing.assert_array_equal(found, scipy.signal.convolve(data, kernel, method="direct"))


def test_the_operator_follows_the_estimate_of_the_filters_kernel():
    def operator():
        with opreg.trace() as calls:
            signal.fftconvolve(LINE, LINE[:50])
        return calls[0].problem.operator

    slow = opreg.Kernel("mine.slow", "Filter", print, priority=100, estimate=lambda _: 1.0)
    plugin = SimpleNamespace(opreg_kernels=opreg.hookimpl(lambda: [slow]))
    assert operator() == "Filter"
    opreg.register(plugin)
    try:
        assert operator() == "Convolution"
    finally:
        opreg.unregister(plugin)
