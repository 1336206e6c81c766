"""What a process imports to run a model, and that it leaves other importers as they were."""

import onnx.parser
import pytest
from processes import assert_quiet_success, run

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
model (float[batch, 8] x) => (float[batch, 8] y) { y = Relu(x) }
"""
SERVE = """
import gc, sys, numpy as np
thresholds = gc.get_threshold()
from opreg.interop.onnx import Session
[y] = Session(sys.argv[1]).run(None, {"x": -np.ones((3, 8), "f")})
assert not y.any() and gc.get_threshold() == thresholds
"""


@pytest.fixture
def model(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_run_imports_no_heavy_library_and_onnx_ir_still_gets_sympy(model):
    script = """
heavy = {"numba", "scipy", "sympy", "rich", "onnxruntime"} & set(sys.modules)
assert not heavy, heavy

import onnx_ir
from concurrent.futures import ThreadPoolExecutor
def longer(by):
    return (onnx_ir.SymbolicDim("max(n, 2)") + by).evaluate({"n": 7})
assert list(ThreadPoolExecutor(3).map(longer, range(3))) == [7, 8, 9]
import sympy
assert onnx_ir.SymbolicDim(2 * sympy.Symbol("n")).value == "2*n"
"""
    assert_quiet_success(run(SERVE + script, model))
