"""Attention that is spelt out in nodes gives what those nodes give, fused or not."""

from types import SimpleNamespace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import floats
from onnx_sessions import build, operators, traced

import opreg
from opreg.interop.onnx import Session
from opreg.testing import reference

LOWEST = np.finfo(np.float32).min
PRODUCT = "t = Transpose<perm = [0, 1, 3, 2]>(k); s = MatMul(q, t)"
END = "p = Softmax(z); y = MatMul(p, v)"
GUARDED = "p = Softmax(z); n = IsNaN(p); g = Where(n, zero, p); y = MatMul(g, v)"
NUMBERS = {"c": 0.3, "zero": 0, "inf": -np.inf, "low": -1e9, "mild": -3}


def feeds_of(dtype=np.float32, **changes):
    """Two batches of four heads, with five queries and seven keys. One query sees no key."""
    sees = floats(2, 1, 5, 7) > -0.5
    sees[1, 0, 2] = sees[..., 6] = False
    feeds = {"q": floats(2, 4, 5, 6), "k": floats(2, 4, 7, 6), "v": floats(2, 4, 7, 3)}
    feeds |= {"m": np.where(sees, floats(7), -np.inf), **changes}
    return {name: x.astype(dtype) for name, x in feeds.items()} | {"sees": sees, "hides": ~sees}


def calls(lines, feeds, outputs="y", opset=20, tolerance=1e-5, **constants):
    """Check a run against ONNX's reference, and return its problems by their operator."""
    numbers = {name: np.array(x, feeds["q"].dtype) for name, x in NUMBERS.items() if name in lines}
    model = build(lines, feeds, outputs, opset, **numbers | constants)
    session = Session(model)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    results, problems = traced(session, feeds)
    for found, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)
    return dict(zip(operators(problems), problems, strict=True))


def fused(*arguments, **options):
    found = calls(*arguments, **options)
    assert not {"MatMul", "Softmax"} & found.keys()
    return found["Attention"]


@pytest.mark.parametrize("end", [END, GUARDED])
@pytest.mark.parametrize(
    "middle",
    [
        "z = Identity(s)",
        "d = Div(s, c); z = Add(d, m)",
        "d = Add(m, s); e = Add(d, m); z = Mul(c, e)",
        "d = Mul(s, c); z = Where(sees, d, inf)",
        "d = Where(hides, low, s); z = Mul(d, c)",
        "size = Shape(s); all = Expand(hides, size); z = Where(all, inf, s)",
    ],
)
def test_scales_and_masks_give_the_nodes_results_also_on_nan(middle, end):
    feeds = feeds_of()
    fused(f"{PRODUCT}; {middle}; {end}", feeds)
    feeds["q"][0, 0, 0, 0] = feeds["k"][0, 1, 6, 0] = feeds["v"][1, 2, 0, 0] = np.nan
    fused(f"{PRODUCT}; {middle}; {end}", feeds)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("masking", ["Add(s, m)", "Where(sees, s, least)"])
def test_a_row_of_the_lowest_float_weighs_all_keys_alike(masking, dtype):
    feeds, least = feeds_of(dtype), np.finfo(dtype).min
    feeds["m"] = np.maximum(feeds["m"], least)
    tolerance = 5e-3 if dtype == np.float16 else 1e-5
    fused(f"{PRODUCT}; z = {masking}; {END}", feeds, tolerance=tolerance, least=least)


def test_a_scale_from_the_shape_may_be_split_over_query_and_key():
    lines = f"""w = Shape<start = -1>(q); f = Cast<to = 1>(w); r = Sqrt(f); e = Sqrt(r);
        a = Div(q, e); t = Transpose<perm = [0, 1, 3, 2]>(k); b = Div(t, e);
        z = MatMul(a, b); {END}"""
    assert fused(lines, feeds_of()).params.scale == pytest.approx(6**-0.5)


