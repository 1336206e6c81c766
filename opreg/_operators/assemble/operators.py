"""`Assemble`: builds an array from strided boxes of other arrays."""

import math
from typing import Any

from opreg import DTypeError, Input, Operator, Param, ParamError, TensorSpec
from opreg._operators.assemble.cases import AssembleGuide
from opreg._operators.assemble.pieces import (
    MAX_INPUTS,
    PiecesParam,
    check_filled,
    check_inside,
    read_pieces,
)
from opreg._operators.assemble.reference import assemble

_DOC = """Build an array by copying strided boxes of other arrays, in one pass.

Transposes, slices, tiles, joins and padding are all such copies. The output and each input count as
one run of elements, in C order. A piece of the sizes (m, n) copies, for each i < m and j < n:

    out[target_offset + i * target_strides[0] + j * target_strides[1]] =
        x[source_offset + i * source_strides[0] + j * source_strides[1]]

The pieces must fill the output, and not overlap in it. The inputs share one dtype, of any kind.

Examples
--------
>>> backwards, repeated = (0, [3], 2, [-1], 0, [1]), (1, [2], 0, [0], 3, [1])
>>> opreg.nd.Assemble([1, 2, 3], [9], shape=5, pieces=[backwards, repeated])
array([3, 2, 1, 9, 9])
"""


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    dtypes = {spec.dtype for spec in inputs.values() if spec.dtype is not None}
    if len(dtypes) > 1:
        raise DTypeError(f"the inputs need one dtype, got {', '.join(sorted(map(str, dtypes)))}")
    if isinstance(params["shape"], int):
        params["shape"] = (params["shape"],)
    total = math.prod(params["shape"])
    for place, piece in enumerate(params["pieces"]):
        number, sizes, source_offset, source_strides, target_offset, target_strides = piece
        if not 0 <= number < MAX_INPUTS:
            raise ParamError(
                f"piece {place} reads input {number}, but the last is {MAX_INPUTS - 1}"
            )
        source = inputs.get(f"x{number}") or inputs.setdefault(f"x{number}", TensorSpec(None))
        if source.shape is not None and None not in source.shape:
            length = math.prod(source.shape)
            check_inside(place, f"x{number}", length, sizes, source_offset, source_strides)
        check_inside(place, "the output", total, sizes, target_offset, target_strides)
    check_filled(params["pieces"], total)
    return TensorSpec(params["shape"], dtypes.pop() if dtypes else None)


ASSEMBLE = Operator(
    "Assemble",
    _DOC,
    [
        Input(f"x{number}", "An array to copy from.", optional=number > 0)
        for number in range(MAX_INPUTS)
    ],
    [
        Param("shape", tuple, "The output's shape.", default=(), minimum=0),
        PiecesParam(
            "pieces",
            read_pieces,
            "For each box: (input number, sizes, source offset, source strides, target offset, "
            "target strides), all in elements. A stride may be negative, and a source's may be 0.",
            default=(),
        ),
    ],
    _infer,
    reference=assemble,
    case_guide=lambda _: AssembleGuide(),
)
