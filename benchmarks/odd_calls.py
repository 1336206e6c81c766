"""Draws calls of the operators for layers, with shapes and dtypes that no network has."""

import math
import operator
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import opreg
from benchmarks.layers import Shape
from benchmarks.random_layers import log_uniform

# These keep a call between about 0.1 and 20 ms.
_WORK = range(5_000_000, 300_000_000)
_MAX_ELEMENTS = 2_000_000
# An element that is read or written takes about as long as this many products.
_WORK_PER_ELEMENT = 20

# Each dtype, and how often it is drawn.
_FLOATS = {"float32": 12, "float64": 4, "float16": 1, "bfloat16": 1}
_NUMBERS = _FLOATS | {"complex64": 2, "complex128": 1, "uint8": 1, "int16": 1, "int64": 1}


class OddCall(NamedTuple):
    """One call. The shapes are written channels-first whatever the layout."""

    name: str
    shapes: tuple[Shape, ...]
    params: dict[str, Any]
    dtype: str

    @property
    def is_channels_last(self) -> bool:
        return self.params.get("layout") == "channels_last"

    def in_layout(self, shape: Shape) -> Shape:
        return (shape[0], *shape[2:], shape[1]) if self.is_channels_last else shape

    def operands(self) -> list[np.ndarray]:
        rng, dtype = np.random.default_rng(0), opreg.TensorSpec(None, self.dtype).dtype

        def values(shape: Shape) -> np.ndarray:
            if dtype.kind in "iu":
                return rng.integers(-100 * (dtype.kind == "i"), 100, shape, dtype)
            real = rng.random(shape) - 0.5
            return real + 1j * rng.random(shape) if dtype.kind == "c" else real

        return [values(self.in_layout(shape)).astype(dtype) for shape in self.shapes]

    def __str__(self) -> str:
        def sizes(value: Any) -> str:
            return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)

        usual = {"pad": "0", "layout": "channels_first", "stride": "1", "dilate": "1"}
        params = [
            f"{name} {sizes(value)}"
            for name, value in self.params.items()
            if set(sizes(value).split("x")) != {(usual | {"num_group": "1"}).get(name)}
        ]
        return ", ".join(
            [f"{self.name} {self.dtype} {' by '.join(map(sizes, self.shapes))}", *params]
        )


class _Window(NamedTuple):
    image: Shape
    result: Shape
    kernel: Shape
    stride: Shape
    dilate: Shape
    pad: Shape


def _pick(rng: random.Random, weights: dict[Any, int]) -> Any:
    return rng.choices(list(weights), list(weights.values()))[0]


def _sometimes(rng: random.Random, usual: list[int], most: int) -> int:
    """Mostly draw a usual value, and one time in four anything up to `most`."""
    return log_uniform(rng, 1, most) if rng.random() < 0.25 else rng.choice(usual)


