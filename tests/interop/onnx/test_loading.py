"""Models that are stored in unusual ways, and those that must be refused."""

import os
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import declared, floats
from onnx_peer import assert_same, compared, parsed

import opreg
from opreg.interop.onnx import Session

X, W = floats(2, 40), floats(40, 40)
ONE = "(float[?,?] x) => (float[] y)"


def product():
    return parsed(f"{ONE} {{ a = MatMul(x, w)  b = Neg(a)  y = Add(b, k) }}", w=W, k=floats(40))


def assert_is_product(source):
    assert_same(Session(source).run(None, {"x": X}), [floats(40) - X @ W])


def refusal(source):
    with pytest.raises(opreg.OpregError) as caught:
        Session(source)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture
def split(tmp_path):
    """The path of a model whose weights are in the file "data" beside it."""
    path = tmp_path / "folder" / "m.onnx"
    path.parent.mkdir()
    onnx.save(product(), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def test_what_is_no_whole_model_is_refused(tmp_path):
    whole = product().SerializeToString()
    for size in range(1, len(whole) - 25, 97):
        assert "truncated" in refusal(whole[:size])
    assert "empty" in refusal(b"")
    assert "git lfs pull" in refusal(b"version https://git-lfs.github.com/spec/v1\n")
    assert "absent.onnx: cannot be read: No such file" in refusal(tmp_path / "absent.onnx")
    assert "cannot be read" in refusal(tmp_path)


def test_a_damaged_byte_gives_a_result_or_an_error_of_opregs():
    model = parsed(
        "(float[?,2,?] x) => (float[] y) { a = Conv<pads = [1, 1]>(x, w)  y = Reshape(a, s) }",
        w=floats(1, 2, 1),
        s=[-1],
    )
    whole, outcomes = model.SerializeToString(), set()
    for position, flip in ((n, flip) for n in range(len(whole)) for flip in (1, 8, 128)):
        damaged = bytearray(whole)
        damaged[position] ^= flip
        try:
            with opreg.config(backend="numpy"):
                Session(bytes(damaged)).run(None, {"x": floats(1, 2, 3)})
            outcomes.add("ran")
        except opreg.OpregError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def test_external_data_is_read_once_and_goes_into_a_pickle(split):
    session = Session(split)
    assert "given by its path" in refusal(split.read_bytes())
    data = split.parent / "data"
    data.write_bytes(data.read_bytes()[:-1])
    assert "'data' of the tensor 'k' cannot be read: the file is truncated" in refusal(split)
    data.unlink()
    assert "'data' of the tensor 'w' cannot be read: there is no such file" in refusal(split)
    assert_same(pickle.loads(pickle.dumps(session)).run(None, {"x": X}), [floats(40) - X @ W])


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_link_may_lead_only_to_where_the_model_is(split, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name, blob in (("m.onnx", "0a1b"), ("data", "2c3d")):
        (snapshot / name).symlink_to((split.parent / name).rename(split.parent / blob))
    assert_is_product(snapshot / "m.onnx")
    (split.parent / "data").symlink_to("2c3d")
    assert_is_product(split.parent / "0a1b")
    (snapshot / "copy.onnx").write_bytes((snapshot / "m.onnx").read_bytes())
    assert "outside the model's folder" in refusal(snapshot / "copy.onnx")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_location_may_not_leave_the_folder(split, tmp_path, is_absolute):
    moved = (split.parent / "data").rename(tmp_path / "data")
    model = onnx.load(split, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(moved) if is_absolute else "../data"
    split.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal(split)


def test_a_negative_offset_is_refused(split):
    model = onnx.load(split, load_external_data=False)
    model.graph.initializer[0].external_data[1].value = "-8"
    split.write_bytes(model.SerializeToString())
    assert "its offset is negative" in refusal(split)


def test_a_weight_may_be_a_list_a_constant_node_or_sparse():
    at = np.flatnonzero(np.ones_like(W))
    listed = helper.make_tensor("w", onnx.TensorProto.FLOAT, W.shape, W.ravel().tolist())
    flat, paired = (
        helper.make_sparse_tensor(numpy_helper.from_array(W.ravel(), "w"), indices, W.shape)
        for indices in map(numpy_helper.from_array, (at, np.argwhere(np.ones_like(W))))
    )
    for add in (
        lambda graph: graph.initializer.append(listed),
        lambda graph: graph.sparse_initializer.append(flat),
        lambda graph: graph.node.append(helper.make_node("Constant", [], ["w"], value=listed)),
        lambda graph: graph.node.append(
            helper.make_node("Constant", [], ["w"], sparse_value=paired)
        ),
    ):
        model = product()
        del model.graph.initializer[0]
        add(model.graph)
        assert_is_product(model)


def test_a_large_weight_of_four_bits_is_unpacked():
    values = np.arange(3001) % 16 - 8
    weight = values.astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    model = parsed("() => (float[] y) { y = Cast<to = 1>(w) }", 21, w=weight)
    assert Session(model).run(None, {})[0].tolist() == values.tolist()


@pytest.mark.parametrize("index", [0, 1])
def test_a_weight_that_is_too_short_is_named(index):
    model = product()
    model.graph.initializer[index].raw_data = bytes(8)
    assert f"the tensor '{'wk'[index]}'" in refusal(model)


def test_nodes_may_be_unsorted_and_spell_out_their_domain():
    model = product()
    model.graph.node.reverse()
    for part in (*model.graph.node, model.opset_import[0]):
        part.domain = "ai.onnx"
    assert_is_product(model)
    inner = "g () => (float[] t) { t = Neg(u)  u = Relu(late) }"
    branches = f"then_branch = {inner}, else_branch = {inner}"
    model = parsed(f"{ONE} {{ y = If<{branches}>(yes)  late = Neg(x) }}", yes=True)
    assert_same(Session(model).run(None, {"x": X}), [np.minimum(X, 0)])


def test_an_unsorted_model_keeps_its_maps_and_its_large_weights():
    nodes = """y = ai.onnx.ml.ZipMap<classlabels_strings = ["p"]>(b)
        b = ReduceMax(a, last)  a = MatMul(x, w)"""
    model = parsed(f"(float[?,?] x) => (seq(map(string, float)) y) {{ {nodes} }}", w=W, last=[1])
    (found,) = Session(model).run(None, {"x": X})
    assert [each["p"] for each in found] == pytest.approx((X @ W).max(1))


def test_what_no_output_needs_may_be_unsupported_or_read_a_fused_value():
    branch = "g () => (float[] t) { t = local.Custom(a) }"
    unused = f"u = If<then_branch = {branch}, else_branch = {branch}>(yes)  v = Unheard(u)"
    model = parsed(f"{ONE} {{ a = MatMul(x, w)  {unused}  y = Relu(a) }}", w=W, yes=True)
    assert_same(Session(model).run(None, {"x": X}), [(X @ W).clip(0)])


def in_a_branch(node):
    branch = f"g () => (float[] t) {{ t = {node} }}"
    return f"c = IsNaN(x)  y = If<then_branch = {branch}, else_branch = {branch}>(c)"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(b)  a = Add(x, b)  b = Relu(a)", "depends on its own result"),
        ("y = Add(x, y)", "Add node 'y' depends on its own result"),
        ("y = Add(x, ghost)", "Add node 'y' reads 'ghost', which nothing defines"),
        (in_a_branch("Neg(ghost)"), "Neg node 't' reads 'ghost'"),
        ("y = Relu(x)  y = Neg(x)", "'y' is defined twice"),
        ("z = Relu(x)", "nothing computes the output 'y'"),
        ("y = Unheard(x)", "Unheard node 'y'"),
        ("y = com.microsoft.FusedConv(x)", "FusedConv node 'y' is unsupported"),
        ("y = opreg.fused.Conv(x, x)", "Conv node 'y' is unsupported"),
        (in_a_branch("local.Custom(x)"), "Custom node 't' is unsupported"),
        (in_a_branch("opreg.Convolutoin(x)"), "did you mean 'Convolution'"),
        ("a = local.One(x)  b = Neg(a)  c = Unheard(b)  y = local.Two(c)", "Unheard, Two either"),
        ("y = Add(x)", "Add node 'y': in opset 19, it cannot have 1 inputs"),
        ('y = Add(x, "")', "its input 1 cannot be left out"),
        ("y = ReduceMean<axes = [0]>(x)", "no attribute 'axes'"),
        ("y = Flatten<axis = 1.0>(x)", "axis takes INT"),
        ("y = Cast(x)", "needs the attribute to"),
    ],
)
def test_a_faulty_graph_is_refused_when_the_session_is_made(nodes, message):
    assert message in refusal(parsed(f"{ONE} {{ {nodes} }}"))


def function(text, opset=19):
    return f'<domain: "local", opset_import: ["" : {opset}, "local" : 1]> {text}\n'


def test_functions_nest_and_have_defaults():
    functions = function(
        "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
    ) + function(
        "Twice <s> (a) => (c, a) { c = local.Leak(b)  b = local.Leak<slope: float = @s>(a) }"
    )
    nodes = "p, same = local.Twice(x)  q, r = local.Twice<s = 3.0>(same)  y = Add(p, q)"
    session = Session(parsed(f"{ONE} {{ {nodes} }} {functions}"))
    assert_same(session.run(None, {"x": X}), [np.where(X < 0, 1.75 * X, 2 * X)])


@pytest.mark.parametrize(("outer", "inner"), [(19, 11), (11, 19)])
def test_a_function_keeps_the_meaning_of_its_own_opset(outer, inner):
    body = {
        11: "u = Unsqueeze<axes = [0]>(a)  m = ReduceMax<axes = [2]>(u)",
        19: """zero = Constant<value_ints = [0]>()  two = Constant<value_ints = [2]>()
            u = Unsqueeze(a, zero)  m = ReduceMax(u, two)""",
    }[inner] + "  s = Softmax(u)  b = Add(s, m)"
    whole = parsed(
        f"{ONE} {{ y = local.F(x) }} {function(f'F (a) => (b) {{ {body} }}', inner)}", outer
    )
    alone = compared(parsed(f"(float[?,?] a) => (float[] b) {{ {body} }}", inner), {"a": X})
    assert_same(Session(whole).run(None, {"x": X}), alone.run(None, {"a": X}))


def chain_of_functions(depth, calls):
    """Each function calls the next one `calls` times."""
    texts = [function(f"F{depth} (v0) => (v1) {{ v1 = Neg(v0) }}")]
    for level in range(1, depth):
        body = " ".join(f"v{n + 1} = local.F{level + 1}(v{n})" for n in range(calls))
        texts.append(function(f"F{level} (v0) => (v{calls}) {{ {body} }}"))
    return parsed(f"{ONE} {{ y = local.F1(x) }} {''.join(texts)}")


def test_functions_past_a_limit_are_refused():
    assert_same(Session(chain_of_functions(30, 1)).run(None, {"x": X}), [-X])
    assert "nested deeper than the limit of 30" in refusal(chain_of_functions(31, 1))
    assert "limit of 200,000 nodes" in refusal(chain_of_functions(20, 10))
    texts = function("F (a) => (b) { b = local.G(a) }") + function(
        "G (a) => (b) { b = local.F(a) }"
    )
    assert "recursive: " in refusal(parsed(f"{ONE} {{ y = local.F(x) }} {texts}"))


def nested_branches(depth):
    model = parsed(f"{ONE} {{ unused = Neg(x) }}", yes=True)
    graph, name = model.graph, "y"
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["yes"], output=[name])
        other = helper.make_graph([], "other", [], [declared("x")])
        node.attribute.append(helper.make_attribute("else_branch", other))
        graph, name = node.attribute.add(name="then_branch", type="GRAPH").g, f"y{level}"
        graph.output.add(name=name)
    graph.node.add(op_type="Neg", input=["x"], output=[name])
    return model


