"""`OPS` in ONNX's evaluator. The comparison with ONNX Runtime is among the peers' tests."""

import importlib

import numpy as np
import onnx.inliner
import pytest
from conv_cases import assert_close
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator
from onnx_models import declared, evaluator_of, floats, model_of, nested_model, one_node, run_node

import opreg
from opreg.interop.onnx import OPS
from opreg.testing import reference

# Importing a module makes its cases. `collect_testcases` would make every operator's, slowly.
for module in ("conv", "convtranspose", "convinteger"):
    importlib.import_module(f"{node_cases.__name__}.{module}")
CASES = {case.name: case for case in node_cases._NodeTestCases}


@pytest.fixture(autouse=True)
def _without_compiling():
    with opreg.config(backend="numpy"):
        yield


def test_each_operator_has_node_cases():
    found = {case.model.graph.node[0].op_type for case in CASES.values()}
    assert found == {op.__name__ for op in OPS}


@pytest.mark.parametrize("name", CASES)
def test_the_node_cases_of_onnx(name):
    evaluator = evaluator_of(CASES[name].model)
    for inputs, (expected,) in CASES[name].data_sets:
        (result,) = evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))
        np.testing.assert_allclose(result, expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_pads_list_every_start_and_then_every_end(dtype):
    x, w = floats(1, 2, 5, 6, dtype=dtype), floats(3, 2, 2, 3, dtype=dtype)
    result = run_node("Conv", x, w, None, pads=[0, 1, 2, 3])
    assert result.dtype == dtype
    assert_close(result, run_node("Conv", np.pad(x, [(0, 0), (0, 0), (0, 2), (1, 3)]), w), dtype)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [1, 2, 13, 20, 30]),
        ({"output_shape": [4]}, [2, 13, 20, 30]),
        ({"output_shape": [1, 1, 4], "pads": [2, 2]}, [2, 13, 20, 30]),
        ({"output_shape": [4], "auto_pad": "SAME_UPPER"}, [1, 2, 13, 20]),
        ({"output_shape": [5], "output_padding": [1]}, [2, 13, 20, 30, 0]),
        ({"output_shape": [7]}, [1, 2, 13, 20, 30, 0, 0]),
        ({"auto_pad": "SAME_UPPER", "output_padding": [1]}, [2, 13, 20, 30]),
        ({"auto_pad": "SAME_LOWER"}, [2, 13, 20, 30]),
        ({"auto_pad": "SAME_UPPER", "strides": [4]}, [1, 2, 3, 0, 10, 20, 30, 0]),
    ],
)
def test_what_a_transposed_node_keeps(attributes, expected):
    x, w = np.float32([[[1, 10]]]), np.float32([[[1, 2, 3]]])
    assert run_node("ConvTranspose", x, w, **{"strides": [2]} | attributes).tolist() == [[expected]]


@pytest.mark.parametrize("taps", [258, 259, 40001])
def test_integer_sums_are_exact_and_wrap_past_int32(taps):
    x, w = np.full((1, taps, 1), 255, np.uint8), np.full((1, taps, 1), -128, np.int8)
    result = run_node("ConvInteger", x, w, None, np.int8(127))
    np.testing.assert_array_equal(result, np.int64([[[-255 * 255 * taps]]]).astype(np.int32))
    assert result.dtype == np.int32


def test_each_filter_has_its_zero_point_and_padding_adds_nothing():
    generator = np.random.default_rng(0)
    x, w, zeros = (
        generator.integers(0, 256, shape, np.uint8) for shape in [(2, 4, 5, 5), (6, 2, 3, 3), 6]
    )
    result = run_node("ConvInteger", x, w, np.uint8(200), zeros, group=2, pads=[1] * 4)
    centred = x - 200.0, w - np.float64(zeros)[:, None, None, None]
    np.testing.assert_array_equal(result, reference.convolution(*centred, pad=1, num_group=2))


def test_integers_never_meet_a_transform():
    x = np.ones((1, 1, 9), np.uint8)
    with opreg.config(backend="scipy.fft"), pytest.raises(opreg.NoKernelError, match="strict"):
        run_node("ConvInteger", x, x)


@pytest.mark.parametrize("kind", ["raw", "listed", "node"])
def test_constant_weights_are_bound_once(kind, monkeypatch):
    binds, w = [], floats(2, 2, 3)
    monkeypatch.setattr(
        "opreg.interop.onnx._ops.Bound", lambda *a: binds.append(a) or opreg.Bound(*a)
    )
    model = model_of([helper.make_node("Conv", ["x", "w"], ["y"])], [declared("x")])
    tensor = numpy_helper.from_array(w, "w")
    if kind == "node":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        listed = helper.make_tensor("w", tensor.data_type, w.shape, w.ravel())
        model.graph.initializer.append(tensor if kind == "raw" else listed)
    evaluator = evaluator_of(model)
    for x in (floats(1, 2, 5), floats(1, 2, 9), floats(1, 2, 5)):
        assert_close(evaluator.run(None, {"x": x})[0], reference.convolution(x, w), kind)
    assert len(binds) == 1


