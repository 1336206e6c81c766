import os
import subprocess
import sys

CALL = """
import numpy as np, opreg
result = opreg.invoke("Convolution", np.ones((1, 2, 9)), np.ones((3, 2, 4)), backend="numba.direct")
assert (result == 8).all()
"""
FORBID_COMPILING = """
import numba.core.codegen
numba.core.codegen.CPUCodeLibrary.add_ir_module = lambda *_: 1 / 0
"""


def run(script, cache):
    environment = os.environ | {"OPREG_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_a_second_process_compiles_nothing(tmp_path):
    assert "ZeroDivisionError" in run(FORBID_COMPILING + CALL, tmp_path).stderr
    assert run(CALL, tmp_path).returncode == 0
    second = run(FORBID_COMPILING + CALL, tmp_path)
    assert (second.returncode, second.stderr) == (0, "")
