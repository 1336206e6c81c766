"""`Assemble`: builds an array from strided boxes of other arrays."""

import math
from typing import Any

from opreg import DTypeError, Input, Operator, Param, ParamError, ShapeError, TensorSpec
from opreg._operators.assemble.cases import AssembleGuide
from opreg._operators.assemble.pieces import MAX_INPUTS, PiecesParam, check_inside
from opreg._operators.assemble.reference import assemble

_DOC = """Build an array by copying strided boxes from flat inputs.

This transposes a flat 2 x 3 matrix: `shape=(3, 2), pieces=[(0, (3, 2), 0, (1, 3), 0, (2, 1))]`.
Slices, tiles, joins and padding are all such copies. The pieces must not overlap in the output,
and together they must fill it.
"""


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    dtypes = {spec.dtype for spec in inputs.values() if spec.dtype is not None}
    if len(dtypes) > 1:
        raise DTypeError(f"the inputs need one dtype, got {', '.join(sorted(map(str, dtypes)))}")
    for name, spec in inputs.items():
        if spec.shape is not None and len(spec.shape) != 1:
            raise ShapeError(f"{name} must have one axis, got {spec}")
    if isinstance(params["shape"], int):
        params["shape"] = (params["shape"],)
    total, filled = math.prod(params["shape"]), 0
    for place, piece in enumerate(params["pieces"]):
        number, sizes, source_offset, source_strides, target_offset, target_strides = piece
        if not 0 <= number < MAX_INPUTS:
            raise ParamError(
                f"piece {place} reads input {number}, but the last is {MAX_INPUTS - 1}"
            )
        source = inputs.get(f"x{number}") or inputs.setdefault(f"x{number}", TensorSpec((None,)))
        if source.shape and source.shape[0] is not None:
            check_inside(place, f"x{number}", source.shape[0], sizes, source_offset, source_strides)
        check_inside(place, "the output", total, sizes, target_offset, target_strides)
        filled += math.prod(sizes)
    if filled != total:
        raise ShapeError(f"the pieces hold {filled} elements, but the output has {total}")
    return TensorSpec(params["shape"], dtypes.pop() if dtypes else None)


ASSEMBLE = Operator(
    "Assemble",
    _DOC,
    [
        Input(f"x{number}", "A flat array to copy from.", optional=number > 0)
        for number in range(MAX_INPUTS)
    ],
    [
        Param("shape", tuple, "The output's shape.", default=(), minimum=0),
        PiecesParam(
            "pieces",
            tuple,
            "For each box: (input number, sizes, source offset, source strides, target offset, "
            "target strides), all in elements. A stride may be negative, and a source's may be 0.",
            default=(),
        ),
    ],
    _infer,
    reference=assemble,
    case_guide=lambda _: AssembleGuide(),
)
