"""Runs a node that has no operator, on ONNX's reference code."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opreg._errors import OpregError, too_large
from opreg.interop.onnx._graphs import label
from opreg.interop.onnx._model import ModelError, one_line

# Takes the arrays of `reads(node)`, with None for an input that is left out.
HostFunction = Callable[[Sequence[Any]], Sequence[Any]]


def _on_reference_code(node: ir.Node, opsets: Mapping[str, int]) -> HostFunction:
    from onnx.reference import ReferenceEvaluator

    from opreg.interop.onnx._ops import OPS

    proto = ir.serde.serialize_node(node)
    names = [f"x{index}" if name else "" for index, name in enumerate(proto.input)]
    proto.input[:] = names
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in each if name] for each in (names, proto.output)
    )
    graph = onnx.GraphProto(node=[proto], input=inputs, output=outputs)
    evaluator = ReferenceEvaluator(graph, opsets=dict(opsets), new_ops=OPS)

    def run(arrays: Sequence[Any]) -> Sequence[Any]:
        feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
        results: Any = evaluator.run(None, feeds, intermediate=True)
        return [results.get(name) for name in proto.output]

    return run


def host_function(node: ir.Node, opsets: Mapping[str, int]) -> HostFunction:
    """Return the function that computes a node. Whatever goes wrong in it names the node."""
    compute = _on_reference_code(node, opsets)

    def run(arrays: Sequence[Any]) -> Sequence[Any]:
        try:
            with np.errstate(all="ignore"):
                results = compute(arrays)
        except OpregError:
            raise
        except MemoryError as error:
            raise too_large(label(node), error) from None
        except Exception as error:
            raise ModelError(f"{label(node)} failed: {one_line(error)}") from error
        return [np.asarray(each) if isinstance(each, np.generic) else each for each in results]

    return run
