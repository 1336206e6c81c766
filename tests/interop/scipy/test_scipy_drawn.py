"""Drawn calls of each function, against SciPy's own result."""

import logging
import platform

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import opreg
from opreg.interop.scipy import (
    _calls,
    _convolving,
    _filtering,
    _pieces,
    _resampling,
    ndimage,
    signal,
)

ROUNDS = 20
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant"]
EXTENSIONS = [
    "constant",
    "wrap",
    "edge",
    "smooth",
    "symmetric",
    "reflect",
    "antisymmetric",
    "antireflect",
    "line",
]
DTYPES = ["float32", "float64", "uint8", "int16", "int64", "complex64", ">f4"]
REAL_DTYPES = ["float32", "float32", "float64", "bool", "uint8", "int16", "uint16", "int32"]
REAL_DTYPES += ["int8", "uint32", "int64", "uint64"]


@pytest.fixture(params=["whole", "in pieces", "numpy"])
def draw(request, monkeypatch, caplog):
    """Send small calls to opreg too, and see that none is handed back."""
    monkeypatch.setattr(_calls, "PLANNING_NANOSECONDS", 0)
    if request.param == "in pieces":
        monkeypatch.setattr(_filtering, "LARGEST_COPY", 0)
        monkeypatch.setattr(_convolving, "_suits_filter", lambda *_: False)
        for module in (_filtering, _pieces, _resampling):
            monkeypatch.setattr(module, "PIECE_ELEMENTS", 100)
    caplog.set_level(logging.DEBUG, "opreg.interop.scipy")
    with opreg.config(backend="numpy" if request.param == "numpy" else None):
        yield Draw(request.param_index)
    assert [each.getMessage() for each in caplog.get_records("call")] == []


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def sizes(self, rank, *choices):
        return [self.one(*choices) for _ in range(rank)]

    def array(self, shape, dtype):
        values = self.random.integers(0 if dtype == "uint8" else -9, 10, (2, *shape))
        array = (values[0] + 1j * values[1] if "complex" in dtype else values[0]).astype(dtype)
        return self.one(array, array, np.flip(array), np.asfortranarray(array))

    def image(self, dtypes=DTYPES):
        rank = self.one(1, 2, 2, 3)
        lengths = [(1, 9, 300), (3, 20, 70, 131), (2, 3, 13, 66)][rank - 1]
        return self.array(self.sizes(rank, *lengths), self.one(*dtypes))

    def hard_image(self, may_hold_nan=True):
        """Draw data on which the last bits of a sum show: in an integer, or where digits cancel."""
        shape, dtype = self.image().shape, np.dtype(self.one(*REAL_DTYPES, "complex64"))
        noise, is_float = self.random.standard_normal(shape), dtype.kind in "fc"
        blocks = np.indices(shape).sum(0) // 30 % 2
        choices = [blocks, blocks * 201, 101325 + noise, noise * 100]
        if is_float:
            choices += [noise * 10 ** (4 * noise.flat[::-1].reshape(shape)) * blocks]
            choices += [np.where(blocks, np.finfo(dtype).min, noise)]
            if may_hold_nan:
                choices += [np.where(noise > 2.5, self.one(np.nan, np.inf), noise)]
        elif dtype.kind != "b":
            info = np.iinfo(dtype)
            choices += [self.random.integers(info.min, info.max, shape, dtype, endpoint=True)]
        values = self.one(*choices)
        values = values.astype(dtype if is_float else np.int64).astype(dtype)
        if dtype.kind == "c":
            values.imag = np.flip(values.real)
        return self.one(values, values, np.asfortranarray(values))

    def hard_weights(self, shape):
        noise = self.random.standard_normal(shape)
        even, odd = noise + np.flip(noise), noise - np.flip(noise)
        return self.one(
            noise,
            noise.astype(np.float32),
            noise - noise.mean(),
            np.full(shape, 1 / noise.size),
            np.round(noise * 4) / self.one(1, 16),
            np.round(even * 3000),
            even,
            odd,
            even / 16 + 5e-17 * noise,  # which SciPy takes to be symmetric
            np.where(noise > 0, noise, 1e-16),  # which SciPy's `correlate` leaves out
        )

    def hard_options(self, x, count=None):
        outputs = ["complex128"] if x.dtype.kind == "c" else REAL_DTYPES
        output = self.one(None, None, np.dtype(self.one(*outputs)))
        return self.border(count) | {"cval": self.one(0, 0, 3, -0.1), "output": output}

    def border(self, count=None):
        mode = self.one(*MODES) if count is None else self.sizes(count, *MODES)
        return {"mode": mode, "cval": self.one(0, 0, 3)}

    def axes(self, rank):
        return self.random.permutation(rank)[: self.one(rank, rank, 1, 2)].tolist()

    def origin(self, taps):
        return int(self.random.integers(taps)) - taps // 2


