"""Says when ONNX Runtime is passed over for a node, which then runs on NumPy or the reference code.

Either it would fail on these inputs or compute against the specification, or NumPy is as quick.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from opreg.interop.onnx._reading.graphs import is_used

Inputs = Sequence[Any]

_MAX_SMALL = 2**13  # elements, for which NumPy takes about as long as handing them over


class Rule(NamedTuple):
    """When to pass ONNX Runtime over for a type of node.

    Attributes:
        is_for_fault: Whether it may be wrong there, and not only slower. Such a node never goes to
            it together with its neighbours.
    """

    applies: Callable[[ir.Node, Inputs], bool]
    is_for_fault: bool = True


def _are_small(node: ir.Node, inputs: Inputs) -> bool:
    return all(each is None or each.size <= _MAX_SMALL for each in inputs)


def _is_empty(node: ir.Node, inputs: Inputs) -> bool:
    return not inputs[0].size


def _attention(node: ir.Node, inputs: Inputs) -> bool:
    _, keys, _, mask, past, *_ = (*inputs, None, None)
    length = keys.shape[-2] + (0 if past is None else past.shape[-2])
    return (
        # It rounds 16-bit floats between the steps,
        keys.itemsize == 2
        # does not pad a short mask,
        or (mask is not None and mask.shape[-1:] < (length,))
        # takes a past only if it may give both presents,
        or (past is not None and sum(map(is_used, node.outputs[1:3])) < 2)
        # and shows causal scores with the lowest float for -Inf.
        or (any(map(is_used, node.outputs[3:])) and bool(node.attributes.get_int("is_causal")))
    )


_ALWAYS_QUICKER = Rule(lambda *_: True, is_for_fault=False)
_RULES = {
    "Attention": Rule(_attention),
    "MaxUnpool": Rule(lambda _, inputs: inputs[0].ndim > 5 or not inputs[0].size),
    # It kills the process on the lowest integer over -1.
    "Mod": Rule(lambda node, inputs: inputs[0].dtype.kind in "iu" or _are_small(node, inputs)),
    "NonZero": Rule(_are_small),  # it gives a scalar an axis
    # Its transforms have a hundred times the error of NumPy's, and its Range adds up roundings.
    **dict.fromkeys(["DFT", "STFT", "Range"], Rule(lambda *_: True)),
    **dict.fromkeys(["GlobalAveragePool", "GlobalLpPool"], Rule(_is_empty)),
    **dict.fromkeys(["LayerNormalization", "ReduceMax", "ReduceMin"], Rule(_is_empty)),
    **dict.fromkeys(
        ["CumSum", "GatherElements", "GatherND", "ScatterND"], Rule(_are_small, is_for_fault=False)
    ),
}


def rule_for(node: ir.Node, has_numpy_code: bool) -> Rule | None:
    """Return a node's rule. One that has NumPy code, and no rule above, always runs on that."""
    rule = _ALWAYS_QUICKER if node.domain else _RULES.get(node.op_type, _ALWAYS_QUICKER)
    return rule if rule.is_for_fault or has_numpy_code else None