def test_weights_never_go_stale():
    x, w, b, fed = floats(1, 2, 5), floats(2, 2, 3), floats(2), -floats(2, 2, 3)
    node = helper.make_node("Conv", ["x", "w", "b"], ["y"])
    evaluator = evaluator_of(model_of([node], [declared("x"), declared("w")], {"w": w, "b": b}))
    read_only = np.broadcast_to(fed, fed.shape)
    for feeds in ({}, {"w": fed}, {"w": fed}, {"w": read_only}, {"w": read_only}, {}, {"b": -b}):
        fed[1, 1, 1] += 1
        expected = reference.convolution(x, feeds.get("w", w), feeds.get("b", b))
        assert_close(evaluator.run(None, {"x": x} | feeds)[0], expected, str(list(feeds)))


def test_a_binding_keeps_its_own_copy_of_a_fed_weight():
    x, w = floats(1, 2, 5), floats(2, 2, 3)
    model, feeds = one_node("Conv", [x, w.copy()])
    evaluator = evaluator_of(model)
    evaluator.run(None, feeds)
    feeds["w"][...] = 0
    wider = x.repeat(2, axis=2)
    assert_close(evaluator.run(None, {"x": wider, "w": w})[0], reference.convolution(wider, w))


def test_a_stored_weight_is_not_copied():
    seen = []

    class Plugin:
        @opreg.hookimpl
        def opreg_kernels(self):
            def run(data, weight):
                seen.append(weight)
                return reference.convolution(data, weight).astype(data.dtype)

            return [opreg.Kernel("spy.conv", "Convolution", lambda _: run)]

    node = helper.make_node("Conv", ["x", "w"], ["y"])
    evaluator = evaluator_of(model_of([node], [declared("x")], {"w": floats(2, 2, 3)}))
    opreg.register(plugin := Plugin())
    try:
        with opreg.config(backend="spy"):
            evaluator.run(None, {"x": floats(1, 2, 5)})
    finally:
        opreg.unregister(plugin)
    assert np.shares_memory(*seen, evaluator.rt_inits_["w"])


def test_a_node_in_a_function_follows_the_attributes_of_each_call():
    x, w, layer = floats(1, 2, 8), floats(2, 2, 3), evaluator_of(nested_model().functions[0])
    for stride in (2, 3, 2):
        (y,) = layer.run(None, {"data": x, "weight": w}, attributes={"strides": [stride]})
        assert_close(y, reference.convolution(x, w, stride=stride))


def test_each_run_follows_the_settings_in_force():
    model, feeds = one_node("Conv", [floats(1, 1, 9), floats(1, 1, 3)])
    evaluator = evaluator_of(model)
    evaluator.run(None, feeds)
    with opreg.config(backend="scipy.fft", accuracy="strict"), pytest.raises(opreg.NoKernelError):
        evaluator.run(None, feeds)


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("way", ["inlined", "function"])
def test_nodes_in_subgraphs_and_functions(way, flag):
    model, feeds = nested_model(), {"x": floats(1, 2, 8), "flag": np.array(flag)}
    if way == "inlined":
        evaluator = evaluator_of(onnx.inliner.inline_local_functions(model))
    else:
        functions = list(map(evaluator_of, model.functions))
        evaluator = ReferenceEvaluator(model.graph, {"": 19, "local": 1}, functions, new_ops=OPS)
    with opreg.trace() as calls:
        (result,) = evaluator.run(None, feeds)
    assert len(calls) == 2
    assert_close(result, ReferenceEvaluator(model).run(None, feeds)[0], way)


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("Conv", {"auto_pad": "SAME"}, "auto_pad is one of"),
        ("Conv", {"auto_pad": "VALID", "pads": [1, 1]}, "cannot go with"),
        ("Conv", {"pads": [1]}, "pads takes 2"),
        ("Conv", {"pads": [-1, 0]}, "0 or more"),
        ("Conv", {"group": 0}, "group takes"),
        ("Conv", {"kernel_shape": [2]}, "disagrees"),
        ("ConvTranspose", {"output_shape": [1, 5, 7]}, "disagrees"),
        ("ConvInteger", {}, "takes int8, uint8"),
    ],
)
def test_a_bad_node_is_named(op_type, attributes, message):
    with pytest.raises(opreg.OpregError, match=f"{op_type} node 'y': .*{message}"):
        run_node(op_type, floats(1, 2, 5), floats(2, 2, 3), **attributes)


def test_a_missing_weight_is_named():
    with pytest.raises(opreg.ParamError, match="Conv node 'y': needs a weight"):
        run_node("Conv", floats(1, 2, 5), None)


def test_a_misspelt_attribute_gets_a_warning():
    with pytest.warns(RuntimeWarning, match="no attribute 'stride'.*did you mean 'strides'"):
        run_node("Conv", floats(1, 2, 5), floats(2, 2, 3), stride=[2])


def test_a_tuning_of_conv_integer_as_a_float_convolution_applies(tmp_path, monkeypatch):
    monkeypatch.setenv("OPREG_CACHE_DIR", str(tmp_path))
    x = np.full((1, 1, 9), 3, np.uint8)
    with opreg.config(accuracy="strict"):
        opreg.tune("Convolution", x.shape, x.shape, constants=["weight"])
    try:
        with opreg.trace() as calls:
            assert run_node("ConvInteger", x, x).tolist() == [[[81]]]
    finally:
        opreg.tunings.clear()
    assert [call.operator for call in calls] == ["Convolution"]
