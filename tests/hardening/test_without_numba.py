import pytest
from processes import assert_quiet_success, run

ARRAYS = """
import sys, warnings, numpy as np, opreg
data, weight = np.ones((1, 8, 20, 20), "f"), np.ones((8, 8, 3, 3), "f")
"""
EXPLAIN = """
explanation = opreg.explain("Convolution", data, weight)
assert explanation.chosen == "numpy.im2col"
assert sys.modules.get("numba") is None
assert (opreg.invoke("Convolution", data, weight) == 72).all()
print(*(row.reason for row in explanation.candidates if row.kernel == "numba.direct"))
"""
HIDE = """
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name == "numba" else find(name, *rest)
"""


@pytest.mark.parametrize(
    ("prelude", "variables", "reason"),
    [(HIDE, {}, "not installed"), ("", {"NUMBA_DISABLE_JIT": 1}, "NUMBA_DISABLE_JIT")],
)
def test_explain_says_why_without_importing_it(prelude, variables, reason):
    process = run(prelude + ARRAYS + EXPLAIN, **variables)
    assert_quiet_success(process)
    assert reason in process.stdout


@pytest.mark.parametrize("error", ["ImportError", "OSError"])
def test_a_failing_import_warns_once_and_is_an_error_only_when_forced(tmp_path, error):
    (tmp_path / "numba.py").write_text(f"raise {error}('no LLVM today')")
    script = """
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert (opreg.invoke("Convolution", data, weight) == 72).all()
    assert (opreg.invoke("Deconvolution", data, weight)[..., 2:-2, 2:-2] == 72).all()
[warning] = caught
assert "no LLVM today" in str(warning.message)
try:
    opreg.invoke("Convolution", data, weight, backend="numba")
except opreg.NoKernelError as error:
    print(error)
"""
    process = run(ARRAYS + script, PYTHONPATH=tmp_path)
    assert_quiet_success(process)
    assert "no LLVM today" in process.stdout
