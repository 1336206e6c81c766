"""The elementwise nodes, alone or fused.

`formulas` says what each node computes, and `expressions` gathers that into calls. A fused node
lists its `Member`s in `meta["members"]`. A lone node is treated as a chain of one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from opreg.extend import naming
from opreg.interop.onnx._lowering.elementwise import formulas, integers
from opreg.interop.onnx._lowering.elementwise.expressions import HALVES, Chain, Term, cast
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._reading.graphs import FUSED, label

FUSED_TYPE = "Elementwise"


class Member(NamedTuple):
    """One node of a chain.

    Attributes:
        sources: The place of each input among the chain's inputs, and then its members' results.
    """

    op_type: str
    label: str
    attributes: dict[str, Any]
    sources: Sequence[int]

    @classmethod
    def of(cls, node: ir.Node, sources: Sequence[int]) -> "Member":
        return cls(node.op_type, label(node), formulas.keywords_of(node), sources)


def _record(
    recorder: Recorder, members: Sequence[Member], inputs: Sequence[Tensor | None]
) -> Tensor:
    chain = Chain(recorder)
    terms: list[Any] = [None if each is None else Term.of(each) for each in inputs]
    # 16-bit floats are computed in float32, unless a jump would magnify what rounding them changes.
    rounds = any(member.op_type in formulas.JUMPS for member in members)
    for member in members:
        formula, given = formulas.FORMULAS[member.op_type], [terms[at] for at in member.sources]
        for term in given if rounds else ():
            if term is not None and term.dtype in HALVES:
                chain.tensor(term)
        with naming(member.label):
            terms.append(formula(chain, *given, **member.attributes))
    record = chain.booleans if members[-1].op_type in formulas.GIVE_BOOL else chain.tensor
    return record(terms[-1]).broadcast_to(terms[-1].shape)


@lowers(FUSED_TYPE, domain=FUSED)
def _fused(recorder: Recorder, node: ir.Node, *inputs: Tensor | None) -> Tensor:
    return _record(recorder, node.meta["members"], inputs)


@lowers(*formulas.FORMULAS, *integers.ON_INTEGERS)
def _lone(recorder: Recorder, node: ir.Node, *inputs: Tensor | None) -> Tensor:
    if integers.takes(node, inputs):
        return integers.record(recorder, node, inputs)
    if node.op_type not in formulas.FORMULAS:
        raise Decline("inputs that are not int32 or int64")
    dtypes = [None if each is None else each.dtype for each in inputs]
    if reason := formulas.why_unsupported(node, dtypes):
        raise Decline(reason)
    return _record(recorder, [Member.of(node, range(len(inputs)))], inputs)


@lowers("CastLike")
def _cast_like(recorder: Recorder, node: ir.Node, x: Tensor, like: Tensor) -> Tensor:
    if not formulas.CASTABLE.issuperset((x.dtype, like.dtype)):
        raise Decline(f"a cast from {x.dtype} to {like.dtype}")
    return cast(recorder, x, like.dtype)
