"""If, Loop, Scan and SequenceMap, and values that are no tensors of numbers."""

import itertools
import sys

import numpy as np
import pytest
from onnx_models import floats
from onnx_peer import assert_same, compared, parsed, steps_of

import opreg
from opreg.interop.onnx import Session
from opreg_numba._runtime import batch

W = floats(8, 8, 3) / 4


def test_a_branch_is_fused_and_explained_and_reads_outer_values():
    model = parsed(
        """(float[1,8,?] x, bool c) => (float[] y, float[] z) {
            h = Conv<pads = [1, 1]>(x, w)
            y, z = If<
                then_branch = t () => (float[] b, float[] k) {
                    a = Conv<pads = [1, 1]>(h, w)  s = Add(a, h)  b = Relu(s)  k = Neg(w)
                },
                else_branch = e () => (float[] d, float[] f) { d = Relu(h)  f = Identity(x) }
            >(c)
        }""",
        w=W,
    )
    runs = [{"x": floats(1, 8, n), "c": np.array(c)} for n in (5, 9) for c in (True, False)]
    session = compared(model, *runs)
    assert steps_of(session, runs[0]) == ["Conv", "Conv+Add+Relu"]
    assert steps_of(session, runs[1]) == ["Conv", "Relu"]


def python_calls(session, feeds):
    """Count the functions that a run calls, once it is planned."""
    calls = []
    session.run(None, feeds)
    sys.setprofile(lambda _, event, __: calls.append(event))
    try:
        session.run(None, feeds)
    finally:
        sys.setprofile(None)
    return calls.count("call")


def branching(condition, then="a = Neg(h)"):
    branches = f"""then_branch = t () => (float[] a) {{ {then} }},
        else_branch = e () => (float[] b) {{ b = Concat<axis = 0>(h, x) }}"""
    nodes = f"h = Tanh(x)  {condition}  i = If<{branches}>(c)  y = Exp(i)"
    ports = "(float[?] x, int64 n) => (float[] y)"
    return parsed(f"{ports} {{ {nodes} }}", three=3, zero=np.float32(0))


RUNS = [
    {"x": floats(size) + n % 5 - 2, "n": np.array(n)}
    for size, n in ((2, 3), (2, -3), (5, 0), (3, 9), (4, 2**62), (1, 1), (3, -(2**63)), (5, 3))
]


@pytest.mark.parametrize(
    "condition",
    [
        "c = Equal(n, three)",
        "m = Mul(n, three)  d = Greater(m, n)  c = Not(d)",
        "s = Size(x)  c = Less(s, three)",
        "s = Size(h)  c = Less(s, n)",
    ],
)
def test_an_if_on_sizes_or_a_small_input_leaves_no_step(condition):
    session = compared(branching(condition), *RUNS)
    for feeds in RUNS[:4]:
        assert all(row.problem for row in session.explain(feeds))


def test_a_counter_that_steers_an_if_needs_no_new_recording():
    session, x, counts = Session(branching("c = Less(n, three)")), floats(4), []
    session.run(None, {"x": x, "n": np.array(2)})
    sys.setprofile(lambda frame, *_: counts.append(frame.f_code.co_name))
    try:
        for n in range(-3, 2):
            session.run(None, {"x": x, "n": np.array(n)})
    finally:
        sys.setprofile(None)
    assert "run" in counts
    assert "record" not in counts


def test_an_if_on_the_data_follows_it():
    compared(branching("m = ReduceSum<keepdims = 0>(h)  c = Less(m, zero)"), *RUNS)


def test_a_branch_with_a_node_outside_the_registry_runs_by_itself():
    model = branching("c = Equal(n, three)", "k = NonZero(h)  a = Cast<to = 1>(k)")
    session = compared(model, *RUNS)
    assert ["If" in steps_of(session, feeds) for feeds in RUNS[:2]] == [True, False]


def test_an_error_in_a_branch_waits_until_the_branch_runs():
    model = parsed(
        """(bool c) => (float[] y) { y = If<
            then_branch = t () => (float[] a) { a = Reshape(w, s) },
            else_branch = e () => (float[] b) { b = Neg(w) }>(c) }""",
        w=W,
        s=[7],
    )
    session = Session(model)
    assert_same(session.run(None, {"c": np.array(False)}), [-W])
    with pytest.raises(opreg.ShapeError, match="Reshape node 'a'"):
        session.run(None, {"c": np.array(True)})


