"""Quantise the pretrained ResNet-18, and compare its speed and its answer in int8 and float32."""

import argparse
import importlib.util
import sys
import timeit
from pathlib import Path

import numpy as np

import resnet18
from quantizer import quantize
from resnet import as_onnx

for package in ("onnx", "onnx_ir", "onnxruntime"):
    if importlib.util.find_spec(package) is None:
        sys.exit(f'This example needs {package}: run `pip install ".[demo,onnx]" onnxruntime`.')

# Photos that come with scikit-image. The cat is not among them, so it is a fair test.
CALIBRATION = ("astronaut", "coffee", "rocket", "camera", "brick", "grass", "coins", "moon")
RUNS = 20


def calibration_samples() -> list[np.ndarray]:
    import skimage.data
    from PIL import Image

    photos = (Image.fromarray(getattr(skimage.data, name)()) for name in CALIBRATION)
    return [resnet18.as_network_input(photo.convert("RGB")) for photo in photos]


def report(title: str, model: bytes, images: np.ndarray, names: dict[str, str]) -> None:
    from opreg.interop.onnx import Session

    session, feeds = Session(model), {"data": images}
    (logits,) = session.run(None, feeds)[0]
    seconds = min(timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=RUNS))
    print(f"\n{title}: {len(model) / 1e6:.0f} MB, {seconds * 1e3:.1f} ms")
    resnet18.print_best(logits, names, 3)


def main() -> None:
    import safetensors.numpy

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="an image file (default: a cat)")
    images = resnet18.as_network_input(resnet18.read_photo(parser.parse_args().photo))
    try:
        model = as_onnx(safetensors.numpy.load_file(resnet18.download(*resnet18.WEIGHTS)))
    except resnet18.DownloadError as error:
        sys.exit(f"{error}.")
    names = resnet18.class_names()
    print("Each model's first run compiles or loads its kernels...", flush=True)
    report("float32", model, images, names)
    report("int8", quantize(model, calibration_samples()), images, names)


if __name__ == "__main__":
    main()
