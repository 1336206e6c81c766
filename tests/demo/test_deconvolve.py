"""The deconvolution example as a user runs it."""

import re
from pathlib import Path

import matplotlib.image
import pytest
from processes import run

SCRIPT = Path(__file__).parents[2] / "examples" / "deconvolve.py"


def test_both_libraries_restore_the_picture_alike(tmp_path):
    done = run(SCRIPT, "--plot", tmp_path / "star.png")
    assert done.returncode == 0, done.stderr
    blurred, theirs, ours = map(float, re.findall(r"error ([\d.]+)", done.stdout))
    assert ours == pytest.approx(theirs, abs=2e-4)
    assert ours < 0.7 * blurred
    assert matplotlib.image.imread(tmp_path / "star.png").std() > 0