def test_a_softmax_of_float16_may_be_cast_to_float32():
    lines = f"""{PRODUCT}; z = Cast<to = 1>(s); p = Softmax(z); h = Cast<to = 10>(p);
        y = MatMul(h, v)"""
    fused(lines, feeds_of(np.float16), tolerance=5e-3)


def test_the_products_may_be_einsums():
    lines = """z = Einsum<equation = "bhid,bhjd->bhij">(q, k); p = Softmax(z);
        y = Einsum<equation = "...ij,...jd->...id">(p, v)"""
    fused(lines, feeds_of())


@pytest.mark.parametrize("shared", [1, 2])
@pytest.mark.parametrize("axis", [2, 1])
def test_repeated_heads_of_a_cache_are_not_copied(axis, shared):
    """A repeat on axis 1 lays the heads out in turn, and so is not the operator's."""
    feeds = feeds_of(**{name: floats(2, shared, 4 - (name in "kv"), 6) for name in "kvKV"})
    lines = "".join(
        f"""{x}1 = Concat<axis = 2>({x.upper()}, {x}); {x}2 = Unsqueeze({x}1, axis);
            {x}3 = Expand({x}2, times); {x}4 = Reshape({x}3, heads);"""
        for x in "kv"
    )
    lines += f"{PRODUCT.replace('(k)', '(k4)')}; z = Where(sees, s, low); {GUARDED[:-2]}v4)"
    times = [4 // shared if each == axis else 1 for each in range(5)]
    problem = fused(lines, feeds, "y k1", axis=[axis], times=times, heads=[2, 4, 7, 6])
    assert problem.inputs["key"].shape[1] == (shared if axis == 2 or shared == 1 else 4)


def test_batch_and_heads_may_be_merged_except_for_the_mask():
    feeds = feeds_of(q=floats(8, 5, 6), k=floats(8, 6, 7), v=floats(8, 7, 3))
    lines = f"s = MatMul(q, k); a = Reshape(s, apart); b = Add(a, m); z = Reshape(b, one); {END}"
    problem = fused(lines, feeds, apart=[2, 4, 5, 7], one=[8, 5, 7])
    assert problem.inputs["mask"].shape == (2, 1, 5, 7)


@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 6), (6, 7), (7, 3), (7,)),
        ((3, 5, 6), (6, 7), (1, 7, 3), (3, 1, 1)),
        ((2, 3, 4, 5, 6), (2, 3, 1, 6, 7), (2, 3, 1, 7, 3), (3, 1, 5, 7)),
        ((1, 4, 5, 6), (2, 1, 6, 7), (4, 7, 3), ()),
    ],
)
def test_any_leading_axes_are_batch_and_heads(shapes):
    feeds = feeds_of(**{name: floats(*shape) for name, shape in zip("qkvm", shapes, strict=True)})
    fused(f"s = MatMul(q, k); z = Add(s, m); {END}", feeds)


@pytest.mark.parametrize(
    ("middle", "changes"),
    [
        ("z = Where(sees, s, mild)", {}),
        ("d = Where(sees, s, low); z = Div(d, low)", {}),
        ("d = Where(sees, s, m); z = Mul(d, c)", {}),
        ("d = Add(s, m); z = Where(sees, d, low)", {}),
        ("z = Mul(s, m)", {"m": floats(4, 1, 1)}),
        ("z = Div(m, s)", {}),
        ("z = Mul(s, zero)", {}),
        ("z = Add(s, m)", {"m": floats(3, 1, 1, 1, 7)}),
        ("z = Add(s, m)", {"q": floats(2, 4, 1, 6)}),
        ("z = Identity(s)", {"v": floats(3, 1, 1, 7, 3)}),
        ("z = Identity(s)", {"v": floats(7)}),
        ("z = Identity(s)", {"q": floats(2, 4, 0, 6)}),
        ("z = Reshape(s, turned)", {"v": floats(2, 4, 5, 3)}),
    ],
)
def test_a_near_miss_runs_node_by_node(middle, changes):
    found = calls(f"{PRODUCT}; {middle}; {GUARDED}", feeds_of(**changes), turned=[2, 4, 7, 5])
    assert "Attention" not in found


