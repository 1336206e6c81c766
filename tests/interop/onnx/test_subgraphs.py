"""If, Loop, Scan and SequenceMap, and values that are no tensors of numbers."""

import numpy as np
import pytest
from onnx_models import floats
from onnx_peer import assert_same, compared, parsed, steps_of

import opreg
from opreg.interop.onnx import Session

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
    assert steps_of(session, runs[0]) == ["Conv", "If", "Conv+Add+Relu"]
    assert steps_of(session, runs[1]) == ["Conv", "If", "Relu"]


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
def test_a_scan_takes_any_axis_and_direction(attributes):
    ports = "(float[2] first, float[?,?] x) => (float[] last, float[] y)"
    model = parsed(f"{ports} {{ last, y = Scan<{SUM}{attributes}>(first, x) }}")
    x = floats(2, 5) if "input_axes" in attributes else floats(5, 2)
    compared(model, {"first": floats(2), "x": x})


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
