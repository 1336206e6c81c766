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
    assert {"Convolution", "FullyConnected"} & set(operators(checked(*einsum(equation), 1e-5)))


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
    assert "Softmax" in operators(checked(model, feeds, 1e-5))


def test_a_window_of_zero_is_not_taken_for_no_window():
    feeds = dict(zip("qkv", floats(3, 1, 2, 5, 4), strict=True))
    lines = "y = Attention<left_window_size = 0, right_window_size = 0>(q, k, v)"
    (y,) = Session(build(lines, feeds, opset=25)).run(None, feeds)
    np.testing.assert_allclose(y, feeds["v"], atol=1e-6)
