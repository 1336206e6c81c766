"""Draws problems of the convolution family, and runs them on every kernel that can take them."""

import gc
import json
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

import opreg
from opreg.testing import reference
from opreg_numba._runtime import scratch

FLOATS = ("float32", "float64")
DTYPES = (*FLOATS, "float16", "bfloat16", "complex64", "complex128", "int64", "uint8", "bool")
PAD_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")

BACKWARD_DATA, BACKWARD_WEIGHT = "ConvolutionBackwardData", "ConvolutionBackwardWeight"
GRADIENTS = (BACKWARD_DATA, BACKWARD_WEIGHT)
REFERENCES = {
    "Convolution": reference.convolution,
    "GroupConvolution": reference.group_convolution,
    "Deconvolution": reference.deconvolution,
    BACKWARD_DATA: reference.convolution_backward_data,
    BACKWARD_WEIGHT: reference.convolution_backward_weight,
    "Adder": reference.adder,
}

# These let most kernels run most problems, slowly, so convolution/rewrites tests them apart.
REARRANGING = {
    "crop explicitly",
    "split the groups",
    "state as a forward convolution",
    "transpose the layout",
}

# The largest error allowed, over the largest output. The narrow types are rounded once.
TOLERANCE = {
    "float16": 2.0**-10,
    "bfloat16": 2.0**-7,
    "float32": 5e-5,
    "complex64": 5e-5,
    "float64": 1e-12,
    "complex128": 1e-12,
    "int64": 0,
}


class Case(NamedTuple):
    """The arrays of a call, and its parameters as the reference takes them."""

    arrays: list
    params: dict
    operator: str = "Convolution"

    def expected(self):
        return REFERENCES[self.operator](*self.arrays, **self.params)

    def results(self):
        return on_every_kernel(*self.arrays, operator=self.operator, **self.params)

    def __repr__(self):
        return f"{self.operator}({[f'{a.dtype}{a.shape}' for a in self.arrays]}, {self.params})"


def random_arrays(*shapes, dtype="float32", seed=0):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)

    def values(shape):
        if dtype.kind in "biu":
            return rng.integers(-9 if dtype.kind == "i" else 0, 3, shape)
        real = rng.standard_normal(shape)
        return real + 1j * rng.standard_normal(shape) if dtype.kind == "c" else real

    return [values(shape).astype(dtype) for shape in shapes]


def channels_last(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1)) if array.ndim > 1 else array


def _mostly(usual, *others):
    return st.sampled_from([usual] * (len(others) + 1) + list(others))


