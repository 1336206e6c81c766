"""A plain `pyinstaller app.py` gives an app that works. Run this by `make test-frozen`."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from processes import publish_entry_points, start

import opreg

pytest.importorskip("PyInstaller")

PLUGIN = """
import opreg

@opreg.hookimpl
def opreg_operators():
    return [opreg.Operator("Mine", "Mine.", [opreg.Input("data", "Any.")], [], print)]
"""


def test_a_frozen_app_runs_every_backend_and_reuses_its_code(tmp_path):
    site, cache = tmp_path / "site", tmp_path / "cache"
    site.mkdir()
    (site / "mine.py").write_text(PLUGIN)
    publish_entry_points(site, "mine", {"mine": "mine"})
    source = Path(__file__).with_name("app.py")
    build = start(["-m", "PyInstaller", source], cwd=tmp_path, PYTHONPATH=site)
    _, log = build.communicate()
    assert build.returncode == 0, log
    folder = tmp_path / "dist" / "app"
    assert not list(folder.rglob("opreg*/**/*.py"))

    def launch():
        variables = os.environ | {"OPREG_CACHE_DIR": str(cache)}
        done = subprocess.run([folder / "app"], env=variables, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout), {file: file.stat().st_ino for file in cache.rglob("*.bin")}

    report, stored = launch()
    assert report["is_frozen"]
    np.testing.assert_allclose(report["ranges"], np.full((4, 2), 72), rtol=1e-5)
    backends = [kernel.partition(".")[0] for kernel in report["kernels"]]
    assert backends[:3] == ["numpy", "scipy", "numba"]
    assert "numba.pool" in report["kernels"]
    assert report["operators"] == sorted([*opreg.operators(), "Mine"])
    assert stored
    assert launch() == (report, stored)