@pytest.mark.parametrize("limits", ["n, go", 'n, ""', '"", go'])
def test_a_loop_carries_values_that_grow_and_stacks_the_others(limits):
    model = parsed(
        f"""(float[1,8,?] x, int64 n, bool go) => (float[] y, float[] rows, int64[] counts) {{
            bias = Tanh(x)
            y, rows, counts = Loop<body = b (int64 i, bool on, float[1,8,?] s)
                => (bool again, float[1,8,?] t, float[1,8] row, int64 count) {{
                again = Less(i, three)  count = Identity(i)
                c = Conv<pads = [1, 1]>(s, w)  t = Concat<axis = 2>(c, bias)
                row = Gather<axis = 2>(t, i)
            }}>({limits}, x)
        }}""",
        w=W,
        three=3,
    )
    runs = [
        {"x": floats(1, 8, size), "n": np.array(n), "go": np.array(go)}
        for size, n, go in ((4, 2, True), (5, 9, True), (4, 0, True), (4, 2, False))
    ]
    assert "Conv" in steps_of(compared(model, *runs), runs[0])


def looping(body, trips="n"):
    graph = f"""b (int64 i, bool on, float[?] p, float[?] q)
        => (bool go, float[?] u, float[?] v, float[?] o) {{ {body} }}"""
    ports = "(float[?] x, float[?,?] table, int64 n) => (float[] y, float[] z, float[] rows)"
    loop = f'y, z, rows = Loop<body = {graph}>({trips}, "", x, x)'
    constants = {"one": np.float32(1), "limit": np.float32(30), "k": floats(3), "three": 3}
    return parsed(f"{ports} {{ {loop} }}", **constants)


def loop_feeds(n):
    return {"x": floats(3), "table": floats(50, 3), "n": np.array(n)}


STEADY_BODIES = [
    "go = Identity(on)  u = Add(q, one)  v = Neg(p)  o = Mul(p, x)",
    "go = Identity(on)  u = Identity(q)  r = Gather(table, i)  v = Add(p, r)  o = Identity(k)",
    "u = Add(p, one)  m = ReduceMax<keepdims = 0>(u)  go = Less(m, limit)  v = Identity(k)"
    "  o = Sub(q, u)",
]


@pytest.mark.parametrize("body", STEADY_BODIES)
def test_a_steady_loop_costs_no_python_for_each_round(body):
    session = compared(looping(body), *map(loop_feeds, (1, 2, 13, 50)))
    assert python_calls(session, loop_feeds(50)) - python_calls(session, loop_feeds(13)) < 5
    with opreg.config(backend="numpy"):
        compared(looping(body), loop_feeds(50))


def test_a_long_loop_goes_on_where_its_last_stretch_ended():
    compared(looping(STEADY_BODIES[0]), loop_feeds(9001))


def test_a_batch_may_return_to_python_after_any_round(monkeypatch):
    repeat, limits = batch.Batch.repeat, itertools.cycle([3, 4, 0])

    def briefly(self, blocks, rounds):
        most = min(next(limits), rounds.most)
        return most and repeat(self, blocks, rounds._replace(most=most))

    monkeypatch.setattr(batch.Batch, "repeat", briefly)
    compared(looping(STEADY_BODIES[0]), loop_feeds(150))
    compared(looping(STEADY_BODIES[2]), loop_feeds(150))


def test_an_index_is_checked_only_in_the_rounds_that_run():
    with pytest.raises(opreg.ShapeError, match="index 50 is out of range"):
        Session(looping(STEADY_BODIES[1])).run(None, loop_feeds(51))
    compared(looping(STEADY_BODIES[2].replace("Identity(k)", "Gather(table, i)")), loop_feeds(99))


