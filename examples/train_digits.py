"""Train a small convolutional net on scikit-learn's digits, with opreg inside autograd."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import track
from threadpoolctl import threadpool_limits

import opreg

try:
    import autograd.numpy as anp
    from autograd import value_and_grad
    from autograd.scipy.signal import convolve
    from autograd.tracer import getval
    from matplotlib.figure import Figure
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from opreg.interop.autograd import Convolution
except ImportError as error:
    sys.exit(f'This example needs {error.name}: run `pip install ".[autograd]"`.')

SEED, EPOCHS, BATCH = 0, 30, 64
LEARNING_RATE, MOMENTUM = 0.1, 0.9
# Two unpadded 3x3 layers take an 8x8 image to 4x4, and a dense layer gives the ten scores.
WEIGHT_SHAPES = [(16, 1, 3, 3), (32, 16, 3, 3), (10, 32 * 4 * 4)]
TIMED_ROUNDS, SECONDS_PER_TURN = 9, 0.1

Array = Any  # NumPy's array, or autograd's box around one
Layer = Callable[[Array, Array, Array], Array]
Step = Callable[[list[Array], Array, Array], tuple[float, list[Array]]]


def opreg_layer(images: Array, weight: Array, bias: Array) -> Array:
    return Convolution(images, weight, bias, activation="relu")


def scipy_layer(images: Array, weight: Array, bias: Array) -> Array:
    flipped = weight[:, :, ::-1, ::-1]
    linear = convolve(images, flipped, axes=([2, 3], [2, 3]), dot_axes=([1], [1]), mode="valid")
    linear = linear + bias[:, None, None]
    return linear * (linear > 0)  # the gradient of `maximum` would be float64, and slower


def scores(params: list[Array], images: Array, layer: Layer = opreg_layer) -> Array:
    weight1, bias1, weight2, bias2, dense, offset = params
    features = layer(layer(images, weight1, bias1), weight2, bias2)
    return anp.dot(features.reshape(len(images), -1), dense.T) + offset


def cross_entropy(params: list[Array], images: Array, labels: Array, layer: Layer) -> Array:
    logits = scores(params, images, layer)
    logits = logits - getval(logits).max(axis=1, keepdims=True)  # so that exp cannot overflow
    log_totals = anp.log(anp.sum(anp.exp(logits), axis=1))
    return anp.mean(log_totals - logits[np.arange(len(labels)), labels])


opreg_step: Step = partial(value_and_grad(cross_entropy), layer=opreg_layer)
scipy_step: Step = partial(value_and_grad(cross_entropy), layer=scipy_layer)


def make_torch_step() -> Step:
    import torch
    from torch.nn import functional

    torch.set_num_threads(1)

    def step(params: list[Array], images: Array, labels: Array) -> tuple[float, list[Array]]:
        leaves = [torch.from_numpy(param).requires_grad_() for param in params]
        hidden = functional.conv2d(torch.from_numpy(images), *leaves[0:2]).relu()
        features = functional.conv2d(hidden, *leaves[2:4]).relu()
        logits = functional.linear(features.flatten(1), *leaves[4:6])
        loss = functional.cross_entropy(logits, torch.from_numpy(labels))
        return loss.item(), [gradient.numpy() for gradient in torch.autograd.grad(loss, leaves)]

    return step


def initial_params(rng: np.random.Generator) -> list[Array]:
    params = []
    for shape in WEIGHT_SHAPES:
        deviation = np.sqrt(2 / np.prod(shape[1:]))
        params += [rng.normal(0, deviation, shape), rng.normal(0, 0.01, shape[0])]
    return [param.astype(np.float32) for param in params]


def train(params: list[Array], images: Array, labels: Array, rng: np.random.Generator) -> Array:
    """Update the parameters in place by SGD with momentum. Return the loss by epoch and step."""
    velocities = [np.zeros_like(param) for param in params]
    losses = np.empty((EPOCHS, len(images) // BATCH))
    for epoch in track(range(EPOCHS), "Training"):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        batches = rng.permutation(len(images))[: losses.shape[1] * BATCH].reshape(-1, BATCH)
        for number, batch in enumerate(batches):
            losses[epoch, number], gradients = opreg_step(params, images[batch], labels[batch])
            for param, velocity, gradient in zip(params, velocities, gradients, strict=True):
                velocity[...] = MOMENTUM * velocity - rate * gradient
                param += velocity
    return losses


def plot(losses: Array, title: str, path: Path) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    epochs = np.arange(losses.size) / losses.shape[1]
    axes.semilogy(epochs, losses.ravel(), linewidth=0.7, alpha=0.5, label="each step")
    axes.semilogy(np.arange(EPOCHS) + 0.5, losses.mean(axis=1), "o-", label="mean of the epoch")
    axes.set(xlabel="epoch", ylabel="training loss", title=title, xticks=range(0, EPOCHS + 1, 5))
    axes.legend()
    figure.savefig(path)


def compare_steps(*arguments: Any) -> None:
    """Time the loss and the gradients of one batch, once all the libraries agree on them."""
    steps = {"opreg": opreg_step, "autograd.scipy.signal.convolve": scipy_step}
    if find_spec("torch"):
        steps["PyTorch"] = make_torch_step()
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    with threadpool_limits(1), opreg.config(num_threads=1):
        (loss, gradients), *others = (step(*arguments) for step in steps.values())
        for other_loss, other_gradients in others:
            for ours, theirs in zip(
                [loss, *gradients], [other_loss, *other_gradients], strict=True
            ):
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
        # The libraries take turns, so that a busy spell of the machine slows them all alike.
        for _ in range(TIMED_ROUNDS):
            for name, step in steps.items():
                end = time.perf_counter() + SECONDS_PER_TURN
                while (start := time.perf_counter()) < end:
                    step(*arguments)
                    seconds[name].append(time.perf_counter() - start)
    print(f"\nA step on {BATCH} images and one thread. The losses and the gradients agree.")
    for name, times in seconds.items():
        print(f"{name:32}{statistics.median(times) * 1e3:8.2f} ms")
    if "PyTorch" not in steps:
        print("PyTorch is not installed, so it is left out.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--plot", type=Path, default="digits_loss.png", help="where to plot (default: %(default)s)"
    )
    path = parser.parse_args().plot
    digits, rng = load_digits(), np.random.default_rng(SEED)
    images, held_images, labels, held_labels = train_test_split(
        (digits.images[:, None] / 16).astype(np.float32),
        digits.target.astype(np.int64),
        test_size=0.25,
        stratify=digits.target,
        random_state=SEED,
    )
    params = initial_params(rng)
    untrained = [param.copy() for param in params]
    losses = train(params, images, labels, rng)
    accuracy = np.mean(scores(params, held_images).argmax(axis=1) == held_labels)
    verdict = f"Accuracy on {len(held_labels)} held-out images: {accuracy:.1%}"
    print(verdict)
    try:
        plot(losses, verdict, path)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot save the plot: {error}")
    print(f"The loss is plotted in {path}")
    compare_steps(untrained, images[:BATCH], labels[:BATCH])


if __name__ == "__main__":
    main()
