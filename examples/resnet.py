"""ResNet-18 for inference, with batch norm folded in and every convolution through `opreg.bind`.

    logits = ResNet18(random_weights())(np.zeros((1, 3, 224, 224), np.float32))

Weights are NumPy arrays under the names that timm and torchvision use.
"""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

import opreg

BATCH_NORM_EPSILON = 1e-5
STAGE_WIDTHS = (64, 128, 256, 512)
NUM_CLASSES = 1000

Weights = Mapping[str, np.ndarray]


class LayerSpec(NamedTuple):
    """A convolution, and the batch norm that follows it."""

    name: str
    norm: str
    weight_shape: tuple[int, int, int, int]
    stride: int = 1
    activation: str | None = None


class LayerRun(NamedTuple):
    name: str
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    kernel: str | None
    seconds: float


STEM = LayerSpec("conv1", "bn1", (STAGE_WIDTHS[0], 3, 7, 7), 2, "relu")


def block_specs() -> Iterator[list[LayerSpec]]:
    """Yield each residual block's two layers, and a third where its shortcut changes size."""
    channels = STAGE_WIDTHS[0]
    for stage, width in enumerate(STAGE_WIDTHS, start=1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            stride = 1 if width == channels else 2
            specs = [
                LayerSpec(
                    f"{block}.conv1", f"{block}.bn1", (width, channels, 3, 3), stride, "relu"
                ),
                LayerSpec(f"{block}.conv2", f"{block}.bn2", (width, width, 3, 3)),
            ]
            if stride > 1:
                shortcut = f"{block}.downsample"
                specs.append(
                    LayerSpec(f"{shortcut}.0", f"{shortcut}.1", (width, channels, 1, 1), stride)
                )
            yield specs
            channels = width


def random_weights(seed: int = 0) -> dict[str, np.ndarray]:
    """Make a full set of weights, scaled so that activations neither vanish nor blow up."""
    rng = np.random.default_rng(seed)
    weights = {
        "fc.weight": rng.normal(0, STAGE_WIDTHS[-1] ** -0.5, (NUM_CLASSES, STAGE_WIDTHS[-1])),
        "fc.bias": rng.normal(0, 0.1, NUM_CLASSES),
    }
    for spec in (STEM, *(spec for block in block_specs() for spec in block)):
        filters, fan_in = spec.weight_shape[0], np.prod(spec.weight_shape[1:])
        weights[f"{spec.name}.weight"] = rng.normal(0, fan_in**-0.5, spec.weight_shape)
        for part in ("weight", "running_var"):
            weights[f"{spec.norm}.{part}"] = rng.uniform(0.5, 1.5, filters)
        for part in ("bias", "running_mean"):
            weights[f"{spec.norm}.{part}"] = rng.normal(0, 0.1, filters)
    return {name: array.astype(np.float32) for name, array in weights.items()}


class Layer:
    """A bound convolution. Batch norm is a scale and a shift, so it folds into weight and bias."""

    def __init__(self, spec: LayerSpec, weights: Weights) -> None:
        gain, shift, mean, variance = (
            weights[f"{spec.norm}.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
        self.spec = spec
        self._params = {
            "stride": spec.stride,
            "pad": spec.weight_shape[-1] // 2,
            "activation": spec.activation,
        }
        self._convolve = opreg.bind(
            "Convolution",
            weight=weights[f"{spec.name}.weight"] * scale[:, None, None, None],
            bias=shift - mean * scale,
            **self._params,
        )

    def __call__(self, data: np.ndarray, runs: list[LayerRun] | None) -> np.ndarray:
        start = time.perf_counter()
        result = self._convolve(data)
        if runs is not None:
            seconds = time.perf_counter() - start
            shape = self.spec.weight_shape
            explanation = opreg.explain(
                "Convolution", data, shape, shape[:1], constants=("weight", "bias"), **self._params
            )
            runs.append(LayerRun(self.spec.name, data.shape, shape, explanation.chosen, seconds))
        return result


def _max_of_three(data: np.ndarray, axis: int) -> np.ndarray:
    """Take the maximum of each even element and its two neighbours along one axis."""
    data = np.moveaxis(data, axis, 0)
    even, odd = data[::2], data[1::2]
    result = even.copy(order="K")
    np.maximum(result[: len(odd)], odd, out=result[: len(odd)])
    np.maximum(result[1:], odd[: len(even) - 1], out=result[1:])
    return np.moveaxis(result, 0, axis)


def max_pool(data: np.ndarray) -> np.ndarray:
    """Pool 3x3 windows with stride 2 and pad 1. Rows go first, as they are contiguous."""
    return _max_of_three(_max_of_three(data, 2), 3)


class ResNet18:
    """Maps normalised float32 images, (batch, 3, height, width), to logits, (batch, 1000)."""

    def __init__(self, weights: Weights) -> None:
        self._stem = Layer(STEM, weights)
        self._blocks = [[Layer(spec, weights) for spec in block] for block in block_specs()]
        self._class_weight, self._class_bias = weights["fc.weight"], weights["fc.bias"]

    def __call__(self, images: np.ndarray, runs: list[LayerRun] | None = None) -> np.ndarray:
        """Classify the images, adding each convolution's kernel and time to `runs` if given."""
        features = max_pool(self._stem(images, runs))
        for first, second, *downsample in self._blocks:
            residual = second(first(features, runs), runs)
            residual += downsample[0](features, runs) if downsample else features
            features = np.maximum(residual, 0, out=residual)
        # einsum, since BLAS would wake threads that then spin against the convolutions' own.
        pooled = features.mean(axis=(2, 3))
        return np.einsum("nc,kc->nk", pooled, self._class_weight) + self._class_bias
