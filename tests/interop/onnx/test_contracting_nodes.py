import numpy as np
import pytest
from onnx_models import floats
from onnx_sessions import build, checked, operators, traced

from opreg.interop.onnx import Session

SIZES = dict(zip("bhijd", (2, 3, 4, 5, 6), strict=True))


def einsum(equation):
    words = equation.replace("...", "bh").split("->")[0].split(",")
    feeds = {name: floats(*map(SIZES.get, word)) for name, word in zip("ab", words, strict=True)}
    return build(f'y = Einsum<equation = "{equation}">(a, b)', feeds), feeds


@pytest.mark.parametrize(
    "equation", ["bihd,bjhd->bhij", "...id,...dj->...ji", "bid,jd->bij", "i,j->ji", "ij,ji->"]
)
def test_an_einsum_is_a_matrix_product(equation):
    assert "MatMul" in operators(checked(*einsum(equation), 1e-5))


@pytest.mark.parametrize("equation", ["ii,ij->j", "id,j->ij", "ij,jd"])
def test_any_other_einsum_is_still_right(equation):
    model, feeds = einsum(equation)
    (y,), problems = traced(Session(model), feeds)
    np.testing.assert_allclose(y, np.einsum(equation, *feeds.values()), atol=1e-5)
    assert not problems


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", [None, "bool", "float32"])
def test_attention(mask, causal):
    feeds = {"q": floats(2, 5, 24), "k": floats(2, 7, 12), "v": floats(2, 7, 6)}
    if mask:
        sees = floats(2, 1, 5, 7) > -0.5
        sees[1, 0, 2] = False
        feeds["m"] = sees if mask == "bool" else np.where(sees, floats(7), -np.inf)
    attributes = f"q_num_heads = 4, kv_num_heads = 2, is_causal = {causal}"
    model = build(f"y = Attention<{attributes}>({', '.join(feeds)})", feeds)
    assert "Attention" in operators(checked(model, feeds, 1e-5))


@pytest.mark.parametrize("new", [1, 3])
@pytest.mark.parametrize("mask", ["", "sees", "added"])
def test_causal_attention_goes_on_from_its_cache(mask, new):
    feeds = dict(zip("kv", floats(2, 1, 2, new, 4), strict=True)) | {"q": floats(1, 4, new, 4)}
    feeds |= dict(zip("KV", floats(2, 1, 2, 5, 4), strict=True))
    feeds |= {"added": floats(new, 5 + new), "sees": floats(new, 5 + new) > -0.5}
    lines = f"y, keys, values = Attention<is_causal = 1>(q, k, v, {mask}, K, V)"
    calls = checked(build(lines, feeds, "y keys values"), feeds, 1e-5)
    (call,) = (each for each in calls if each.operator == "Attention")
    assert ("mask" in call.inputs) == bool(mask)  # or memory would grow with the square


def test_a_spread_padding_mask_is_never_written_out():
    """The open width ends a recording before the Attention, so the mask passes to the next."""
    lines = """n = Shape<start = 2, end = 3>(x); square = Concat<axis = 0>(n, n);
        spread = Expand(mask, square); added = Neg(spread); y = Attention(x, x, x, added)"""
    for length in (1, 5, 60):
        feeds = {"x": floats(2, 1, length, 4), "mask": floats(2, 1, 1, length)}
        calls = checked(build(lines, feeds), feeds, 1e-5)
        assert calls[-1].inputs["mask"].shape == feeds["mask"].shape


def test_a_product_of_computed_values_reads_them_as_they_lie():
    feeds = {"a": floats(2, 4, 5), "b": floats(6, 4)}
    lines = """s = Transpose<perm = [0, 2, 1]>(a); t = Transpose(b); all = Expand(t, batch);
        y = MatMul(s, all)"""
    (problem,) = checked(build(lines, feeds, batch=[2, 1, 1]), feeds)
    assert (problem.operator, *problem.params.values()) == ("MatMul", True, True)


def test_a_window_of_zero_is_not_taken_for_no_window():
    feeds = dict(zip("qkv", floats(3, 1, 2, 5, 4), strict=True))
    lines = "y = Attention<left_window_size = 0, right_window_size = 0>(q, k, v)"
    (y,) = Session(build(lines, feeds, opset=25)).run(None, feeds)
    np.testing.assert_allclose(y, feeds["v"], atol=1e-6)
