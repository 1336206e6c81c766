"""The nodes that draw random numbers, where ONNX Runtime is not asked.

The reference code would give the same draw at every run of a node that has a seed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg import ParamError
from opreg.extend import Array
from opreg.interop.onnx._engine.host.table import Random, computes
from opreg.interop.onnx._engine.host.widening import NARROW


def _is_narrow(node: ir.Node) -> bool:
    return node.attributes.get_int("dtype") in NARROW


def _is_noise(node: ir.Node) -> bool:
    """With a seed, the numbers should be ONNX Runtime's. A voice's noise has none."""
    return node.op_type == "RandomNormalLike" and "seed" not in node.attributes


def _dtype(like: Array | None, code: int | None) -> np.dtype[Any]:
    return like.dtype if like is not None and not code else ir.DataType(code or 1).numpy()


@computes("RandomNormal", "RandomNormalLike", when=lambda n: _is_narrow(n) or _is_noise(n))
def _normal(
    like: Array | None = None,
    *,
    random: Random,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Array:
    drawn = random().normal(mean, scale, shape if like is None else like.shape)
    return np.asarray(drawn, _dtype(like, dtype))


@computes("RandomUniform", "RandomUniformLike", when=_is_narrow)
def _uniform(
    like: Array | None = None,
    *,
    random: Random,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Array:
    drawn = random().uniform(low, high, shape if like is None else like.shape)
    return np.asarray(drawn, _dtype(like, dtype))


@computes("Dropout")
def _drop_some(
    x: Array, ratio: Array | None, training_mode: Array, *, random: Random
) -> tuple[Array, Array]:
    """In training mode. ONNX's own tests expect NumPy's draws."""
    share = 0.5 if ratio is None else ratio.item()
    if not 0 <= share < 1:
        raise ParamError(f"ratio is at least 0 and under 1, got {share}")
    kept = np.asarray(random().uniform(0, 1, x.shape) >= share)
    return np.asarray(x * (kept / (1 - share)), x.dtype), kept
