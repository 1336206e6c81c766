"""The demo's network, against a plain float64 ResNet-18 that folds nothing."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import opreg
from opreg.testing import reference
from resnet import ResNet18, random_weights


def plain_max_pool(data):
    padded = np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    return sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::2, ::2].max(axis=(4, 5))


def plain_resnet(weights, images):
    def layer(data, conv, norm, stride, pad):
        result = reference.convolution(data, weights[f"{conv}.weight"], stride=stride, pad=pad)
        of = {part: weights[f"{norm}.{part}"][:, None, None] for part in parts}
        normal = (result - of["running_mean"]) / np.sqrt(of["running_var"] + 1e-5)
        return normal * of["weight"] + of["bias"]

    parts = ("weight", "bias", "running_mean", "running_var")
    x = plain_max_pool(layer(images, "conv1", "bn1", 2, 3).clip(0))
    for name in (f"layer{stage}.{block}" for stage in "1234" for block in "01"):
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        y = layer(x, f"{name}.conv1", f"{name}.bn1", stride, 1).clip(0)
        if stride == 2:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2, 0)
        x = (x + layer(y, f"{name}.conv2", f"{name}.bn2", 1, 1)).clip(0)
    return x.mean(axis=(2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def test_the_network_matches_a_plain_one():
    weights, names = random_weights(), []
    images = np.random.default_rng(1).standard_normal((2, 3, 40, 35), np.float32)
    with opreg.trace() as calls:
        logits = ResNet18(weights)(images, names)
    expected = plain_resnet(weights, images)
    assert logits.dtype == np.float32
    assert np.abs(logits - expected).max() < 5e-5 * np.abs(expected).max()
    assert len(set(names)) == len(calls) == 23
    assert sum("residual" in call.problem.inputs for call in calls) == 8
