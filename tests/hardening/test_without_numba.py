import pytest
from processes import assert_quiet_success, run

ARRAYS = """
import sys, warnings, numpy as np, opreg
data, weight = np.ones((1, 8, 20, 20), "f"), np.ones((8, 8, 3, 3), "f")
"""
EXPLAIN = """
explanation = opreg.explain("Convolution", data, weight)
assert explanation.chosen == "numpy.im2col"
assert sys.modules.get("llvmlite") is None
assert (opreg.invoke("Convolution", data, weight) == 72).all()
print(*(row.reason for row in explanation.candidates if row.kernel == "numba.direct"))
"""
HIDE = """
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *a: None if name == "llvmlite" else find(name, *a)
"""


@pytest.mark.parametrize(
    ("prelude", "variables", "reason"),
    [(HIDE, {}, "not installed"), ("", {"NUMBA_DISABLE_JIT": 1}, "NUMBA_DISABLE_JIT")],
)
def test_explain_says_why_without_importing_it(prelude, variables, reason):
    process = run(prelude + ARRAYS + EXPLAIN, **variables)
    assert_quiet_success(process)
    assert reason in process.stdout


FAILING_IMPORT = """
import pathlib
pathlib.Path("llvmlite.py").write_text("raise {}('no LLVM today')")
"""
LATER = "from llvmlite import binding\n"


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [
        (FAILING_IMPORT.format("ImportError"), "no LLVM today"),
        (FAILING_IMPORT.format("OSError"), "no LLVM today"),
        (LATER + "del binding.initialize_native_target", "initialize_native_target"),
        (LATER + "binding.create_pass_builder = lambda: None", "TypeError"),
        (LATER + "binding.TargetMachine.emit_object = None", "earlier llvmlite"),
    ],
    ids=["ImportError", "OSError", "function gone", "signature changed", "method gone"],
)
def test_a_failing_llvmlite_warns_once_and_is_an_error_only_when_forced(tmp_path, prelude, cause):
    script = """
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert (opreg.invoke("Convolution", data, weight) == 72).all()
    assert (opreg.invoke("Deconvolution", data, weight)[..., 2:-2, 2:-2] == 72).all()
[warning] = caught
assert sys.argv[1] in str(warning.message)
try:
    opreg.invoke("Convolution", data, weight, backend="numba")
except opreg.NoKernelError as error:
    print(error)
"""
    process = run(prelude + ARRAYS + script, cause, cwd=tmp_path, OPREG_CACHE_DIR=tmp_path)
    assert_quiet_success(process)
    assert cause in process.stdout
