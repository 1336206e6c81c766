"""How much a model may ask for. A file of a few hundred bytes can describe terabytes."""

import onnx

from opreg.interop.onnx._reading.protos import Body, ModelError, label_of, subgraphs_of

MAX_FILE_BYTES = 2**31  # protobuf's own limit
MAX_NESTING = 30  # of subgraphs, and of calls; protobuf itself reads little more than 30 subgraphs
MAX_INLINED_NODES = 200_000
MAX_INLINED_BYTES = 2**28
# The constants that loading computes may take this much, and a multiple of those that the model
# stores, since a model may widen 4-bit weights to float32 and then transpose them.
MAX_FOLDED_BYTES = 2**30
MAX_FOLDED_GROWTH = 16


def _check_depth(body: Body, depth: int) -> None:
    for node in filter(subgraphs_of, body.node[:]):
        for subgraph in subgraphs_of(node):
            if depth == MAX_NESTING:
                raise ModelError(
                    f"{label_of(node)}: subgraphs are nested deeper than the limit of {MAX_NESTING}"
                )
            _check_depth(subgraph, depth + 1)


def check_nesting(model: onnx.ModelProto) -> None:
    for body in (model.graph, *model.functions):
        _check_depth(body, 0)
