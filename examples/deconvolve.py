"""Sharpen a blurred, noisy picture by Richardson-Lucy deconvolution, with SciPy and with opreg.

The two runs differ only in which `signal` module they are given. `--plot` needs matplotlib.
"""

import argparse
import time

import numpy as np
import scipy.signal

import opreg.interop.scipy.signal

SIZE, STEPS, PHOTONS = 512, 60, 20_000


def richardson_lucy(signal, image, psf, steps):
    """Estimate the scene that a point-spread function blurred into this image."""
    estimate = np.full_like(image, image.mean())
    for _ in range(steps):
        blurred = signal.convolve(estimate, psf, mode="same")
        estimate *= signal.correlate(image / (blurred + 1e-9), psf, mode="same")
    return estimate


def resolution_target():
    """Return a Siemens star, whose spokes get finer toward its centre."""
    y, x = np.ogrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    spokes = (np.sin(48 * np.arctan2(y, x)) > 0) & (np.hypot(y, x) < 0.9)
    return np.float32(0.02 + spokes)


def defocus(radius):
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    disc = np.float32(np.hypot(y, x) <= radius)
    return disc / disc.sum()


def plot(pictures, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.2, 2.65), layout="constrained")
    middle = slice(SIZE // 4, 3 * SIZE // 4)
    for axes, (title, picture) in zip(figure.subplots(1, 3), pictures.items(), strict=True):
        axes.imshow(picture[middle, middle], cmap="gray", vmin=0, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save the three pictures side by side")
    path = parser.parse_args().plot

    scene, psf = resolution_target(), defocus(6)
    light = scipy.signal.convolve(scene, psf, mode="same") * PHOTONS
    image = np.float32(np.random.default_rng(0).poisson(light) / PHOTONS)
    print(f"{'blurred':8} error {np.std(image - scene):.4f}")
    for name, signal in {"SciPy": scipy.signal, "opreg": opreg.interop.scipy.signal}.items():
        richardson_lucy(signal, image, psf, 1)  # the first call compiles and plans
        start = time.perf_counter()
        restored = richardson_lucy(signal, image, psf, STEPS)
        seconds = time.perf_counter() - start
        print(f"{name:8} error {np.std(restored - scene):.4f}, {STEPS} steps in {seconds:.2f} s")
    if path:
        plot({"scene": scene, "out of focus": image, "deconvolved": restored}, path)


if __name__ == "__main__":
    main()
