"""Runs the tests in SciPy's installed wheel on opreg's functions."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

MODULES = [
    "scipy.ndimage.tests.test_filters",
    "scipy.signal.tests.test_signaltools",
    "scipy.signal.tests.test_upfirdn",
]


def test_scipys_own_tests_pass(tmp_path):
    report = tmp_path / "outcomes.json"
    options = [
        "-q",
        "-m",
        "not slow",
        "--tb=line",
        "-p",
        "stand_ins",
        "-p",
        "no:cacheprovider",
        f"--outcomes={report}",
    ]
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", *MODULES],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])},
        capture_output=True,
        text=True,
    )
    log = finished.stdout[-6000:] + finished.stderr
    assert finished.returncode in (0, 1), log
    found = json.loads(report.read_text())
    counts = Counter(found["outcomes"].values())
    assert counts["passed"] > 2000, log
    # One expects a warning that a transform will spread NaN, which it does not do here.
    failed = [name for name, outcome in found["outcomes"].items() if outcome == "failed"]
    assert all("test_fft_nan" in name for name in failed), log
    # Passing would prove nothing if SciPy did the work.
    assert len(found["calls"]) == 21
    assert sum(found["handed back"].values()) < 0.1 * sum(found["calls"].values())
