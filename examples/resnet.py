"""ResNet-18 for inference, with batch norm folded in and every layer through `opreg.bind`.

    logits = ResNet18(random_weights())(np.zeros((1, 3, 224, 224), np.float32))

Weights are NumPy arrays under the names that timm and torchvision use.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

import opreg

BATCH_NORM_EPSILON = 1e-5
STAGE_WIDTHS = (64, 128, 256, 512)
NUM_CLASSES = 1000
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")

Weights = Mapping[str, np.ndarray]


class LayerSpec(NamedTuple):
    """A convolution and its batch norm. The activation comes last, after any residual."""

    name: str
    norm: str
    weight_shape: tuple[int, int, int, int]
    stride: int = 1
    activation: str | None = None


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
                LayerSpec(f"{block}.conv2", f"{block}.bn2", (width, width, 3, 3), 1, "relu"),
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


def bind_convolution(spec: LayerSpec, weights: Weights) -> opreg.Bound:
    """Batch norm is a scale and a shift, so it folds into the weight and the bias."""
    gain, shift, mean, variance = (weights[f"{spec.norm}.{part}"] for part in NORM_PARTS)
    scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
    return opreg.bind(
        "Convolution",
        weight=weights[f"{spec.name}.weight"] * scale[:, None, None, None],
        bias=shift - mean * scale,
        stride=spec.stride,
        pad=spec.weight_shape[-1] // 2,
        activation=spec.activation,
    )


class ResNet18:
    """Maps normalised float32 images, (batch, 3, height, width), to logits, (batch, 1000)."""

    def __init__(self, weights: Weights) -> None:
        specs = (STEM, *(spec for block in block_specs() for spec in block))
        self._blocks = [[spec.name for spec in block] for block in block_specs()]
        self._layers = {spec.name: bind_convolution(spec, weights) for spec in specs} | {
            "maxpool": opreg.bind("Pooling", pool_type="max", kernel=3, stride=2, pad=1),
            "avgpool": opreg.bind("Pooling", pool_type="avg", global_pool=True),
            "fc": opreg.bind(
                "FullyConnected", weight=weights["fc.weight"], bias=weights["fc.bias"]
            ),
        }

    def __call__(self, images: np.ndarray, names: list[str] | None = None) -> np.ndarray:
        """Classify the images. The name of each layer that runs is added to `names`, if given."""

        def layer(name: str, data: np.ndarray, **residual: np.ndarray) -> np.ndarray:
            if names is not None:
                names.append(name)
            return self._layers[name](data, **residual)

        features = layer("maxpool", layer(STEM.name, images))
        for first, second, *downsample in self._blocks:
            shortcut = layer(downsample[0], features) if downsample else features
            features = layer(second, layer(first, features), residual=shortcut)
        return layer("fc", layer("avgpool", features))


def as_onnx(weights: Weights) -> bytes:
    """Spell the network as an ONNX model for one photo, with the batch norms left in."""
    import onnx

    lines, used = [], ["fc.weight", "fc.bias"]

    def node(call: str) -> str:
        lines.append(f"value{len(lines)} = {call}")
        return f"value{len(lines) - 1}"

    def layer(spec: LayerSpec, x: str) -> str:
        used.extend([f"{spec.name}.weight", *(f"{spec.norm}.{part}" for part in NORM_PARTS)])
        weight, *norm = (name.replace(".", "_") for name in used[-5:])
        pads, strides = [spec.weight_shape[-1] // 2] * 4, [spec.stride] * 2
        x = node(f"Conv<pads = {pads}, strides = {strides}>({x}, {weight})")
        return node(f"BatchNormalization<epsilon = {BATCH_NORM_EPSILON:f}>({x}, {', '.join(norm)})")

    x = node(f"Relu({layer(STEM, 'data')})")
    x = node(f"MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>({x})")
    for first, second, *shortcut in block_specs():
        y = layer(second, node(f"Relu({layer(first, x)})"))
        total = node(f"Add({y}, {layer(shortcut[0], x) if shortcut else x})")
        x = node(f"Relu({total})")
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 19]>
        resnet18 (float[1, 3, 224, 224] data) => (float[1, {NUM_CLASSES}] logits) {{
            {" ".join(lines)}
            means = GlobalAveragePool({x})  features = Flatten(means)
            logits = Gemm<transB = 1>(features, fc_weight, fc_bias) }}""")
    for name in used:
        stored = onnx.numpy_helper.from_array(weights[name], name.replace(".", "_"))
        model.graph.initializer.append(stored)
    return model.SerializeToString()