def compare(module, name, *args, exact=False, **kwargs):
    theirs = getattr(scipy.ndimage if module is ndimage else scipy.signal, name)
    want, got = theirs(*args, **kwargs), getattr(module, name)(*args, **kwargs)
    call = f"{name} of {[(np.shape(a), np.asarray(a).dtype) for a in args]} with {kwargs}"
    assert (got.shape, got.dtype) == (want.shape, want.dtype), call
    is_single = any(np.asarray(a).dtype.char in "fF" for a in (want, *args))
    scale = np.abs(want[np.isfinite(want)]).max(initial=10)
    tolerance = 0 if exact else float(scale) * (1e-5 if is_single else 1e-12)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, err_msg=call)


def same_bits(name, *args, **kwargs):
    with np.errstate(all="ignore"):
        want, got = (getattr(module, name)(*args, **kwargs) for module in (scipy.ndimage, ndimage))
    call = f"{name} of {args[0].dtype}{args[0].shape} with {args[1:]} and {kwargs}"
    if name == "uniform_filter":  # after one pass overflows, SciPy's next never recovers
        got[~np.isfinite(want)] = want[~np.isfinite(want)]
    if want.dtype == np.uint64:  # SciPy's functions disagree on a sum below -2**63
        got[got == 2**63] = want[got == 2**63]
    np.testing.assert_array_equal(got, want, err_msg=call, strict=True)
    if want.dtype.kind == "f":  # the sign of a zero decides the angle of a gradient
        np.testing.assert_array_equal(*(np.signbit(a[want == 0]) for a in (got, want)), call)


# Elsewhere SciPy's compiler fuses products, and casts what does not fit in its own way.
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")


@on_x86
@pytest.mark.judged_by("scipy", "1.17")
def test_weighted_sums_have_scipys_bits(draw):
    for _ in range(ROUNDS):
        x = draw.hard_image()
        w = draw.hard_weights(draw.sizes(x.ndim, 1, 2, 3, 3, 5))
        if x.dtype.kind == "c":
            w = draw.one(w, w + 1j * np.flip(w))
        same_bits(draw.one("correlate", "convolve"), x, w, **draw.hard_options(x))
        w = draw.hard_weights([draw.one(1, 2, 3, 7, 20, 21)])
        name, origin = draw.one("correlate1d", "convolve1d"), draw.origin(len(w))
        same_bits(name, x, w, draw.one(0, -1), origin=origin, **draw.hard_options(x))


@on_x86
@pytest.mark.judged_by("scipy", "1.17")
def test_named_filters_have_scipys_bits(draw):
    for _ in range(ROUNDS):
        x, sigma = draw.hard_image(), draw.one(0.6, 1.3, np.float32(1.3), 3)
        order = draw.sizes(x.ndim, 0, 0, 0, 1, 2, 3)
        same_bits("gaussian_filter", x, sigma, order, **draw.hard_options(x, x.ndim))
        name = draw.one("gaussian_laplace", "gaussian_gradient_magnitude")
        same_bits(name, x, sigma, **draw.hard_options(x))
        same_bits(draw.one("sobel", "prewitt", "laplace"), x, **draw.hard_options(x, x.ndim))


@on_x86
@pytest.mark.judged_by("scipy", "1.17")
def test_means_have_scipys_bits(draw):
    for _ in range(ROUNDS):
        x = draw.hard_image(may_hold_nan=False)
        size = draw.sizes(x.ndim, 1, 2, 3, 9, 55)
        origin = list(map(draw.origin, size))
        same_bits("uniform_filter", x, size, origin=origin, **draw.hard_options(x, x.ndim))


@pytest.mark.parametrize("name", ["correlate", "convolve"])
@pytest.mark.judged_by("scipy", "1.17")
def test_kernels_of_any_rank(draw, name):
    for _ in range(30):
        x = draw.image()
        axes = sorted(draw.axes(x.ndim))
        w = draw.array(draw.sizes(len(axes), 1, 2, 3, 5), draw.one("int16", "int16", "complex64"))
        if x.dtype.kind == "f":
            x.flat[0] = draw.one(1, np.nan, np.inf)
        origin = [draw.origin(taps) for taps in w.shape]
        compare(ndimage, name, x, w, exact=True, origin=origin, axes=axes, **draw.border())


@pytest.mark.parametrize("name", ["correlate1d", "convolve1d"])
def test_kernels_on_one_axis(draw, name):
    for _ in range(30):
        x, w = draw.image(), draw.array([draw.one(1, 2, 7, 40)], draw.one("int16", "complex64"))
        if x.dtype.kind == "f":
            x.flat[0] = draw.one(1, np.nan)
        options = {"axis": draw.one(0, -1), "origin": draw.origin(len(w)), **draw.border()}
        compare(ndimage, name, x, w, exact=True, **options)