@pytest.mark.parametrize("index", ["j = Identity(count)", "j = Sub(one, count)"])
def test_a_carried_or_computed_index_is_checked_without_python_in_each_round(index):
    body = f"""b (int64 i, bool on, int64 count) => (bool go, int64 next, float[?] row) {{
        go = Identity(on)  next = Add(count, one)  {index}  row = Gather(table, j) }}"""
    ports = "(float[?] x, float[?,?] table, int64 n) => (int64 last, float[] y)"
    model = parsed(f'{ports} {{ last, y = Loop<body = {body}>(n, "", zero) }}', one=1, zero=0)
    session = compared(model, loop_feeds(50))
    assert python_calls(session, loop_feeds(50)) - python_calls(session, loop_feeds(13)) < 5
    with pytest.raises(opreg.ShapeError, match=r"Gather node 'row'.* out of range"):
        session.run(None, loop_feeds(53))


@pytest.mark.parametrize("body", STEADY_BODIES)
def test_a_short_loop_is_unrolled_unless_the_data_may_end_it(body):
    session = compared(looping(body, "three"), loop_feeds(0))
    assert ("Loop" in steps_of(session, loop_feeds(0))) == ("Less" in body)


@pytest.mark.parametrize(
    ("insert", "after", "is_stacked"),
    [
        ("m = SequenceInsert(l, u)", "axis = 0, new_axis = 1", True),
        ("v = Neg(u)  m = SequenceInsert(l, v)", "axis = -1, new_axis = 1", True),
        ("m = SequenceInsert(l, u)", "axis = 0", False),
        ("m = SequenceInsert(l, u, zero)", "axis = 0, new_axis = 1", False),
        ("m = SequenceInsert(l, x)", "axis = 0, new_axis = 1", False),
        ("k = SequenceInsert(l, u)  m = SequenceInsert(k, u)", "axis = 0, new_axis = 1", False),
    ],
)
def test_a_list_that_is_only_appended_to_and_stacked_is_never_made(insert, after, is_stacked):
    body = f"""b (int64 i, bool on, seq(float[]) l, float[?] p)
        => (bool go, seq(float[]) m, float[?] u) {{ go = Identity(on)  u = Add(p, x)  {insert} }}"""
    nodes = f"""e = SequenceEmpty()  all, z = Loop<body = {body}>(n, "", e, x)
        y = ConcatFromSequence<{after}>(all)"""
    ports = "(float[?] x, float[?,?] table, int64 n) => (float[] y, float[] z)"
    session = compared(parsed(f"{ports} {{ {nodes} }}", zero=0), loop_feeds(1), loop_feeds(20))
    extra = python_calls(session, loop_feeds(20)) - python_calls(session, loop_feeds(10))
    assert (extra < 5) == is_stacked


SUM = """body = b (float[2] s, float[2] v) => (float[2] t, float[2] o) {
    t = Add(s, v)  o = Mul(t, v) }, num_scan_inputs = 1"""


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", scan_input_directions = [1]",
        ", scan_output_directions = [1], scan_output_axes = [-1]",
        ", scan_input_axes = [1]",
    ],
)
@pytest.mark.parametrize("is_unrolled", [False, True])
def test_a_scan_takes_any_axis_and_direction(attributes, is_unrolled):
    x = floats(2, 5) if "input_axes" in attributes else floats(5, 2)
    sizes = list(x.shape) if is_unrolled else "[?,?]"
    ports = f"(float[2] first, float{sizes} x) => (float[] last, float[] y)"
    model = parsed(f"{ports} {{ last, y = Scan<{SUM}{attributes}>(first, x) }}")
    feeds = {"first": floats(2), "x": x}
    assert ("Scan" in steps_of(compared(model, feeds), feeds)) != is_unrolled


@pytest.mark.parametrize("lengths", ['""', "n"])
def test_a_scan_of_opset_8_has_a_batch_axis(lengths):
    ports = "(float[3,2] first, float[3,4,2] x, int64[3] n) => (float[] last, float[] y)"
    model = parsed(f"{ports} {{ last, y = Scan<{SUM}, directions = [1]>({lengths}, first, x) }}", 8)
    feeds = {"first": floats(3, 2), "x": floats(3, 4, 2), "n": np.int64([4, 4, 4])}
    compared(model, feeds)