@st.composite
def _axes(draw, rank, plain, has_fills):
    """Draw the image, the kernel and the parameters of the window, so that the kernel fits.

    `has_fills` says whether to draw `data_dilate` and `pad_mode` too.
    """
    word = draw(_mostly(None, "same_upper", "same_lower"))
    has_holes = has_fills and rank <= 3 and draw(_mostly(False, True))
    is_dilated = rank <= 4 and draw(st.booleans())
    axes = []
    for _ in range(rank):
        taps = draw(st.integers(1, {1: 9, 2: 5, 3: 3}.get(rank, 2)))
        stride = draw(_mostly(1, 2, 3))
        dilate = draw(st.integers(1, 3)) if is_dilated else 1
        holes = draw(st.integers(1, 3)) if has_holes else 1
        side = st.integers(0 if plain else -2, 4 if rank <= 3 else 1)
        pad = (draw(side), draw(side))
        needed = 1 if word else (taps - 1) * dilate + 1 - sum(pad)
        least = max(1, -(-(needed - 1) // holes) + 1)
        size = least + draw(st.integers(0, {1: 40, 2: 12, 3: 4}.get(rank, 1)))
        axes.append((size, taps, stride, dilate, holes, pad))
    image, kernel, stride, dilate, holes, pad = zip(*axes, strict=True)
    params = {"stride": stride, "dilate": dilate, "pad": word or pad}
    if has_fills:
        params |= {"data_dilate": holes, "pad_mode": draw(_mostly(*PAD_MODES))}
    return image, kernel, params


@st.composite
def _convolutions(draw, ranks, dtypes, plain, has_fills=True):
    rank, dtype = draw(st.sampled_from(ranks)), draw(st.sampled_from(dtypes))
    image, kernel, params = draw(_axes(rank, plain, has_fills and not plain))
    groups = params["num_group"] = draw(_mostly(1, 2, 3, 9) if rank <= 3 else st.integers(1, 2))
    most = 3 if groups > 3 or rank > 3 else 18
    batch, channels = draw(_mostly(1, 2, 3)), draw(st.integers(1, min(most, 5)))
    filters = groups * draw(st.integers(1, 3) | st.integers(1, most))
    shapes = [(batch, groups * channels, *image), (filters, channels, *kernel), (filters,)]
    seed = draw(st.integers(0, 99))
    arrays = random_arrays(*shapes[: draw(st.integers(2, 3))], dtype=dtype, seed=seed)
    if not plain:
        params["workspace"] = draw(_mostly(64, 0))
        if not dtype.startswith("complex"):
            params["activation"] = draw(_mostly(None, "relu", "relu6"))
        if draw(st.booleans()):
            params["layout"], arrays = "channels_last", list(map(channels_last, arrays))
    return Case(arrays, params)


def as_operator(case, operator):
    """Return another operator's case on the geometry of a Convolution, with a random gradient.

    A Deconvolution gives the shape of the data, with `adj` for what the stride left over.
    """
    if operator in ("Convolution", "Adder"):
        return case._replace(operator=operator)
    x, w, *bias = case.arrays
    params = dict(case.params)
    if operator == "GroupConvolution":
        return Case([x, in_groups(w, params.pop("num_group", 1)), *bias], params, operator)
    forward = opreg.infer("Convolution", *case.arrays, **params)
    is_last = forward.params.layout == "channels_last"
    channels, *image = (x.shape[-1], *x.shape[1:-1]) if is_last else x.shape[1:]
    dy, b = random_arrays(forward.output.shape, (channels,), dtype=x.dtype, seed=100)
    if operator == "Deconvolution":
        p = forward.params
        axes = zip(image, p.pad, p.kernel, p.dilate, p.stride, strict=True)
        adj = tuple((size + sum(pad) - (k - 1) * d - 1) % s for size, pad, k, d, s in axes)
        params = without(params, "pad_mode", "data_dilate") | {"pad": p.pad, "adj": adj}
        return Case([dy, w, *[b] * len(bias)], params, operator)
    params = without(params, "activation")
    if operator == BACKWARD_DATA:
        return Case([dy, w], params | {"data_shape": x.shape}, operator)
    return Case([dy, x], params | {"kernel": forward.params.kernel}, operator)


def in_groups(weight, groups):
    return weight.reshape(groups, len(weight) // groups, *weight.shape[1:])


def without(params, *names):
    return {name: value for name, value in params.items() if name not in names}


@st.composite
def _deconvolutions(draw, ranks, dtypes, plain):
    """Draw the output's size in each of the ways that it can be asked for."""
    forward = draw(_convolutions(ranks, dtypes, plain, has_fills=False))
    case = as_operator(forward, "Deconvolution")
    p = case.params
    p["pad"] = forward.params["pad"]
    if draw(st.booleans()):  # any more adj only lengthens the output
        limits = map(max, p["stride"], p["dilate"])
        p["adj"] = tuple(map(draw, map(st.integers, p["adj"], (limit - 1 for limit in limits))))
    if not plain and draw(_mostly(False, True)):
        x = forward.arrays[0]
        image = x.shape[1:-1] if "layout" in p else x.shape[2:]
        p["target_shape"] = tuple(draw(st.integers(max(1, size - 3), size + 3)) for size in image)
    return case


@st.composite
def cases(draw, ranks=(1, 2, 3), dtypes=FLOATS, plain=False, operator="Convolution"):
    """Draw a valid call. A plain one is channels-first and has only what every framework has."""
    if operator == "Deconvolution":
        return draw(_deconvolutions(ranks, dtypes, plain))
    case = as_operator(draw(_convolutions(ranks, dtypes, plain)), operator)
    if operator == BACKWARD_DATA and not plain and draw(_mostly(False, True)):
        case.arrays[1] = in_groups(case.arrays[1], case.params.pop("num_group"))
    return case


def mxnet_cases(operator):
    """Return the attributes, and the float32 arrays by name, of each case of an operator."""
    with np.load(Path(__file__).parent / "data" / "mxnet_cases.npz") as stored:
        listed = json.loads(str(stored["cases"]))
        arrays = [{} for _ in listed]
        for key in set(stored.files) - {"cases"}:
            number, name = key.split(".")
            arrays[int(number)][name] = stored[key].astype(np.float32)
    return [(c["attrs"], a) for c, a in zip(listed, arrays, strict=True) if c["op"] == operator]


def eligible_kernels(*arrays, operator="Convolution", **params):
    """Return the rewrites of each kernel that can run the call, by its name."""
    found = {
        candidate.kernel: candidate.rewrites
        for candidate in opreg.explain(operator, *arrays, **params).candidates
        if candidate.eligible and REARRANGING.isdisjoint(candidate.rewrites)
    }
    assert "numpy.im2col" in found
    return found


def on_every_kernel(*arrays, operator="Convolution", **params):
    """Yield the name and the result of each kernel that can run the call."""
    for kernel in eligible_kernels(*map(np.asarray, arrays), operator=operator, **params):
        yield kernel, opreg.invoke(operator, *arrays, backend=kernel, **params)


def assert_close(result, expected, label="", scale=None):
    """Hold a result to its dtype's tolerance, with non-finite values in the same places."""
    assert result.shape == expected.shape, label
    finite = np.isfinite(expected)
    result, tolerance = result.astype(expected.dtype), TOLERANCE[result.dtype.name]
    np.testing.assert_array_equal(np.isfinite(result), finite, err_msg=label)
    if scale is None:
        scale = np.abs(expected[finite]).max(initial=0)
    if tolerance == 0:
        np.testing.assert_array_equal(result, expected, err_msg=label)
    else:
        error = np.abs(result[finite] - expected[finite]).max(initial=0)
        assert error <= tolerance * scale, f"{label}: off by {error} in outputs up to {scale}"


def assert_case(case, results):
    """Compare named results with the reference. The tolerance scales with the sums before
    any activation, since that may shrink the outputs but not their error.
    """
    expected = linear = case.expected()
    if case.params.get("activation"):
        linear = case._replace(params=without(case.params, "activation")).expected()
    scale = np.abs(np.nan_to_num(linear, posinf=0, neginf=0)).max(initial=0)
    for kernel, result in results:
        assert_close(result, expected, kernel, scale)


def check_every_kernel(*arrays, operator="Convolution", **params):
    case = Case(list(arrays), params, operator)
    assert_case(case, case.results())


def assert_all_give(expected, *arrays, **params):
    for kernel, result in on_every_kernel(*arrays, **params):
        assert_close(result, np.asarray(expected), kernel)


def assert_deconvolves_to(expected, *arrays, **params):
    assert_all_give(expected, *arrays, operator="Deconvolution", **params)


def check_as(operator, *arrays, **params):
    """Check an operator on the geometry of this Convolution."""
    case = as_operator(Case(list(arrays), params), operator)
    assert_case(case, case.results())


def held_by(call):
    """Return a call's result, and the most memory that it held beside it, once warm."""
    call()
    gc.disable()  # a collection empties Python's free lists, and filling them again would count
    try:
        call()
        scratch.release()  # Numba's kernels keep theirs from one call to the next
        tracemalloc.start()
        result = call()
        return result, tracemalloc.get_traced_memory()[1] - result.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()


def temporary_bytes(*arrays, operator="Convolution", **params):
    return held_by(lambda: opreg.invoke(operator, *arrays, **params))
