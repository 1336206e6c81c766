"""Inlines a model's local functions.

A function may be written in another opset than the model. Its nodes are not converted: each keeps
its own opset, which `own_opset` reads, and runs with the meaning that it has there.

ONNX's own inliner does the work, since the time of onnx-ir's grows with the square of the calls.
"""

import graphlib
from collections import Counter
from collections.abc import Mapping

import onnx
import onnx.inliner

from opreg.extend import brief
from opreg.interop.onnx._reading.limits import (
    MAX_INLINED_BYTES,
    MAX_INLINED_NODES,
    MAX_NESTING,
    check_nesting,
)
from opreg.interop.onnx._reading.protos import (
    ModelError,
    is_standard,
    nodes_in,
    one_line,
    opsets_of,
)

# The domain of a standard node whose form the model's opset lacks, such as a Squeeze whose axes are
# an attribute. ONNX's shape inference would misread it, and skips an unknown domain.
OTHER_OPSET = "opreg.other_opset"
OPSET_KEY = "opreg.opset"

_Key = tuple[str, str, str]


def own_opset(metadata: Mapping[str, str]) -> int | None:
    """Return the opset of a node that came out of a function, from its `metadata_props`."""
    version = metadata.get(OPSET_KEY, "")
    return int(version) if version.isdecimal() else None


def _key(node: onnx.NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload


def _levels(model: onnx.ModelProto, functions: dict[_Key, onnx.FunctionProto]) -> list[list[_Key]]:
    """Group the functions in use so that callers come first. Refuse what is past a limit."""
    bodies = {key: nodes_in(function) for key, function in functions.items()}
    callees = {
        key: Counter(filter(functions.__contains__, map(_key, bodies[key]))) for key in bodies
    }
    try:
        order = list(graphlib.TopologicalSorter(callees).static_order())[::-1]
    except graphlib.CycleError as error:
        names = " calls ".join(brief(key[1]) for key in error.args[1][::-1][:8])
        raise ModelError(f"its functions are recursive: {names}") from None
    calls, depths = Counter(map(_key, nodes_in(model.graph))), dict.fromkeys(order, 0)
    levels: list[list[_Key]] = [[] for _ in range(MAX_NESTING)]
    nodes = nbytes = 0
    for key in filter(calls.__getitem__, order):
        if depths[key] == MAX_NESTING:
            raise ModelError(f"its functions are nested deeper than the limit of {MAX_NESTING}")
        levels[depths[key]].append(key)
        nodes += calls[key] * len(bodies[key])
        nbytes += calls[key] * functions[key].ByteSize()
        for callee, count in callees[key].items():
            calls[callee] += calls[key] * count
            depths[callee] = max(depths[callee], depths[key] + 1)
    if nodes > MAX_INLINED_NODES or nbytes > MAX_INLINED_BYTES:
        raise ModelError(
            f"its functions expand to {nodes:,} nodes and {nbytes:,} bytes, past the limit of "
            f"{MAX_INLINED_NODES:,} nodes or {MAX_INLINED_BYTES:,} bytes"
        )
    return list(filter(None, levels))


def _fits(node: onnx.NodeProto, opset: int) -> bool:
    if not (isinstance(node.op_type, str) and onnx.defs.has(node.op_type)):
        return True  # an unknown node is refused later, by its name
    if not onnx.defs.has(node.op_type, opset):
        return False
    schema = onnx.defs.get_schema(node.op_type, opset)
    is_known = all(each.name in schema.attributes for each in node.attribute)
    return is_known and schema.min_input <= len(node.input) <= schema.max_input


def _adopt(function: onnx.FunctionProto, opsets: dict[str, int]) -> None:
    """Let a function import the model's opsets, since the inliner skips any other."""
    own = opsets_of(function)
    for domain, version in own.items():
        opsets.setdefault(domain, version)
    if own.get("") not in (None, opsets.get("")):
        for node in filter(is_standard, nodes_in(function)):
            node.metadata_props.add(key=OPSET_KEY, value=str(own[""]))
            if not _fits(node, opsets[""]):
                node.domain = OTHER_OPSET
    del function.opset_import[:]


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model without functions. This modifies the argument."""
    copies = onnx.ModelProto(functions=model.functions).functions
    functions = {(each.domain, each.name, each.overload): each for each in copies}
    levels, opsets = _levels(model, functions), opsets_of(model)
    del model.functions[:]
    # The inliner drops default attributes. So it gets one level at a time, when every call of that
    # level is in the graph, and it is plain which attributes the call lacks.
    for level in levels:
        defaults = {key: functions[key].attribute_proto for key in level}
        for node in nodes_in(model.graph):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(a for a in defaults.get(_key(node), ()) if a.name not in given)
        for key in level:
            _adopt(functions[key], opsets)
            model.functions.append(functions[key])
        try:
            model = onnx.inliner.inline_local_functions(model)
        except Exception as error:  # ONNX's C++ errors reach Python as several unrelated types
            raise ModelError(f"its functions cannot be inlined: {one_line(error)}") from None
        check_nesting(model)
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in opsets.items())
    return model