def test_sequences_pass_through_loops_and_maps():
    model = parsed(
        """(seq(float[]) s, float[?] x) => (seq(float[]) y, float[] joined) {
            longer = Loop<body = b (int64 i, bool on, seq(float[]) t) => (bool go, seq(float[]) u) {
                go = Identity(on)  n = SequenceLength(t)  u = SequenceInsert(t, x, n)
            }>(two, "", s)
            y = SequenceMap<body = m (float[] e) => (float[] r) { r = Relu(e) }>(longer)
            joined = ConcatFromSequence<axis = 0>(y)
        }""",
        two=2,
    )
    given = [floats(2), floats(3)]
    session = compared(model, {"s": given, "x": floats(4)})
    assert len(given) == 2
    with pytest.raises(opreg.DTypeError, match="input 's': needs a list of arrays, got ndarray"):
        session.run(None, {"s": floats(2), "x": floats(4)})


def test_an_optional_may_be_left_out():
    model = parsed(
        """(optional(float[2]) o, float[2] x) => (float[] y, optional(float[2]) same, float[] z) {
            has = OptionalHasElement(o)  same = Identity(o)
            wrapped = Optional(x)  z = OptionalGetElement(wrapped)
            y = If<then_branch = t () => (float[] a) { v = OptionalGetElement(o)  a = Add(v, x) },
                   else_branch = e () => (float[] b) { b = Neg(x) }>(has)
        }"""
    )
    x = floats(2)
    compared(model, {"o": x + 1, "x": x}, {"x": x}, {"o": None, "x": x})


def test_strings_are_arrays_of_str():
    model = parsed(
        """(string[?] x) => (string[] y, bool[] same, int64[] size, string[] one) {
            k = Constant<value_strings = ["é", "b"]>()
            both = Concat<axis = 0>(x, k)  y = Unsqueeze(both, axes)  one = Gather(both, zero)
            same = Equal(both, one)  size = Shape(y)
        }""",
        axes=[0],
        zero=0,
    )
    texts = np.array(["b", "çd"], object)
    session = compared(model, {"x": texts}, {"x": texts.astype(str)})
    encoded = np.char.encode(texts.astype(str), "utf-8")
    assert_same(session.run(None, {"x": encoded}), session.run(None, {"x": texts}))
    with pytest.raises(opreg.DTypeError, match="input 'x': needs strings, got float32"):
        session.run(None, {"x": floats(2)})


@pytest.mark.parametrize(
    ("passing_on", "outputs", "operator"),
    [
        ("Identity (m)", "", "FullyConnected"),
        ("Identity (m)", ", float[2, 2] last", "MatMul"),
        ("Neg (m)", "", "MatMul"),
        ("Identity (a)", "", "MatMul"),
    ],
)
def test_a_weight_that_a_loop_only_carries_is_a_constant(passing_on, outputs, operator):
    model = parsed(
        f"""(float[2, 2] x, int64 n) => (float[2, 2] y, float[N, 2, 2] all{outputs}) {{
            last, z, all = Loop (n, "", w, x) <body = body (
                int64 i, bool c, float[2, 2] m, float[2, 2] a
            ) => (bool d, float[2, 2] k, float[2, 2] b, float[2, 2] each) {{
                d = Identity (c)
                k = {passing_on}
                b = MatMul (a, m)
                each = Neg (a)
            }}>
            y = Add (z, last)
        }}""",
        w=np.float32([[1, 2], [3, 4]]),
    )
    runs = [{"x": np.float32([[1, 0], [-1, 2]]), "n": np.array(n)} for n in (0, 3)]
    steps = compared(model, *runs).explain(runs[1])
    assert operator in [step.problem.operator for step in steps if step.problem]


@pytest.mark.parametrize("trips", ["n", "three"])
def test_a_rounds_number_and_condition_have_the_declared_rank(trips):
    model = parsed(
        f"""(int64 n, float[T, 3] x) => (float[?, 1, 3] y, bool[?, 1] z) {{
        y, z = Loop ({trips}, "") <body = b (int64[1] i, bool[1] c) =>
            (bool[1] d, float[1, 3] row, bool[1] no) {{
            d = Identity (c)  row = Gather (x, i)  no = Not (c) }}> }}""",
        three=np.array(3),
    )
    compared(model, {"n": np.array(12), "x": np.arange(36, dtype=np.float32).reshape(12, 3)})
