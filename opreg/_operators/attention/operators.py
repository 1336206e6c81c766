"""The declaration of Attention, and its inference. Any size may be unknown."""

import numpy as np

from opreg import Input, Operator, Param, ShapeError, TensorSpec
from opreg._operators.attention.cases import AttentionGuide
from opreg._operators.attention.reference import attention
from opreg._operators.common.layers.dtypes import output_dtype
from opreg._operators.common.layers.inference import Inputs, Params, agree, shape_of
from opreg._operators.common.rewrites import WIDEN
from opreg._operators.dtypes import FLOATS, require_dtype

_AXES = {
    "query": ("batch", "number of heads", "number of queries", "width"),
    "key": ("batch", "number of key heads", "number of keys", "width"),
    "value": ("batch", "number of key heads", "number of keys", "width of a value"),
}


def _sizes(inputs: Inputs) -> dict[str, int | None]:
    claims: dict[str, list[tuple[str, int | None]]] = {}
    for name, axes in _AXES.items():
        shape = shape_of(inputs, name)
        if shape is not None and len(shape) != 4:
            raise ShapeError(f"{name} must be (batch, heads, length, width), got shape {shape}")
        for axis, size in zip(axes, shape or (None,) * 4, strict=True):
            claims.setdefault(axis, []).append((f"{name} {shape}", size))
    return {axis: agree(f"the {axis}", *claimed) for axis, claimed in claims.items()}


def _infer(inputs: Inputs, params: Params) -> TensorSpec:
    for name, spec in inputs.items():
        require_dtype(spec, ("bool", *FLOATS) if name == "mask" else FLOATS, name)
    sizes, dtype = _sizes(inputs), output_dtype({n: s for n, s in inputs.items() if n in _AXES})
    shapes = {name: tuple(map(sizes.get, axes)) for name, axes in _AXES.items()}
    batch, heads, queries, width = shapes["query"]
    _, shared, keys, value_width = shapes["value"]
    if heads and shared is not None and (not shared or heads % shared):
        raise ShapeError(f"key and value have {shared} heads, which must divide query's {heads}")
    for name in inputs.keys() & _AXES:
        inputs[name] = TensorSpec(shapes[name], inputs[name].dtype)
    if mask := inputs.get("mask"):
        scores, given = (batch, heads, queries, keys), mask.shape or ()
        pairs = zip(given[::-1], scores[::-1], strict=False)
        if len(given) > 4 or any(
            full is not None and n not in (None, 1, full) for n, full in pairs
        ):
            raise ShapeError(f"mask {given} does not broadcast to the scores, which are {scores}")
        if dtype is not None and mask.dtype != bool:
            inputs["mask"] = TensorSpec(mask.shape, np.float64 if dtype == "f8" else np.float32)
    if params["scale"] is None and width is not None:
        params["scale"] = max(width, 1) ** -0.5
    return TensorSpec((batch, heads, queries, value_width), dtype)


ATTENTION = Operator(
    "Attention",
    """Average the values for each query, weighted by how well it matches each key.

        out = softmax(query @ key.T * scale + mask) @ value

    This is PyTorch's `scaled_dot_product_attention`, without dropout. If key and value have fewer
    heads, each serves a run of neighbouring heads of the query, as with `enable_gqa=True`.

    A query gets zeros if False, -inf or `causal` hides every key from it. A finite number in the
    mask is only added, so a row of the lowest float32 weighs all keys alike. float16 and bfloat16
    are computed in float32.

    Examples
    --------
    >>> zeros, value = np.zeros((1, 1, 2, 1)), np.array([2.0, 4.0]).reshape(1, 1, 2, 1)
    >>> opreg.nd.Attention(zeros, zeros, value, causal=True).ravel()
    array([2., 3.])
    """,
    [
        Input("query", "(batch, heads, queries, width)."),
        Input("key", "(batch, key heads, keys, width). The key heads must divide the heads."),
        Input("value", "(batch, key heads, keys, any width). The output has this width."),
        Input(
            "mask",
            "It broadcasts to (batch, heads, queries, keys). A boolean one is True where a query "
            "may see a key. Any other is added to the scores, in float32 unless they are float64.",
            optional=True,
            keeps_dtype=True,
        ),
    ],
    [
        Param(
            "scale",
            float,
            "Multiplies the products. When absent it is 1 / sqrt(width), and kernels see that.",
        ),
        Param(
            "causal",
            bool,
            "If True, query i sees only the keys 0 to i, however many there are. A mask "
            "applies as well.",
            default=False,
        ),
    ],
    _infer,
    reference=attention,
    rewrites=[WIDEN],
    case_guide=lambda _: AttentionGuide(),
)