def _window(rng: random.Random, rank: int, is_pooling: bool = False) -> _Window:
    longest, most_taps = {1: (500_000, 4000), 2: (2000, 64), 3: (128, 9)}.get(rank, (24, 4))
    is_strided, is_dilated = rng.random() < 0.5, rng.random() < 0.2
    axes = []
    for _ in range(rank):
        taps = _sometimes(rng, [1, 2, 3, 3, 5, 7] if rank < 4 else [2, 3], most_taps)
        stride = _sometimes(rng, [1, 2, 2, taps, max(taps // 4, 1)], 2 * taps) if is_strided else 1
        dilate = _sometimes(rng, [1, 2], most_taps) if is_dilated else 1
        span = (taps - 1) * dilate + 1
        pad = rng.choice([0, taps // 2] if is_pooling else [0, 0, span // 2, span // 2, span - 1])
        size = max(log_uniform(rng, 1, longest), span - 2 * pad, taps * is_pooling)
        axes.append((size, (size + 2 * pad - span) // stride + 1, taps, stride, dilate, pad))
    return _Window(*zip(*axes, strict=True))


def _layout(rng: random.Random) -> str:
    return rng.choice(["channels_first", "channels_last"])


def _convolution(rng: random.Random, name: str, dtype: str) -> tuple[OddCall, int]:
    # Only SciPy has more than three axes, and only for one channel. Adder's peer needs two.
    rank = _pick(rng, {1: 7, 2: 8, 3: 4, 4: int(name == "Convolution")}) if name != "Adder" else 2
    w, batch = _window(rng, rank), _sometimes(rng, [1, 1, 2], 256)
    form = _pick(rng, {"dense": 5, "grouped": 2, "depthwise": 2, "single": 2})
    groups = log_uniform(rng, 2, 512) if form in ("grouped", "depthwise") else 1
    channels, filters = (log_uniform(rng, 1, 1024 if form == "dense" else 32) for _ in range(2))
    if form == "depthwise":
        channels, filters = 1, rng.choice([1, 1, 2])
    if name == "Adder":
        groups = 1
    if form == "single" or rank > 3:
        batch = groups = channels = filters = 1
    if rank > 3:
        w = w._replace(pad=(0,) * rank, stride=(1,) * rank, dilate=(1,) * rank)
        w = w._replace(image=tuple(n + k - 1 for n, k in zip(w.result, w.kernel, strict=True)))
    image, result = (batch, groups * channels, *w.image), (batch, groups * filters, *w.result)
    weight = (groups * filters, channels, *w.kernel)
    params = {"stride": w.stride, "dilate": w.dilate, "pad": w.pad, "num_group": groups}
    call = OddCall(name, (image, weight), params | {"layout": _layout(rng)}, dtype)
    if name == "Deconvolution":
        call = call._replace(shapes=(result, weight))
    elif name == "ConvolutionBackwardData":
        call.params["data_shape"] = call.in_layout(image)
        call = call._replace(shapes=(result, weight))
    elif name == "ConvolutionBackwardWeight":
        call.params["kernel"] = w.kernel
        call = call._replace(shapes=(result, image))
    if name == "Deconvolution" and any(
        (n - 1) * s + (k - 1) * d < 2 * p
        for n, k, s, d, p in zip(w.result, w.kernel, w.stride, w.dilate, w.pad, strict=True)
    ):
        return call, 0  # the pad would crop the whole output
    products = math.prod(result) * math.prod(weight[1:])
    # Fewer than a vector of filters take as long as a whole one would in a dense layer.
    return call, _work(products * (4 if filters < 4 else 1), image, result, weight)


def _pooling(rng: random.Random, name: str, dtype: str) -> tuple[OddCall, int]:
    w, kind = _window(rng, rng.choice([1, 2, 2, 3]), True), rng.choice(["max", "avg"])
    planes = _sometimes(rng, [1, 1, 2], 64), log_uniform(rng, 1, 1024)
    image, result = (*planes, *w.image), (*planes, *w.result)
    params = {"pool_type": kind, "kernel": w.kernel, "stride": w.stride, "pad": w.pad}
    if kind == "avg" and set(w.dilate) != {1}:
        return _pooling(rng, name, dtype)  # PyTorch dilates only a maximum
    if name != "Pooling" and any(map(operator.gt, w.dilate, w.image)):
        return _pooling(rng, name, dtype)  # PyTorch writes out of bounds for a window of padding
    params |= {"dilate": w.dilate, "layout": _layout(rng)}
    call = OddCall(name, (image,) if name == "Pooling" else (result, image), params, dtype)
    return call, _work(8 * math.prod(result) * math.prod(w.kernel), image, result)


def _fully_connected(rng: random.Random, name: str, dtype: str) -> tuple[OddCall, int]:
    rows, features, hidden = (log_uniform(rng, 1, 20_000) for _ in range(3))
    shapes = (rows, features), (hidden, features)
    return OddCall(name, shapes, {}, dtype), _work(
        rows * features * hidden, *shapes, (rows, hidden)
    )


def _activation(rng: random.Random, name: str, dtype: str) -> tuple[OddCall, int]:
    shape = log_uniform(rng, 1, 5000), log_uniform(rng, 1, 5000)
    kind = rng.choice(["relu", "leaky_relu", "sigmoid", "tanh", "silu", "gelu", "hardswish"])
    return OddCall(name, (shape,), {"act_type": kind}, dtype), _work(0, shape, shape)


def _work(products: int, *shapes: Shape) -> int:
    sizes = list(map(math.prod, shapes))
    return products + _WORK_PER_ELEMENT * sum(sizes) if max(sizes) <= _MAX_ELEMENTS else 0


_Draw = Callable[[random.Random, str, str], tuple[OddCall, int]]

# Each operator, how often it is drawn, how, and in which dtypes.
_OPERATORS: dict[str, tuple[int, _Draw, dict[str, int]]] = {
    "Convolution": (10, _convolution, _NUMBERS),
    "Deconvolution": (5, _convolution, _NUMBERS),
    "ConvolutionBackwardData": (3, _convolution, _NUMBERS),
    "ConvolutionBackwardWeight": (4, _convolution, _NUMBERS),
    "Adder": (1, _convolution, {"float32": 3, "float64": 1}),
    "Pooling": (3, _pooling, _FLOATS),
    "Pooling's gradient": (2, _pooling, _FLOATS),
    "FullyConnected": (2, _fully_connected, _NUMBERS),
    "Activation": (1, _activation, _FLOATS),
}


def odd_calls(count: int, seed: int) -> list[OddCall]:
    """Draw calls. Asking for more with the same seed gives the same first ones."""
    rng, calls = random.Random(seed), []
    for _ in range(count):
        name = _pick(rng, {name: entry[0] for name, entry in _OPERATORS.items()})
        _, draw, dtypes = _OPERATORS[name]
        dtype, work = _pick(rng, dtypes), 0
        while work not in _WORK:
            call, work = draw(rng, name, dtype)
        calls.append(call)
    return calls
