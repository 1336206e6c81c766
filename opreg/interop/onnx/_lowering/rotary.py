"""RotaryEmbedding, in ONNX's form and in ONNX Runtime's: turns pairs of values by position."""

import numpy as np
import onnx_ir as ir

from opreg import ShapeError
from opreg.interop.onnx._lowering.attention import in_heads, joined_heads
from opreg.interop.onnx._lowering.axes import need_floats
from opreg.interop.onnx._lowering.elementwise.expressions import Chain, Term
from opreg.interop.onnx._lowering.moving import concatenated, gathered
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Picks, Tensor
from opreg.interop.onnx._reading.protos import MICROSOFT

Angles = list[Tensor]  # the cosines and the sines: (batch or 1, length, pairs)


def angles_at(recorder: Recorder, tables: Angles, positions: Tensor) -> Angles:
    if positions.ndim != 2 or any(each.ndim != 2 for each in tables):
        raise Decline("positions or tables of angles that are no matrices")
    return [gathered(recorder, each, 0, positions) for each in tables]


def angles_from(recorder: Recorder, tables: Angles, first: int, count: int) -> Angles:
    """Return the angles of some positions in a row."""
    if any(each.ndim != 2 or first < 0 or first + count > each.shape[0] for each in tables):
        raise Decline("positions outside the tables of angles")
    rows = (each.slice(0, Picks(first, count)) for each in tables)
    return [recorder.reshape(each, (1, *each.shape)) for each in rows]


def rotated(recorder: Recorder, x: Tensor, angles: Angles, is_interleaved: bool) -> Tensor:
    """Turn as many pairs in each head as there are angles. x is (batch, heads, length, width)."""
    need_floats(x, *angles)
    (batch, heads, length, width), (rows, *_, pairs) = x.shape, angles[0].shape
    if any(each.shape != (rows, length, pairs) for each in angles) or rows not in (1, batch):
        raise ShapeError(f"angles of shape {angles[0].shape} do not fit heads of {x.shape}")
    if 2 * pairs > width:
        raise ShapeError(f"a head of {width} values does not have {pairs} pairs")
    axis, turn = (4, -1) if is_interleaved else (3, 1)
    front = x.slice(3, Picks(0, 2 * pairs))
    paired = recorder.reshape(front, (batch, heads, length, *(2, pairs)[::turn]))
    cosine, sine = (
        Term.of(recorder.reshape(each, (rows, 1, length, *(1, pairs)[::turn]))) for each in angles
    )
    f, signs = Chain(recorder), np.array([-1, 1], x.dtype).reshape((2, 1)[::turn])
    partners = Term.of(paired.slice(axis, Picks(1, 2, -1)))
    crosswise = f("mul", partners, f("mul", sine, Term.of(Tensor.of(signs))))
    result = f.whole(f("add", f("mul", Term.of(paired), cosine), crosswise))
    parts = recorder.reshape(result, front.shape), x.slice(3, Picks.between(2 * pairs, width))
    return concatenated(recorder, parts, 3)


def _of_node(recorder: Recorder, node: ir.Node, x: Tensor, heads: Tensor, angles: Angles) -> Tensor:
    if 2 * angles[0].shape[-1] != (
        node.attributes.get_int("rotary_embedding_dim") or heads.shape[3]
    ):
        raise Decline("tables of angles of another width than what is turned")
    result = rotated(recorder, heads, angles, bool(node.attributes.get_int("interleaved")))
    return joined_heads(recorder, result) if x.ndim == 3 else result


@lowers("RotaryEmbedding")
def _standard(
    recorder: Recorder,
    node: ir.Node,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None = None,
) -> Tensor:
    heads = x if x.ndim == 4 else in_heads(recorder, x, node.attributes.get_int("num_heads"))
    angles = angles_at(recorder, [cosines, sines], positions) if positions else [cosines, sines]
    if any(each.ndim != 3 for each in angles):
        raise Decline("angles that do not have three axes")
    return _of_node(recorder, node, x, heads, angles)


@lowers("RotaryEmbedding", domain=MICROSOFT)
def _microsofts(recorder: Recorder, node: ir.Node, *inputs: Tensor | None) -> Tensor:
    given, get = [*filter(None, inputs)], node.attributes.get_int
    is_plain = not get("is_packed_batching") and node.attributes.get_float("scale", 1.0) == 1
    if len(inputs) != 4 or len(given) != 4 or not is_plain:
        raise Decline("other inputs than the usual four, a scale, or packed batches")
    x, positions, *tables = given
    if x.ndim not in (3, 4) or tables[0].ndim != 2 or not tables[0].size:
        raise Decline(f"data of shape {x.shape} with angles of {tables[0].shape}")
    count = get("num_heads") or x.shape[2] // (2 * tables[0].shape[1])
    heads = x if x.ndim == 4 else in_heads(recorder, x, count)
    if positions.size == 1 and positions.ndim < 2:
        angles = angles_from(recorder, tables, recorder.numbers(positions)[0], heads.shape[2])
    else:
        angles = angles_at(recorder, tables, positions)
    return _of_node(recorder, node, x, heads, angles)
