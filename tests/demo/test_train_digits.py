"""The training example as a user runs it. It needs the `autograd` extra."""

import re
from importlib.util import find_spec
from pathlib import Path

import matplotlib.image
from processes import run

SCRIPT = Path(__file__).parents[2] / "examples" / "train_digits.py"


def test_the_net_learns_the_digits_and_its_step_agrees_with_the_other_libraries(tmp_path):
    done = run(SCRIPT, "--plot", tmp_path / "loss.png")
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"held-out images: ([\d.]+)%", done.stdout)[1]) >= 97
    assert matplotlib.image.imread(tmp_path / "loss.png").std() > 0
    timed = re.findall(r"^(\S+) +[\d.]+ ms$", done.stdout, re.MULTILINE)
    peers = ["PyTorch"] if find_spec("torch") else []
    assert timed == ["opreg", "autograd.scipy.signal.convolve", *peers]