def test_means(draw):
    for _ in range(40):
        x = draw.image()
        axes, exact = draw.axes(x.ndim), x.dtype.kind in "iu"
        size = draw.sizes(len(axes), 1, 2, 9, 13, 55)
        options = {"origin": list(map(draw.origin, size)), **draw.border(len(axes))}
        compare(ndimage, "uniform_filter", x, size, exact=exact, axes=axes, **options)
        compare(ndimage, "uniform_filter1d", x, size[0], axes[0], exact=exact, **draw.border())
        if exact:
            compare(ndimage, "uniform_filter1d", x, size[0], output=float, exact=True)


@pytest.mark.judged_by("scipy", "1.17")
def test_edges(draw):
    for _ in range(20):
        x = draw.image()
        options = {"output": draw.one(None, np.complex128 if x.dtype.kind == "c" else np.int16)}
        for name in ("sobel", "prewitt"):
            compare(ndimage, name, x, draw.one(0, -1), exact=True, **options, **draw.border(x.ndim))
        compare(
            ndimage, "laplace", x, exact=True, axes=draw.axes(x.ndim), **options, **draw.border()
        )


@pytest.mark.judged_by("scipy", "1.17")
def test_gaussians(draw):
    for _ in range(15):
        x = draw.image(["float32", "float64"])
        axes = draw.axes(x.ndim)
        sigma, order = draw.sizes(len(axes), 0, 0.8, 3), draw.sizes(len(axes), 0, 0, 1, 2, 3)
        options = {"radius": draw.one(None, 2), "truncate": draw.one(4, 2.5), **draw.border()}
        compare(ndimage, "gaussian_filter", x, sigma, order, axes=axes, **options)
        compare(ndimage, "gaussian_filter1d", x, 1.5, axes[0], order[0], **options)
        compare(ndimage, "gaussian_laplace", x, sigma, axes=axes, **options)
        compare(ndimage, "gaussian_gradient_magnitude", x, 1.2, axes=axes, **options)


def test_the_output_may_be_the_input(draw):
    for name, argument in [("sobel", 0), ("uniform_filter", 5), ("correlate", np.ones((3, 2)))]:
        x = draw.array((40, 90), "int16")
        want = getattr(scipy.ndimage, name)(x, argument)
        assert getattr(ndimage, name)(x, argument, output=x) is x
        np.testing.assert_array_equal(x, want)


def pair(draw, rank, mode, dtypes=DTYPES):
    small = draw.sizes(rank, 1, 2, 5)
    shapes = [draw.sizes(rank, 5, 8, 70 if rank < 3 else 9), small]
    return [
        draw.array(shape, draw.one(*dtypes)) for shape in draw.one(shapes, shapes, shapes[::-1])
    ]


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_signals_by_each_method(draw, name):
    for _ in range(30):
        mode, method = draw.one("full", "same", "valid"), draw.one("auto", "direct", "fft")
        operands = pair(draw, draw.one(1, 1, 2, 3), mode, DTYPES[:-1])
        compare(signal, name, *operands, exact=method == "direct", mode=mode, method=method)


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
def test_planes_with_each_boundary(draw, name):
    for _ in range(40):
        mode = draw.one("full", "same", "valid")
        border = {"boundary": draw.one("fill", "wrap", "symm"), "fillvalue": draw.one(0, 2)}
        compare(signal, name, *pair(draw, 2, mode, DTYPES[:-1]), exact=True, mode=mode, **border)


@pytest.mark.parametrize("name", ["fftconvolve", "oaconvolve"])
def test_transforms_on_some_axes(draw, name):
    for _ in range(15):
        shapes = [[draw.one(1, 3), draw.one(4, 30), draw.one(1, 2)] for _ in range(2)]
        operands = [draw.array(shape, draw.one(*DTYPES[:-1])) for shape in shapes]
        mode = draw.one("full", "same", "valid")
        compare(
            signal, name, *operands, mode=mode, axes=1 if mode == "valid" else draw.one(1, (1, 2))
        )


@on_x86
def test_a_complex_filter_on_complex_data_has_scipys_bits(draw):
    for dtype, length in (("complex64", 3000), ("complex128", 200)):
        x, h = (draw.random.random(2 * n).view(complex).astype(dtype) for n in (length, 20))
        compare(signal, "upfirdn", h, x, 3, 2, exact=True)


@pytest.mark.judged_by("scipy", "1.17")
def test_changes_of_rate(draw):
    for _ in range(40):
        x = draw.array(draw.one((400,), (3, 50), (40, 2, 3)), draw.one(*DTYPES[:-1]))
        h = draw.array([draw.one(1, 4, 33, 70)], draw.one("float32", "float32", "complex64"))
        up, down, axis = draw.one(1, 3, 8), draw.one(2, 5, 7), int(np.argmax(x.shape))
        compare(
            signal, "upfirdn", h, x, up, down, axis, mode=draw.one(*EXTENSIONS), cval=draw.one(0, 2)
        )
        options = {
            "padtype": draw.one(*EXTENSIONS, "mean", "minimum"),
            "window": draw.one("hann", h),
        }
        compare(signal, "resample_poly", x, up, down, axis, **options)