def test_subgraphs_past_the_limit_are_refused():
    assert_same(Session(nested_branches(30)).run(None, {"x": X}), [-X])
    for model in (
        nested_branches(31),
        nested_branches(500),
        nested_branches(40).SerializeToString(),
    ):
        assert "nested deeper than the limit of 30" in refusal(model)


@pytest.mark.parametrize(
    "nodes",
    [
        "k = ConstantOfShape(huge)",
        "s = Abs(huge)  k = ConstantOfShape(s)",
        "s = Abs(huge)  k = Expand(one, s)",
        "k = Tile(one, huge)",
        "n = ReduceProd<keepdims = 0>(huge)  r = Range(zero, n, step)  k = Cast<to = 1>(r)",
        "a = Expand(one, row)  b = Transpose(a)  k = Add(a, b)",
        "k0 = Neg(one) "
        + " ".join(f"k{n + 1} = Concat<axis = 0>(k{n}, k{n})" for n in range(40))
        + " k = Neg(k40)",
    ],
    ids=lambda nodes: nodes[-24:],
)
def test_constants_past_the_limit_are_refused_before_they_take_memory(nodes):
    constants = {
        "huge": [30_000] * 2,
        "row": [1, 30_000],
        "one": floats(1, 1),
        "zero": 0,
        "step": 1,
    }
    model = parsed(f"{ONE} {{ {nodes}  y = Add(x, k) }}", **constants)
    tracemalloc.start()
    try:
        assert "past the limit" in refusal(model)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_huge_sparse_weight_is_refused():
    model = product()
    parts = map(numpy_helper.from_array, (floats(1), np.int64([0])), ("s", "at"))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**20, 2**20]))
    assert "past the limit" in refusal(model)


