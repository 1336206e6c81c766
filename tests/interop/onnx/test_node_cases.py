"""The node cases of ONNX's own test suite, from the installed package, through the backend."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import opreg
from opreg.interop.onnx import backend

PARTS = 8


@pytest.fixture(scope="module")
def cases():
    pytest.importorskip("onnxruntime")  # it has no wheels for the newest Python
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def check(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            check(*pair, case)
    elif expected.dtype.kind in "OU":
        assert np.asarray(actual).tolist() == expected.tolist()
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        wide = complex if expected.dtype.kind == "c" else float
        # ONNX's own runner allows this much for bfloat16.
        rtol = max(case.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, case.atol)


def failure_of(run, case):
    try:
        for inputs, outputs in case.data_sets:
            check(list(run(case.model, plain(list(inputs)))), plain(list(outputs)), case)
    except Exception as error:
        return f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return None


def on_the_evaluator(model, inputs):
    evaluator = ReferenceEvaluator(model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=False)))


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.judged_by("onnx", "1.22")
def test_each_case_passes_that_the_reference_evaluator_passes(cases, part):
    # Each of these tiny cases would compile a kernel, and the kernels have tests of their own.
    with opreg.config(backend="numpy"):
        failures = [(case, failure_of(backend.run_model, case)) for case in cases[part::PARTS]]
    assert len(failures) > 100
    # A random node's case can pass by chance.
    failures = [(case, why) for case, why in failures if "bernoulli" not in case.name]
    own = [why for case, why in failures if why and not failure_of(on_the_evaluator, case)]
    assert not own, "\n".join(own)


def test_one_node_runs_alone_and_only_on_the_cpu():
    node, x = onnx.helper.make_node("Neg", ["x"], ["y"]), np.int32([1, -2])
    assert backend.run_node(node, [x])["y"].tolist() == [-1, 2]
    assert not backend.supports_device("CUDA:0")
    with pytest.raises(opreg.ParamError, match="CUDA"):
        backend.run_node(node, [x], "CUDA")
