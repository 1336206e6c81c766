"""The demo as a user runs it. It needs the `demo` extra, and downloads the weights."""

import socket
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image
from processes import run

SCRIPT = Path(__file__).parents[2] / "examples" / "resnet18.py"
EGYPTIAN_CAT, ESPRESSO = 285, 967


def demo(*arguments, **variables):
    return run(SCRIPT, *arguments, **variables)


def top_five(done):
    assert done.returncode == 0, done.stderr
    return [int(line.split()[1]) for line in done.stdout.split("Top five:\n")[1].splitlines()]


def test_the_default_photo_is_an_egyptian_cat():
    done = demo()
    assert top_five(done)[0] == EGYPTIAN_CAT
    assert "Egyptian cat" in done.stdout
    assert "layer4.1.conv2" in done.stdout
    assert done.stdout.count(" numba.") == 23


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "I;16"])
def test_coffee_is_espresso(tmp_path, mode):
    photo = Image.fromarray(skimage.data.coffee())
    if mode == "I;16":
        photo = Image.fromarray(np.asarray(photo.convert("L"), np.uint16) * 257)
    photo.convert(mode).save(tmp_path / "coffee.png")
    assert top_five(demo(tmp_path / "coffee.png"))[0] == ESPRESSO


@pytest.mark.parametrize("name", ["absent.jpg", "notes.txt", "."])
def test_a_bad_photo_gets_one_line(tmp_path, name):
    (tmp_path / "notes.txt").write_text("not a photo")
    done = demo(tmp_path / name)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("Cannot read the photo")


@pytest.mark.parametrize("hub", ["refuses", "never answers"])
def test_with_no_download_a_filter_bank_runs(tmp_path, hub):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hub == "never answers":
            server.listen()
        endpoint = f"http://127.0.0.1:{server.getsockname()[1]}"
        done = demo(HF_ENDPOINT=endpoint, HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Cannot download")
    assert "vertical edges" in done.stdout
