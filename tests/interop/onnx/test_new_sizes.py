"""One Session at many sizes: it plans once, and gives what a fresh Session gives."""

import gc
import re
import weakref

import numpy as np
import onnx
import pytest
from graph_draws import drawn_graph
from node_draws import DRAWERS, drawn
from onnx_models import floats
from onnx_peer import parsed, peer_of

import opreg
from opreg.interop.onnx import Session
from opreg.interop.onnx._engine import program
from opreg.testing import reference

DRAWS = 3


def with_axes(model, feeds, are_open):
    """Return a copy whose inputs have these feeds' sizes, or open ones."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for output in copy.graph.output:
        output.type.tensor_type.ClearField("shape")
    for each in copy.graph.input:
        for axis, size in zip(each.type.tensor_type.shape.dim, feeds[each.name].shape, strict=True):
            axis.Clear()
            if not are_open:
                axis.dim_value = size
    return copy


def outcome(make, feeds):
    try:
        return make().run(None, feeds)
    except opreg.OpregError:
        return None


def other_feeds(feeds, random):
    """Give equal axes of the larger arrays another size, so that most of them still fit."""
    sizes = sorted({size for array in feeds.values() for size in array.shape if size > 1})
    changed = {size: int(random.choice([0, 1, 2, 3, 6, 7, 9, 20])) for size in sizes}
    changed = {old: new for old, new in changed.items() if random.random() < 0.6}

    def resized(array):
        is_steering = array.dtype == np.int64 and array.ndim < 2
        shape = [changed.get(size, size) for size in array.shape]
        return array if is_steering else np.resize(array, shape)

    return {name: resized(array) for name, array in feeds.items()}


def check_sequence(model, feeds, seed):
    """Return how many runs gave a result."""
    random, opened, ran = np.random.default_rng(seed), with_axes(model, feeds, True), 0
    try:
        veteran = Session(opened)
    except opreg.OpregError:
        return 0
    for given in [feeds, *(other_feeds(feeds, random) for _ in range(3)), feeds]:
        found, fresh = outcome(lambda: veteran, given), outcome(lambda: Session(opened), given)
        static = outcome(lambda: Session(with_axes(model, given, False)), given)  # noqa: B023
        context = f"seed {seed}: {onnx.printer.to_text(model)}\n{given}"
        assert (found is None) == (fresh is None), context
        assert found is not None or static is None, context
        for one, other in zip(found or (), fresh or (), strict=True):
            assert (one.shape, one.tobytes()) == (
                other.shape,
                other.tobytes(),
            ) or one.dtype == object, context
        for one, other in zip(found, static, strict=True) if static else ():
            assert (one.shape, one.dtype) == (other.shape, other.dtype), context
            if one.dtype != object:
                wide = [each.astype(np.float64) for each in (one, other)]
                rounding = 1e-2 if one.itemsize == 2 else 1e-4
                np.testing.assert_allclose(*wide, rtol=rounding, atol=rounding, err_msg=context)
        ran += found is not None
    return ran


@pytest.mark.parametrize("op_type", DRAWERS)
def test_a_drawn_node_gives_what_a_fresh_session_does(op_type):
    ran = 0
    with opreg.config(backend="numpy"):
        for seed in range(20 * DRAWS):
            ran += check_sequence(*drawn(op_type, seed)[1:], seed) > 0
            if ran == DRAWS:
                return
    pytest.fail(f"only {ran} of the draws ran")


def test_drawn_graphs_give_what_a_fresh_session_does():
    with opreg.config(backend="numpy"):
        assert (
            sum(check_sequence(*drawn_graph(seed), seed) for seed in range(8 * DRAWS)) > 8 * DRAWS
        )


def ints(*numbers):
    return np.array(numbers)


IMAGE = """(float[N,8,H,W] x) => (float[] y) {
    p = Pad<mode = "reflect">(x, pads)  a = Conv(p, w)  r = Relu(a)
    b = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(r)
    c = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(b, w)
    d = Resize<mode = "nearest">(c, , twice)
    s = Shape(x)  e = Resize<mode = "linear">(d, , , s)  f = Concat<axis = 1>(e, r)
    m = ReduceMean(f, image)  y = Mul(f, m)
}"""
IMAGE_CONSTANTS = {
    "w": floats(8, 8, 3, 3) / 8,
    "pads": ints(0, 0, 1, 1, 0, 0, 1, 1),
    "twice": np.float32([1, 1, 2, 2]),
    "image": ints(2, 3),
}
DECODER = """(float[B,L,16] x, float[B,2,P,8] past) => (float[] y, float[] keys) {
    s = Shape(x)  l = Gather(s, one)  t = Shape(past)  p = Gather(t, two)  all = Add(p, l)
    at = Range(p, all, one)  position = Gather(table, at)  z = Add(x, position)
    h = MatMul(z, w)  lead = Slice(s, first, second)  heads = Concat<axis = 0>(lead, tail)
    r = Reshape(h, heads)  q = Transpose<perm = [0, 2, 1, 3]>(r)  keys = Concat<axis = 2>(past, q)
    k = Transpose<perm = [0, 1, 3, 2]>(keys)  scores = MatMul(q, k)
    seen = Range(zero, all, one)  rows = Unsqueeze(at, last)  hidden = Greater(seen, rows)
    masked = Where(hidden, lowest, scores)  weights = Softmax(masked)  o = MatMul(weights, keys)
    u = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape<allowzero = 1>(u, s)
}"""
DECODER_CONSTANTS = {
    **{name: np.array(number) for number, name in enumerate(("zero", "one", "two"))},
    **{"first": ints(0), "second": ints(2), "last": ints(-1), "tail": ints(2, 8)},
    **{"table": floats(300, 16), "w": floats(16, 16) / 4, "lowest": np.float32(-1e30)},
}
# As in a speech model, the data says how long the result is.
STRETCH = """(float[1,8,L] x, float[L] lengths) => (float[] y) {
    total = ReduceSum<keepdims = 0>(lengths)  count = Cast<to = 7>(total)
    at = Range(zero, count, one)
    s = Shape(x)  l = Gather(s, two)  picks = Mod(at, l)  long = Gather<axis = 2>(x, picks)
    a = ConvTranspose<strides = [2]>(long, w)  y = Conv<pads = [2, 2]>(a, w)
}"""
STRETCH_CONSTANTS = {name: DECODER_CONSTANTS[name] for name in ("zero", "one", "two")}
MODELS = {
    "image": (
        lambda: parsed(IMAGE, **IMAGE_CONSTANTS),
        lambda a, b, batch=1: {"x": floats(batch, 8, max(a, 2), max(b, 2))},
    ),
    "decoder": (
        lambda: parsed(DECODER, **DECODER_CONSTANTS),
        lambda a, b, batch=1: {"x": floats(batch, max(a, 1), 16), "past": floats(batch, 2, b, 8)},
    ),
    "stretch": (
        lambda: parsed(STRETCH, **STRETCH_CONSTANTS, w=floats(8, 8, 4) / 8),
        lambda a, b, _=1: {"x": floats(1, 8, a + 1), "lengths": np.full(a + 1, b % 3 + 1, "f")},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_result_does_not_depend_on_the_sizes_before(name):
    model, feeds_for = MODELS[name][0](), MODELS[name][1]
    random, veteran, peer = np.random.default_rng(0), Session(model), peer_of(model)
    for _ in range(4 * DRAWS):
        sizes = random.choice([0, 1, 2, 5, 15, 16, 17, 33, 40, 64], 2).tolist()
        feeds = feeds_for(*sizes, int(random.choice([1, 1, 1, 2, 3])))
        results = veteran.run(None, feeds), Session(model).run(None, feeds), peer.run(None, feeds)
        for found, fresh, expected in zip(*results, strict=True):
            np.testing.assert_array_equal(found, fresh, strict=True)
            np.testing.assert_allclose(found, expected, atol=2e-4 * abs(expected).max(initial=1))


@pytest.fixture
def planned():
    """Return a function that counts the steps that have been planned."""
    made, create = [], opreg.extend.Plan.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            opreg.extend.Plan, "__init__", lambda *given: made.append(1) or create(*given)
        )
        yield made.__len__


@pytest.mark.parametrize("name", MODELS)
def test_new_sizes_are_not_planned_and_leave_no_garbage(name, planned):
    session, feeds_for = Session(MODELS[name][0]()), MODELS[name][1]
    for height, width in np.random.default_rng(0).integers(17, 100, (30, 2)).tolist():
        session.run(None, feeds_for(height, width))
    before, stream = planned(), [feeds_for(size, 117 - size) for size in range(18, 99, 2)]
    gc.collect()
    gc.disable()
    try:
        for feeds in stream:
            session.run(None, feeds)
        assert gc.collect() == 0
    finally:
        gc.enable()
    assert planned() - before <= 2


def test_a_layer_with_one_output_stays_open_to_the_batch(planned):
    graph = "(float[N,8,L] x) => (float[] y) { y = Conv<strides = [2], pads = [1, 1]>(x, w) }"
    session, counts = Session(parsed(graph, w=floats(16, 8, 3))), []
    for batch in range(65, 72):
        assert session.run(None, {"x": floats(batch, 8, 2)})[0].shape == (batch, 16, 1)
        counts.append(planned())
    assert counts[0] == counts[-1]


def test_a_refused_feed_costs_the_next_run_no_planning(planned):
    graph = "(int64[L] x) => (float[] y) { a = Gather(table, x)  y = Softmax(a) }"
    session = Session(parsed(graph, table=floats(9, 4)))
    session.run(None, {"x": ints(1, 2, 3)})
    before = planned()
    with pytest.raises(opreg.ShapeError, match="out of range"):
        session.run(None, {"x": ints(1, 9)})
    gc.collect()
    assert session.run(None, {"x": ints(1, 2, 3, 4)})[0].shape == (4, 4)
    assert planned() == before


def test_equal_layers_of_two_sizes_each_redo_their_own_doubtful_outputs():
    graph = """(float[1,8,H,W] a, float[1,8,Y,X] b) => (float[] c, float[] d) {
        c = Conv(a, w)  d = Conv(b, w)
    }"""
    weight, feeds = IMAGE_CONSTANTS["w"], {"a": floats(1, 8, 60, 62), "b": floats(1, 8, 40, 44)}
    feeds["a"][0, 0, 5, 5] = feeds["b"][0, 0, 9, 9] = np.nan
    with opreg.config(backend="numba.winograd2"):
        results = Session(parsed(graph, w=weight)).run(None, feeds)
    for found, data in zip(results, feeds.values(), strict=True):
        np.testing.assert_allclose(found, reference.convolution(data, weight), atol=1e-4)


@pytest.fixture
def recorded(monkeypatch):
    """List the number of nodes in each recording that is made."""
    lengths, record = [], program.record

    def counted(schedule, start, arrays):
        lengths.append((recording := record(schedule, start, arrays)).stop - start)
        return recording

    monkeypatch.setattr(program, "record", counted)
    return lengths


IDIOM_CONSTANTS = {
    **{"w": IMAGE_CONSTANTS["w"][..., :1, :1], "pads": IMAGE_CONSTANTS["pads"]},
    **{"scales": np.float32([1, 1, 0.7, 1.1]), "sizes": ints(1, 8, 9, 70), "first": ints(0)},
    **{"grid": floats(1, 8, 4, 4), "sides": np.float32([1, 8, 4, 4])},
}
FROM_SIZES = "s = Shape(a)  f = Cast<to = 1>(s)  q = Div(f, sides)  b = Resize(grid, , q)"
# The CumSum runs outside the registry, so the width crosses from one recording to the next.
ACROSS = """s = Shape<start = 3>(a)  u = Unsqueeze(s, first)  c = CumSum(a, first)
    f = Cast<to = 1>(u)  b = Div(c, f)"""


@pytest.mark.parametrize(
    ("nodes", "again"),
    [
        ('b = Resize<mode = "linear">(a, , scales)', []),
        ('b = Resize<mode = "cubic", antialias = 1>(a, , , sizes)', []),
        ('b = Pad<mode = "reflect">(a, pads)', []),
        (ACROSS, []),
        (FROM_SIZES, [1]),
    ],
    ids=["rounded scales", "antialias", "mirror", "a matrix of sizes", "scales from sizes"],
)
def test_only_a_node_that_needs_its_sizes_is_planned_again(nodes, again, recorded, planned):
    graph = f"(float[1,8,H,W] x) => (float[] y) {{ a = Conv(x, w)  {nodes}  y = Conv(b, w) }}"
    model = parsed(graph, **IDIOM_CONSTANTS)
    session, peer = Session(model), peer_of(model)
    session.run(None, {"x": floats(1, 8, 41, 43)})
    for height, width in [(50, 44), (47, 50)]:
        feeds, before = {"x": floats(1, 8, height, width)}, planned()
        recorded.clear()
        [found], [expected] = session.run(None, feeds), peer.run(None, feeds)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        assert recorded == again
        assert planned() - before <= 2 * len(again)  # the two passes of the Resize


def test_a_plugins_kernel_gets_plain_sizes_once_for_each(plug):
    made = []

    def create_op(problem):
        made.append(problem.output.shape)
        return lambda x: np.full(x.shape, x.shape[1], x.dtype)

    is_even = opreg.when.that("an even length", lambda problem: problem.output.shape[1] % 2 == 0)
    plug(opreg.Kernel("mine.softmax", "Softmax", create_op, priority=100, requires=[is_even]))
    session = Session(parsed("(float[2,L] x) => (float[] y) { a = Neg(x)  y = Softmax(a) }"))
    for length in (20, 21, 22, 20, 23, 22):
        [y] = session.run(None, {"x": np.zeros((2, length), np.float32)})
        np.testing.assert_allclose(y, 1 / length if length % 2 else length, rtol=1e-6)
    assert made == [(2, 20), (2, 22)]
    assert {type(size) for shape in made for size in shape} == {int}


@pytest.mark.parametrize("door", ["Session", "bind"])
def test_a_kernel_that_packs_for_each_size_is_left_few_packings(plug, door):
    alive, weight = weakref.WeakValueDictionary(), floats(2, 1, 3)

    class BySize(opreg.Op):
        def __init__(self, problem):
            self.packing = problem.output.shape

        def pack(self, name, array):
            alive[self.packing] = packed = np.full(self.packing, array.sum())
            return packed

        def compute(self, out, data, packed):
            out[...] = packed

    plug(opreg.Kernel("mine.conv", "Convolution", BySize, priority=100))
    session = Session(parsed("(float[1,1,L] x) => (float[] y) { y = Conv(x, w) }", w=weight))
    layer = opreg.bind("Convolution", weight=weight)
    for length in [*range(20, 60), 20]:
        data = floats(1, 1, length)
        found = layer(data) if door == "bind" else session.run(None, {"x": data})[0]
        np.testing.assert_array_equal(found, np.full((1, 2, length - 2), weight.sum()))
    assert 0 < len(alive) <= 16


def test_a_tuning_applies_to_its_own_size_alone(store):
    weight = IMAGE_CONSTANTS["w"][..., :1, :1]
    session = Session(parsed("(float[1,8,H,W] x) => (float[] y) { y = Conv(x, w) }", w=weight))
    [row] = [
        row for row in session.explain(x=(1, 8, 30, 20)) if row.problem.operator == "Convolution"
    ]
    shapes = [spec.shape for spec in row.problem.inputs.values()]
    opreg.tune("Convolution", *shapes, constants=["weight"], **row.problem.params)
    store.write_text(
        re.sub(r'"kernel": "[a-z]+\.\w+"', '"kernel": "numpy.im2col"', store.read_text())
    )
    for height in (29, 30, 31, 30):
        with opreg.trace() as calls:
            session.run(None, {"x": floats(1, 8, height, 20)})
        [kernel] = [call.kernel for call in calls if call.operator == "Convolution"]
        told = {row.kernel for row in session.explain(x=(1, 8, height, 20))}
        assert (kernel == "numpy.im2col") == (height == 30)
        assert kernel in told