def test_a_softmax_on_other_axes_is_no_attention():
    feeds, lines = feeds_of(), f"{PRODUCT}; p = Softmax{{}}(s); y = MatMul(p, v)"
    assert "Attention" not in calls(lines.format("<axis = 2>"), feeds)
    fused(lines.format("<axis = 3>"), feeds, opset=11)
    # Before opset 13, the default is all axes after the first.
    powers = np.exp(feeds["q"] @ feeds["k"].swapaxes(2, 3))
    (y,) = Session(build(lines.format(""), feeds, opset=11)).run(None, feeds)
    np.testing.assert_allclose(
        y, powers / powers.sum((1, 2, 3), keepdims=True) @ feeds["v"], atol=1e-6
    )


def test_the_weights_may_be_an_output_or_be_asked_for():
    feeds, lines = feeds_of(), f"{PRODUCT}; z = Mul(s, c); {END}"
    assert "Attention" not in calls(lines, feeds, "y p")
    session = Session(build(lines, feeds, c=np.float32(0.3)))
    (y,), (p,) = session.run(None, feeds), session.run(["p"], feeds)
    np.testing.assert_allclose(p @ feeds["v"], y, atol=1e-5)


def test_layers_around_a_softmax_stay_layers():
    feeds = {"q": floats(5, 6)}
    found = calls(f"z = MatMul(q, w); {END}", feeds, w=floats(6, 7), v=floats(7, 3))
    assert found.keys() == {"FullyConnected", "Softmax"}


def test_one_session_fuses_at_the_sizes_that_allow_it():
    feeds = feeds_of()
    model = build(f"{PRODUCT}; z = Add(s, m); {END}", feeds)
    session = Session(model)
    for queries in (5, 1, 5):  # the mask broadcasts a single query
        given = feeds | {"q": floats(2, 4, queries, 6), "m": floats(1, 1, 5, 7)}
        (y,), problems = traced(session, given)
        np.testing.assert_allclose(y, ReferenceEvaluator(model).run(None, given)[0], atol=1e-5)
        assert ("Attention" in operators(problems)) == (queries == 5)


def test_shapes_that_do_not_fit_are_named():
    feeds = feeds_of(k=floats(2, 4, 7, 5))
    with pytest.raises(opreg.ShapeError, match=r"MatMul node .* cannot multiply shape"):
        Session(build(f"{PRODUCT}; z = Add(s, m); {END}", feeds)).run(None, feeds)


def test_a_plugins_function_runs_in_the_model():
    made = []

    def create(problem):
        def function(*arrays):
            made.append(problem)
            return reference.attention(*arrays, **problem.params).astype(problem.output.dtype)

        return function

    kernels = [opreg.Kernel("mine.plain", "Attention", create, priority=100)]
    opreg.register(plugin := SimpleNamespace(opreg_kernels=opreg.hookimpl(lambda: kernels)))
    try:
        fused(f"{PRODUCT}; d = Mul(s, c); z = Add(d, m); {END}", feeds_of())
    finally:
        opreg.unregister(plugin)
    assert len(made) == 2  # a traced run and a plain one


def test_whole_rows_of_weights_may_be_made_zero():
    lines = (
        f"{PRODUCT}; z = Add(s, m); p = Softmax(z); none = CastLike(zero, p); "
        "g = Where(blank, none, p); y = MatMul(g, v)"
    )
    feeds = feeds_of()
    fused(lines, feeds | {"blank": feeds["hides"].all(-1, keepdims=True) | (floats(5, 1) > 0)})
    assert "Softmax" in calls(lines, feeds | {"blank": feeds["hides"]})
