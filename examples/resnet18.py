"""Classify a photo with the pretrained ResNet-18, every layer run by opreg."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

import opreg
from resnet import ResNet18

try:
    import huggingface_hub as hub
    import safetensors.numpy
    import skimage.data
    from PIL import Image, ImageOps
except ImportError as error:
    sys.exit(f'The demo needs {error.name}: run `make demo`, or `pip install ".[demo]"`.')

WEIGHTS = ("timm/resnet18.a1_in1k", "model.safetensors")
# The weights come without the names of ImageNet's classes, which this model's configuration lists.
CLASS_NAMES = ("microsoft/resnet-50", "config.json")
PROBE_SECONDS = 5

# How the weights' authors prepare a photo.
IMAGE_SIZE, CROP_FRACTION = 224, 0.95
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

FILTERS = {
    "blur": np.outer([1, 2, 1], [1, 2, 1]) / 16,
    "vertical edges": np.outer([1, 2, 1], [-1, 0, 1]) / 8,
    "horizontal edges": np.outer([-1, 0, 1], [1, 2, 1]) / 8,
    "Laplacian": [[0, 1, 0], [1, -4, 1], [0, 1, 0]],
}


class DownloadError(Exception):
    """A file is not in the cache and cannot be fetched."""


def download(repository: str, filename: str) -> Path:
    if isinstance(cached := hub.try_to_load_from_cache(repository, filename), str):
        return Path(cached)
    try:
        # Ask once first: with no network, the download itself would retry for a long time.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, filename), timeout=PROBE_SECONDS)
        return Path(hub.hf_hub_download(repository, filename))
    except Exception as error:  # its type depends on the HTTP client behind the hub's version
        raise DownloadError(f"Cannot download {repository} ({type(error).__name__})") from error


def class_names() -> dict[str, str]:
    try:
        return json.loads(download(*CLASS_NAMES).read_bytes())["id2label"]
    except DownloadError as error:
        print(f"{error}, so the classes have numbers but no names.")
        return {}


def read_photo(path: Path | None) -> Image.Image:
    """Open any photo as upright 8-bit RGB, on white where it is transparent."""
    if path is None:
        return Image.fromarray(skimage.data.chelsea())
    try:
        with Image.open(path) as opened:
            photo = ImageOps.exif_transpose(opened)
        if photo.mode.startswith("I;16"):  # Pillow would clip these, not scale them
            photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
        white = Image.new("RGBA", photo.size, "white")
        return Image.alpha_composite(white, photo.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        sys.exit(f"Cannot read the photo {str(path)!r}: {reason}")


def as_network_input(photo: Image.Image) -> np.ndarray:
    side = min(photo.size) * CROP_FRACTION
    left, top = (photo.width - side) / 2, (photo.height - side) / 2
    centre = (left, top, left + side, top + side)
    square = photo.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC, box=centre)
    pixels = (np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


def print_layers(network: ResNet18, images: np.ndarray) -> None:
    names: list[str] = []
    with opreg.trace() as calls:
        network(images, names)
    print(f"{'layer':23}{'operator':24}{'input':14}{'kernel':20}{'ms':>7}")
    for name, call in zip(names, calls, strict=True):
        operator = call.operator + " + residual" * ("residual" in call.problem.inputs)
        data = "x".join(map(str, call.shapes[0]))
        print(f"{name:23}{operator:24}{data:14}{call.kernel:20}{call.seconds * 1e3:7.2f}")


def print_best(logits: np.ndarray, names: dict[str, str], count: int) -> None:
    odds = np.exp(logits - logits.max())
    for index in np.argsort(-logits)[:count]:
        print(f"{odds[index] / odds.sum():7.1%}  {index:3}  {names.get(str(index), '')}".rstrip())


def classify(photo: Image.Image, weights_file: Path) -> None:
    network = ResNet18(safetensors.numpy.load_file(weights_file))
    images, names = as_network_input(photo), class_names()
    print("The first pass compiles or loads the kernels, and packs the weights...", flush=True)
    start = time.perf_counter()
    network(images)
    warm = time.perf_counter()
    logits = network(images)[0]
    end = time.perf_counter()

    print()
    print_layers(network, images)
    print(f"\nWhole network: {(end - warm) * 1e3:.1f} ms (first pass: {warm - start:.2f} s)")
    print("\nTop five:")
    print_best(logits, names, 5)


def run_filter_bank(photo: Image.Image) -> None:
    grey = np.asarray(photo.convert("L"), np.float32)[None, None] / 255
    bank = np.float32(list(FILTERS.values()))[:, None]
    params = {"pad": "same", "pad_mode": "replicate"}
    with opreg.bind("Convolution", weight=bank, **params) as convolve:
        convolve(grey)  # compiles and packs
        start = time.perf_counter()
        responses = convolve(grey)[0]
        seconds = time.perf_counter() - start
    kernel = opreg.explain("Convolution", grey, bank, constants=["weight"], **params).chosen
    print(f"\n{len(bank)} filters over {photo.width}x{photo.height} pixels: ", end="")
    print(f"{seconds * 1e3:.2f} ms on {kernel}\n\n{'filter':18}{'mean size':>10}{'largest':>10}")
    for name, response in zip(FILTERS, np.abs(responses), strict=True):
        print(f"{name:18}{response.mean():10.3f}{response.max():10.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="an image file (default: a cat)")
    photo = read_photo(parser.parse_args().photo)
    try:
        weights_file = download(*WEIGHTS)
    except DownloadError as error:
        print(f"{error}, so a filter bank runs over the photo instead.", flush=True)
        run_filter_bank(photo)
    else:
        classify(photo, weights_file)


if __name__ == "__main__":
    main()