def test_stored_shapes_that_are_out_of_date_do_no_harm():
    model = product()
    model.graph.value_info.append(declared("a", (7, 7, 7), "float16"))
    assert_is_product(model)


def test_equal_nodes_on_sizes_may_be_outputs_be_asked_for_or_be_read_by_a_branch():
    branch = "g () => (int64[] t) { k = Constant<value_int = 0>()  t = Gather(s3, k) }"
    model = parsed(
        f"""(float[?,?] x) => (int64[] a, int64[] b, int64[] c, int64[] y) {{
            k1 = Constant<value_int = 1>()  k2 = Constant<value_int = 1>()
            k0 = Constant<value_int = 0>()  s1 = Shape(x)  s2 = Shape(x)  s3 = Shape(x)
            s4 = Shape<start = 1>(x)  a = Gather(s1, k1)  b = Gather(s2, k2)  d = Gather(s2, k0)
            e = Gather(s4, k0)  c = Sub(d, e)
            y = If<then_branch = {branch}, else_branch = {branch}>(yes)
        }}""",
        yes=True,
    )
    session = Session(model)
    assert [each.tolist() for each in session.run(None, {"x": X})] == [40, 40, -38, 2]
    assert [each.tolist() for each in session.run(["s2", "k2"], {"x": X})] == [[2, 40], 1]
